/* A test rank's buffers, in each kind of memory that a placement can ask for. */
#include <stdlib.h>
#include <sys/mman.h>

#include "gpu/job.h"

#define ARENA_ALIGNMENT 256

static size_t arena_bytes(const placement *place)
{
    return place->arena_bytes ? place->arena_bytes : gpu_scale(256 * MIB, 64 * MIB);
}

void *gpu_pinned_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    CUDA(cuMemHostRegister_v2, memory, bytes, TT_CUDA_HOST_PORTABLE_MAPPED);
    return memory;
}

static void *make_arena(const gpu_rank *self)
{
    size_t bytes = arena_bytes(self->place);
    memory_use use = self->place->memory;
    void *arena;
    if (use == LIBRARY)
        CHECK_OK(tutti_alloc(&arena, bytes, TUTTI_MEMORY_GPU));
    else if (use == POOLED)
        CUDA(cuMemAllocAsync, &arena, bytes, self->stream);
    else if (use == MANAGED)
        CUDA(cuMemAllocManaged, &arena, bytes, CUDA_MANAGED_GLOBAL);
    else if (use == PINNED)
        arena = gpu_pinned_memory(bytes);
    else
        CUDA(cuMemAlloc_v2, &arena, bytes);
    if (use != PLAIN && use != LIBRARY)
        CHECK_OK(tutti_register(arena, bytes));
    return arena;
}

static void *arena_take(const test_memory *memory, size_t bytes)
{
    gpu_rank *self = memory->context;
    char *buffer = self->arena + self->arena_used;
    self->arena_used += (bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    self->arena_buffers++;
    CHECK(self->arena_used <= arena_bytes(self->place));
    return buffer;
}

static void arena_return(const test_memory *memory, void *buffer, size_t bytes)
{
    (void)buffer, (void)bytes;
    gpu_rank *self = memory->context;
    if (--self->arena_buffers == 0)
        self->arena_used = 0;
}

/* The wait comes first, as a copy of pageable memory may hold up other threads while it waits. */
static void copy(const test_memory *memory, void *to, const void *from, size_t bytes)
{
    if (memory->stream == TUTTI_HOST) {
        memcpy(to, from, bytes);
        return;
    }
    CUDA(cuStreamSynchronize, memory->stream);
    CUDA(cuMemcpyAsync, to, from, bytes, memory->stream);
    CUDA(cuStreamSynchronize, memory->stream);
}

void gpu_arena_open(gpu_rank *self)
{
    self->memory = (test_memory){
        self->place->name, self->stream, arena_take, arena_return, copy, copy, false, self};
    self->arena = gpu_is_host_rank(self) ? malloc(arena_bytes(self->place)) : make_arena(self);
    CHECK(self->arena);
}

void gpu_arena_close(gpu_rank *self)
{
    if (gpu_is_host_rank(self))
        free(self->arena);
    else if (self->place->memory == LIBRARY)
        CHECK_OK(tutti_free(self->arena));
    else if (self->place->memory != PLAIN)
        CHECK_OK(tutti_deregister(self->arena));
}

void gpu_set_ints(gpu_rank *self, int32_t *ints, size_t count, int32_t value)
{
    int32_t *values = malloc(count * sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    copy(&self->memory, ints, values, count * sizeof *values);
    free(values);
}

int32_t *gpu_ints(gpu_rank *self, size_t count, int32_t value)
{
    int32_t *ints = arena_take(&self->memory, count * sizeof *ints);
    gpu_set_ints(self, ints, count, value);
    return ints;
}

void gpu_expect_ints(gpu_rank *self, const int32_t *ints, size_t count, int32_t value)
{
    int32_t *values = malloc(count * sizeof *values);
    CHECK(values);
    copy(&self->memory, values, ints, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        if (values[i] != value)
            FAIL("rank %d: element %zu of %zu is %d, not %d", self->rank, i, count, values[i],
                 value);
    free(values);
}
