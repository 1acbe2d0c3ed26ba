/* What gpu/kernel/primitives.cuh is to a GPU, for blocks of one CPU thread. */
#ifndef TESTS_GPU_SIMULATOR_PRIMITIVES_H
#define TESTS_GPU_SIMULATOR_PRIMITIVES_H

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "gpu/simulator/simulator.h"

#define TT_DEVICE static inline
#define TT_DEVICE_NOINLINE static
#define TT_UNROLL
#define TT_NO_UNROLL

typedef struct {
    sim_context *context;
    const sim_kernel *kernel;
    const void *argument;
    unsigned index;
    unsigned count;
    jmp_buf crash;
} sim_block;

static _Thread_local sim_block *this_block;

#define thread_index() 0U
#define thread_count() 1U
#define block_index() (this_block->index)
#define block_count() (this_block->count)
#define WARP_THREADS 1U
#define block_sync() ((void)0)
#define warp_uniform(condition) (condition)
#define block_all(condition) (condition)
#define block_any(condition) (condition)

#define load_relaxed(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define load_acquire(word, gpu_scope) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define store_relaxed(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)
#define store_release(word, value, gpu_scope) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define store_shared store_relaxed
#define add_relaxed(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)
#define try_lock(word) (__atomic_exchange_n(word, 1, __ATOMIC_ACQUIRE) == 0)
#define fence(gpu_scope) __sync_synchronize()

/* Not inlined: gcc 12 miscompiles a fetch-and-add whose result is added to the same value. */
static __attribute__((noinline)) uint64_t add_acquire_release(uint64_t *word, uint64_t value)
{
    return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}

/* A CPU, and ThreadSanitizer, need the release. */
static inline void store_after_loads(uint64_t *word, uint64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

#define cycles() nanoseconds()

static inline uint64_t nanoseconds(void)
{
    return (uint64_t)tt_now();
}

static inline void trap(void)
{
    this_block->context->crashed = true;
    longjmp(this_block->crash, 1);
}

static inline void relax(void)
{
    if (this_block->context->crashed)
        trap();
    usleep(1);
}

#define REINTERPRET(name, to, from)                                                                \
    static inline to name(from value)                                                              \
    {                                                                                              \
        to same;                                                                                   \
        memcpy(&same, &value, sizeof same);                                                        \
        return same;                                                                               \
    }
REINTERPRET(f32_of_bits, float, uint32_t)
REINTERPRET(bits_of_f32, uint32_t, float)
REINTERPRET(f64_of_bits, double, uint64_t)
REINTERPRET(bits_of_f64, uint64_t, double)

static inline uint32_t f32_of_half(uint32_t half)
{
    uint32_t magnitude = (half & 0x7fff) << 13;
    bool finite = (half & 0x7c00) != 0x7c00;
    return (half & 0x8000) << 16 |
           (finite ? bits_of_f32(f32_of_bits(magnitude) * 0x1p112F) : magnitude | 0x7f800000);
}

/* Not for NaNs. Scaled so that a last place is 1, the magnitude rounds as an integer does. */
static inline uint32_t half_of_f32(uint32_t bits)
{
    float magnitude = fminf(fabsf(f32_of_bits(bits)), 0x1p16F);
    int exponent = magnitude < 0x1p-14F ? -14 : ilogbf(magnitude);
    uint32_t places = (uint32_t)rintf(ldexpf(magnitude, 10 - exponent));
    return (bits >> 16 & 0x8000) | (((uint32_t)(exponent + 14) << 10) + places);
}

typedef struct {
    _Alignas(16) uint64_t lower;
    uint64_t upper;
} pack;

static inline pack load_misaligned(const char *at)
{
    pack value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline void store_misaligned(char *at, pack value)
{
    memcpy(at, &value, sizeof value);
}

/* Like a GPU, these crash on a misaligned address. */
static inline pack load_aligned(const char *at)
{
    if ((uintptr_t)at % sizeof(pack))
        trap();
    return load_misaligned(at);
}

static inline void store_aligned(char *at, pack value)
{
    if ((uintptr_t)at % sizeof(pack))
        trap();
    store_misaligned(at, value);
}

#endif
