/* Where a test's buffers live. */
#ifndef TESTS_SUPPORT_MEMORY_H
#define TESTS_SUPPORT_MEMORY_H

#include <stdbool.h>

#include "tutti.h"

/* Each function ends the test if it fails. `bytes` is never 0. */
typedef struct test_memory {
    const char *name;
    void *stream; /* what operations on this memory are issued on */
    void *(*allocate)(const struct test_memory *self, size_t bytes);
    void (*release)(const struct test_memory *self, void *buffer, size_t bytes);
    /* Both come after the stream's earlier work, and are complete when they return. */
    void (*upload)(const struct test_memory *self, void *to, const void *from, size_t bytes);
    void (*download)(const struct test_memory *self, void *to, const void *from, size_t bytes);
    bool ends_at_guard; /* touching the byte after an allocation is fatal */
    void *context;
} test_memory;

extern const test_memory memory_heap;    /* malloc */
extern const test_memory memory_library; /* tutti_alloc */
extern const test_memory memory_guarded;

#endif
