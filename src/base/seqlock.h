/* A small record with one writer, whose readers never make it wait. */
#ifndef TT_BASE_SEQLOCK_H
#define TT_BASE_SEQLOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* words[0] is the version, odd during a write. The type's size is a multiple of 8. */
#define TT_SEQLOCK(type)                                                                           \
    struct {                                                                                       \
        _Atomic uint64_t words[1 + sizeof(type) / 8];                                              \
    }

static inline void tt_seqlock_write(_Atomic uint64_t *words, const void *value, size_t bytes)
{
    uint64_t version = atomic_load_explicit(&words[0], memory_order_relaxed);
    atomic_store_explicit(&words[0], version + 1, memory_order_relaxed);
    /* Release throughout: a reader that sees any new word also sees the odd version. */
    for (size_t i = 0; i < bytes / 8; i++) {
        uint64_t word;
        memcpy(&word, (const char *)value + 8 * i, 8);
        atomic_store_explicit(&words[1 + i], word, memory_order_release);
    }
    atomic_store_explicit(&words[0], version + 2, memory_order_release);
}

/* False if a write was under way. It does not retry, since the writer may be dead. */
static inline bool tt_seqlock_read(const _Atomic uint64_t *words, void *value, size_t bytes)
{
    /* Acquire throughout: the second load of the version stays after the reads. */
    uint64_t version = atomic_load_explicit(&words[0], memory_order_acquire);
    for (size_t i = 0; i < bytes / 8; i++) {
        uint64_t word = atomic_load_explicit(&words[1 + i], memory_order_acquire);
        memcpy((char *)value + 8 * i, &word, 8);
    }
    return version % 2 == 0 && atomic_load_explicit(&words[0], memory_order_relaxed) == version;
}

#endif
