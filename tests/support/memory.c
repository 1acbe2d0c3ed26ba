#include "support/memory.h"

#include <stdlib.h>

#include "support/check.h"
#include "support/guard.h"

static void *host_allocate(const test_memory *self, size_t bytes)
{
    void *buffer = NULL;
    if (self->ends_at_guard)
        buffer = guarded_allocate(bytes);
    else if (self == &memory_library)
        CHECK_OK(tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST));
    else
        buffer = malloc(bytes);
    CHECK(buffer);
    return buffer;
}

static void host_release(const test_memory *self, void *buffer, size_t bytes)
{
    if (self->ends_at_guard)
        guarded_release(buffer, bytes);
    else if (self == &memory_library)
        CHECK_OK(tutti_free(buffer));
    else
        free(buffer);
}

static void host_copy(const test_memory *self, void *to, const void *from, size_t bytes)
{
    (void)self;
    memcpy(to, from, bytes);
}

#define ON_THE_HOST TUTTI_HOST, host_allocate, host_release, host_copy, host_copy

const test_memory memory_heap = {"malloc", ON_THE_HOST};
const test_memory memory_library = {"tutti_alloc", ON_THE_HOST};
const test_memory memory_guarded = {"guarded", ON_THE_HOST, .ends_at_guard = true};
