/* What the traced kernels call for each access. Plain stores outside the primitives are counted
 * but never lost, since their hook cannot move them. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/simulator/access.h"
#include "gpu/simulator/block.h"
#include "gpu/simulator/fiber.h"

#define CACHED_REGIONS 32

typedef struct {
    sim_region region;
    bool loses_writes;
} cached_region;

/* Looking a region up takes the global lock, which is too slow for every access. */
typedef struct {
    uint64_t version;
    int gpu;
    unsigned added;
    cached_region regions[CACHED_REGIONS];
} region_cache;

static const cached_region *region_at(const void *address)
{
    static _Thread_local region_cache cache;
    uint64_t version = atomic_load_explicit(&sim_memory_version, memory_order_relaxed);
    if (cache.version != version || cache.gpu != sim_here.gpu)
        cache = (region_cache){version, sim_here.gpu};
    for (unsigned i = 0; i < CACHED_REGIONS; i++)
        if ((uintptr_t)address >= cache.regions[i].region.start &&
            (uintptr_t)address < cache.regions[i].region.end)
            return &cache.regions[i];
    sim_region region = sim_region_at(address);
    if (region.denied >> sim_here.gpu & 1) {
        fprintf(stderr, "GPU %d has no access to %p\n", sim_here.gpu, address);
        abort();
    }
    /* Stacks, shared memory and parameters are pageable here, and local on a GPU. */
    if (region.is_pageable)
        region.owner = sim_here.gpu;
    cached_region *added = &cache.regions[cache.added++ % CACHED_REGIONS];
    *added = (cached_region){region, sim_loses_writes(sim_here.gpu, region.owner)};
    return added;
}

/* Most accesses are, and need no look-up. */
static bool is_on_own_stack(const void *address)
{
    return (uintptr_t)address - (uintptr_t)sim_here.stack < SIM_FIBER_STACK_BYTES;
}

static void count_read(const void *address, sim_access_kind kind, size_t bytes)
{
    if (!is_on_own_stack(address))
        sim_count_read(sim_here.gpu, region_at(address)->region.owner, kind, bytes);
}

static void count_write(const void *address, sim_access_kind kind, size_t bytes)
{
    if (!is_on_own_stack(address))
        sim_count_write(sim_here.gpu, region_at(address)->region.owner, kind, bytes);
}

void *sim_landing(void *address)
{
    static _Thread_local _Alignas(16) uint64_t discarded[2];
    return region_at(address)->loses_writes ? discarded : address;
}

static uint64_t load_word(const uint64_t *word, sim_access_kind kind)
{
    count_read(word, kind, sizeof *word);
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static uint64_t *word_to_write(uint64_t *word, sim_access_kind kind)
{
    word = sim_landing(word);
    count_write(word, kind, sizeof *word);
    return word;
}

uint64_t sim_load_half(const uint64_t *half)
{
    return load_word(half, SIM_LINES);
}

void sim_store_half(uint64_t *half, uint64_t value)
{
    __atomic_store_n(word_to_write(half, SIM_LINES), value, __ATOMIC_RELEASE);
}

/* ---- The compiler's names. An atomic gets the strongest order that its callers ask for. ---- */

#define HOOK(type, name, ...)                                                                      \
    __attribute__((visibility("hidden"))) type __tsan_##name(__VA_ARGS__);                         \
    type __tsan_##name(__VA_ARGS__)

#define PLAIN_HOOKS(bytes)                                                                         \
    HOOK(void, read##bytes, const void *address)                                                   \
    {                                                                                              \
        count_read(address, SIM_DATA, bytes);                                                      \
    }                                                                                              \
    HOOK(void, write##bytes, const void *address)                                                  \
    {                                                                                              \
        count_write(address, SIM_DATA, bytes);                                                     \
    }

PLAIN_HOOKS(1)
PLAIN_HOOKS(2)
PLAIN_HOOKS(4)
PLAIN_HOOKS(8)
PLAIN_HOOKS(16)

HOOK(void, read_range, const void *address, size_t bytes)
{
    count_read(address, SIM_DATA, bytes);
}

HOOK(void, write_range, const void *address, size_t bytes)
{
    count_write(address, SIM_DATA, bytes);
}

HOOK(uint64_t, atomic64_load, const uint64_t *word)
{
    return load_word(word, SIM_CONTROL);
}

HOOK(void, atomic64_store, uint64_t *word, uint64_t value)
{
    __atomic_store_n(word_to_write(word, SIM_CONTROL), value, __ATOMIC_RELEASE);
}

HOOK(uint64_t, atomic64_exchange, uint64_t *word, uint64_t value)
{
    count_read(word, SIM_CONTROL, sizeof *word);
    return __atomic_exchange_n(word_to_write(word, SIM_CONTROL), value, __ATOMIC_ACQ_REL);
}

HOOK(uint64_t, atomic64_fetch_add, uint64_t *word, uint64_t value)
{
    count_read(word, SIM_CONTROL, sizeof *word);
    return __atomic_fetch_add(word_to_write(word, SIM_CONTROL), value, __ATOMIC_ACQ_REL);
}

HOOK(void, atomic_thread_fence, void)
{
    __sync_synchronize();
}

HOOK(void, init, void)
{
}
