/* A hash table whose entries of one key keep the order in which they were added. */
#ifndef TT_TAGGED_TABLE_H
#define TT_TAGGED_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* Part of what it stands for, so that adding never fails. */
typedef struct tt_table_entry {
    TAILQ_ENTRY(tt_table_entry) link;
    uint64_t key;
    void *owner;
} tt_table_entry;

typedef TAILQ_HEAD(tt_bucket, tt_table_entry) tt_bucket;

typedef struct {
    tt_bucket *buckets;
    size_t bucket_count; /* a power of two */
    size_t count;
    tt_bucket first; /* the only bucket, until it has grown */
} tt_table;

static inline uint64_t tt_table_key(int32_t high, int32_t low)
{
    return (uint64_t)(uint32_t)high << 32 | (uint32_t)low;
}

/* The table must not move afterwards. */
void tt_table_init(tt_table *table);
void tt_table_free(tt_table *table);

void tt_table_add(tt_table *table, tt_table_entry *entry, uint64_t key, void *owner);
void tt_table_remove(tt_table *table, tt_table_entry *entry);

/* The owner of the oldest entry with this key, or NULL. */
void *tt_table_find(const tt_table *table, uint64_t key);

#endif
