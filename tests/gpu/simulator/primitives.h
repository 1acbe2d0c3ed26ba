/* What gpu/kernel/primitives.cuh is to a GPU, for warps of one thread. */
#ifndef TESTS_GPU_SIMULATOR_PRIMITIVES_H
#define TESTS_GPU_SIMULATOR_PRIMITIVES_H

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "gpu/simulator/access.h"
#include "gpu/simulator/block.h"

#define TT_DEVICE static inline
#define TT_DEVICE_NOINLINE static
#define TT_UNROLL
#define TT_NO_UNROLL

#ifdef SIM_TRACED
#define sim_find_kernel sim_find_traced_kernel
#else
#define sim_landing(address) (address)
#define sim_load_half(half) __atomic_load_n(half, __ATOMIC_ACQUIRE)
#define sim_store_half(half, value) __atomic_store_n(half, value, __ATOMIC_RELEASE)
#endif

#define thread_index() (+sim_here.thread)
#define thread_count() (+sim_here.threads)
#define block_index() (+sim_here.block)
#define block_count() (+sim_here.blocks)
#define WARP_THREADS 1U
#define warp_uniform(condition) (condition)
#define warp_sync() ((void)0)
#define warp_value(value) (value)

/* So narrow that the flags of the flag-in-data protocol wrap around within a test. */
#define FLAG_MASK 0xffU

#define BARRIER(reduces, id, threads, condition)                                                   \
    __extension__({                                                                                \
        static sim_barrier_site site_ SIM_LISTED = {__FILE__, __func__, #condition, __LINE__,      \
                                                    reduces};                                      \
        sim_barrier(&site_, id, threads, condition);                                               \
    })

/* Barrier 0 is the whole block's, so it is out of range as a named one. */
static inline unsigned named_barrier(unsigned id)
{
    return id ? id : ~0U;
}

#define block_sync() ((void)BARRIER(false, 0, 0, false))
#define block_any(condition) BARRIER(true, 0, 0, condition)
#define barrier_any(id, threads, condition) BARRIER(true, named_barrier(id), threads, condition)

/* A kernel starts only when the one before it has ended. */
#define await_previous_kernel() ((void)0)
#define allow_next_kernel() ((void)0)

#define waiting_launches() (sim_here.context_word)
#define as_global(parameter) (parameter)

#define relax sim_relax
#define trap sim_trap

/* Warps that read a word at about the same time may see different values. */
#define LOAD(word, order) (sim_maybe_yield(), __atomic_load_n(word, order))
#define load_relaxed(word) LOAD(word, __ATOMIC_RELAXED)
#define load_acquire(word, gpu_scope) LOAD(word, __ATOMIC_ACQUIRE)
#define store_relaxed(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)
#define store_release(word, value, gpu_scope)                                                      \
    (__atomic_store_n(word, value, __ATOMIC_RELEASE), sim_maybe_stall())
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
    store_release(word, value, false);
}

#define store_after_launch store_after_loads /* likewise */

#define cycles() nanoseconds()

static inline uint64_t nanoseconds(void)
{
    return (uint64_t)tt_now();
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

static inline uint32_t narrow_one(bool to_bf16, float value, uint32_t nan)
{
    uint32_t bits = bits_of_f32(value);
    if (isnan(value))
        return nan;
    return to_bf16 ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : half_of_f32(bits);
}

static inline uint32_t narrow_pair(bool to_bf16, float lower, float upper, uint32_t nan)
{
    return narrow_one(to_bf16, upper, nan) << 16 | narrow_one(to_bf16, lower, nan);
}

static inline float extreme_f32(bool least, float a, float b)
{
    if (isnan(a) || isnan(b))
        return f32_of_bits(0x7fffffff);
    return (a == b ? signbit(a) != 0 : a < b) == least ? a : b;
}

/* Reads no more than it must, so that the sanitizers see a race only where there is one. */
static inline uint64_t load_word(const char *at, unsigned bytes)
{
    if ((uintptr_t)at % sizeof(uint64_t))
        trap();
    if (bytes >= sizeof(uint64_t))
        return *(const uint64_t *)at;
    uint64_t word = 0;
    while (bytes-- > 0)
        word = word << 8 | (uint8_t)at[bytes];
    return word;
}

typedef struct {
    _Alignas(16) uint64_t lower;
    uint64_t upper;
} pack;

/* Not memcpy, which tracing would miss. */
typedef struct __attribute__((packed)) {
    uint64_t lower;
    uint64_t upper;
} misaligned_pack;

static inline pack load_misaligned(const char *at)
{
    misaligned_pack value = *(const misaligned_pack *)at;
    return (pack){value.lower, value.upper};
}

static inline void store_misaligned(char *at, pack value)
{
    *(misaligned_pack *)sim_landing(at) = (misaligned_pack){value.lower, value.upper};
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

#define load_streaming load_aligned
#define load_streaming_half(at) (*(const uint64_t *)(at))
#define store_streaming store_aligned

/* Only each half of a line is atomic. Acquire and release: a CPU, and ThreadSanitizer, need them
 * for the reuse of a slot. */
static inline pack load_line(const char *at)
{
    if ((uintptr_t)at % sizeof(pack))
        trap();
    const uint64_t *halves = (const uint64_t *)at;
    uint64_t lower = sim_load_half(&halves[0]);
    return (pack){lower, sim_load_half(&halves[1])};
}

/* The halves land in either order, and sometimes late. */
static inline void store_line(char *at, pack value)
{
    if ((uintptr_t)at % sizeof(pack))
        trap();
    unsigned first = sim_random() >> 31;
    for (unsigned i = 0; i < 2; i++) {
        unsigned half = first ^ i;
        sim_maybe_relax();
        sim_store_half((uint64_t *)at + half, half ? value.upper : value.lower);
    }
}

#endif
