#include "tagged/table.h"

#include <stdlib.h>

#include "base/signature.h"

#define GROWTH 4

void tt_table_init(tt_table *table)
{
    *table = (tt_table){&table->first, 1};
    TAILQ_INIT(&table->first);
}

void tt_table_free(tt_table *table)
{
    if (table->buckets != &table->first)
        free(table->buckets);
}

static tt_bucket *bucket_of(const tt_table *table, uint64_t key)
{
    return &table->buckets[tt_mix(tt_mix(key)) & (table->bucket_count - 1)];
}

/* Without memory the table only gets slower. */
static void grow(tt_table *table)
{
    tt_table larger = {.bucket_count = GROWTH * table->bucket_count};
    larger.buckets = malloc(larger.bucket_count * sizeof *larger.buckets);
    if (!larger.buckets)
        return;
    for (size_t i = 0; i < larger.bucket_count; i++)
        TAILQ_INIT(&larger.buckets[i]);
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (tt_table_entry *entry = TAILQ_FIRST(&table->buckets[i]), *next; entry; entry = next) {
            next = TAILQ_NEXT(entry, link);
            TAILQ_INSERT_TAIL(bucket_of(&larger, entry->key), entry, link);
        }
    }
    tt_table_free(table);
    table->buckets = larger.buckets;
    table->bucket_count = larger.bucket_count;
}

void tt_table_add(tt_table *table, tt_table_entry *entry, uint64_t key, void *owner)
{
    if (table->count++ == table->bucket_count)
        grow(table);
    entry->key = key;
    entry->owner = owner;
    TAILQ_INSERT_TAIL(bucket_of(table, key), entry, link);
}

void tt_table_remove(tt_table *table, tt_table_entry *entry)
{
    TAILQ_REMOVE(bucket_of(table, entry->key), entry, link);
    table->count--;
}

void *tt_table_find(const tt_table *table, uint64_t key)
{
    const tt_table_entry *entry;
    TAILQ_FOREACH (entry, bucket_of(table, key), link)
        if (entry->key == key)
            return entry->owner;
    return NULL;
}
