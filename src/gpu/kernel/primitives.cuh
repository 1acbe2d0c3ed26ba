/* The GPU intrinsics. The rest of the kernels is plain C, which the tests also run on the CPU.
 * Atomics are 64 bits wide, and have system scope unless `gpu_scope`, which is far cheaper. */
#ifndef TT_GPU_KERNEL_PRIMITIVES_CUH
#define TT_GPU_KERNEL_PRIMITIVES_CUH

#include <stdint.h>
#include <string.h>

#define TT_DEVICE static __device__ __forceinline__
#define TT_DEVICE_NOINLINE static __device__ __noinline__
#define TT_UNROLL _Pragma("unroll")
#define TT_NO_UNROLL _Pragma("unroll 1")

#define thread_index() threadIdx.x
#define thread_count() blockDim.x
#define block_index() blockIdx.x
#define block_count() gridDim.x
#define WARP_THREADS 32U

/* Marks a condition that is the same in the whole warp, so that its branch needs none of the few
 * convergence barrier registers. Where nvcc 13.0 spills those (BMOV in the machine code), a warp
 * can reach a block barrier diverged, which is fatal. tests/gpu/no_barrier_spill.sh checks for
 * that. */
#define warp_uniform(condition) __any_sync(~0U, condition)

/* Likewise for a value. Code that the compiler cannot prove uniform is much slower. */
#define warp_value(value) __shfl_sync(~0U, value, 0)

#define warp_sync __syncwarp

/* Each is a barrier, which orders the memory accesses of the block's threads. */
#define block_sync __syncthreads
#define block_any(condition) warp_uniform(__syncthreads_or(condition))

/* A barrier for some of a block's warps. Each set of warps has its own `id`, from 1 to 15. */
TT_DEVICE bool barrier_any(unsigned id, unsigned threads, bool condition)
{
    unsigned any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; barrier.red.or.pred p, %1, %2, p;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"(id), "r"(threads), "r"((unsigned)condition)
                 : "memory");
    return warp_uniform(any);
}

/* Programmatic dependent launch: a kernel may start while the one before it in its stream ends. It
 * must touch nothing but its parameters until await_previous_kernel. */
TT_DEVICE void await_previous_kernel(void)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

TT_DEVICE void allow_next_kernel(void)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* A word that all kernels of one context share; zero at first. */
static __device__ uint64_t context_word;
#define waiting_launches() (&context_word)

/* Hides that an address is a parameter's. The constant cache serves one address at a time. */
TT_DEVICE const char *as_global(const char *parameter)
{
    asm("" : "+l"(parameter));
    return parameter;
}

#define relax() __nanosleep(20)
#define trap __trap

/* Each multiprocessor counts its own cycles. The nanoseconds are the whole GPU's, and coarser. */
#define cycles() ((uint64_t)clock64())

TT_DEVICE uint64_t nanoseconds(void)
{
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

#define f32_of_bits __uint_as_float
#define bits_of_f32 __float_as_uint
#define f64_of_bits(bits) __longlong_as_double((long long)(bits))
#define bits_of_f64(value) ((uint64_t)__double_as_longlong(value))

TT_DEVICE uint32_t f32_of_half(uint32_t half)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)half));
    return bits_of_f32(value);
}

TT_DEVICE uint32_t half_of_f32(uint32_t bits)
{
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(f32_of_bits(bits)));
    return half;
}

/* Two floats rounded to f16 or bf16, the first in the lower half. The hardware's only NaN is
 * 0x7fff, so the signed minimum with `nan` replaces just that. */
TT_DEVICE uint32_t narrow_pair(bool to_bf16, float lower, float upper, uint32_t nan)
{
    uint32_t pair;
    if (to_bf16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(upper), "f"(lower));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(upper), "f"(lower));
    return __vmins2(pair, nan << 16 | nan);
}

/* Any NaN gives a NaN, and -0 is below +0. */
TT_DEVICE float extreme_f32(bool least, float a, float b)
{
    float min, max;
    asm("min.NaN.f32 %0, %2, %3; max.NaN.f32 %1, %2, %3;" : "=&f"(min), "=f"(max) : "f"(a), "f"(b));
    return least ? min : max;
}

TT_DEVICE uint64_t load_relaxed(const uint64_t *word)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

TT_DEVICE uint64_t load_acquire(const uint64_t *word, bool gpu_scope)
{
    uint64_t value;
    if (gpu_scope)
        asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    else
        asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

TT_DEVICE void store_relaxed(uint64_t *word, uint64_t value)
{
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

TT_DEVICE void store_release(uint64_t *word, uint64_t value, bool gpu_scope)
{
    if (gpu_scope)
        asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
    else
        asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

/* Orders only earlier loads whose values were used. Those have completed, so it needs no fence. */
#define store_after_loads store_relaxed

/* Orders only what the host wrote before the launch, which has made that visible already. */
#define store_after_launch store_relaxed

/* For a word of shared memory that several threads may set at once. */
TT_DEVICE void store_shared(uint64_t *word, uint64_t value)
{
    *(volatile uint64_t *)word = value;
}

/* Sequentially consistent. */
#define fence(gpu_scope) ((gpu_scope) ? __threadfence() : __threadfence_system())

/* These three are atomic only among this GPU's threads. */
TT_DEVICE uint64_t add_relaxed(uint64_t *word, uint64_t value)
{
    return atomicAdd((unsigned long long *)word, value);
}

TT_DEVICE uint64_t add_acquire_release(uint64_t *word, uint64_t value)
{
    uint64_t old;
    asm volatile("atom.acq_rel.gpu.add.u64 %0, [%1], %2;"
                 : "=l"(old)
                 : "l"(word), "l"(value)
                 : "memory");
    return old;
}

TT_DEVICE bool try_lock(uint64_t *word)
{
    uint64_t old;
    asm volatile("atom.acquire.gpu.exch.b64 %0, [%1], 1;" : "=l"(old) : "l"(word) : "memory");
    return old == 0;
}

typedef struct __align__(16)
{
    uint64_t lower;
    uint64_t upper;
}
pack;

TT_DEVICE pack pack_of(uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    pack value = {a | (uint64_t)b << 32, c | (uint64_t)d << 32};
    return value;
}

TT_DEVICE pack load_aligned(const char *at)
{
    return *(const pack *)at;
}

TT_DEVICE void store_aligned(char *at, pack value)
{
    *(pack *)at = value;
}

/* For global memory that is used once. The caches evict it first, and so keep the FIFOs' slots. */
TT_DEVICE pack load_streaming(const char *at)
{
    pack value;
    asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.lower), "=l"(value.upper)
                 : "l"(at)
                 : "memory");
    return value;
}

TT_DEVICE uint64_t load_streaming_half(const char *at)
{
    uint64_t value;
    asm volatile("ld.global.cs.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    return value;
}

TT_DEVICE void store_streaming(char *at, pack value)
{
    asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(value.lower), "l"(value.upper)
                 : "memory");
}

/* The flags of the flagged protocol wrap around after this. */
#define FLAG_MASK 0xffffffffU

/* Aligned. Each half is a relaxed atomic, on NVLink and PCIe too. */
TT_DEVICE pack load_line(const char *at)
{
    pack line;
    asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];"
                 : "=l"(line.lower), "=l"(line.upper)
                 : "l"(at)
                 : "memory");
    return line;
}

TT_DEVICE void store_line(char *at, pack line)
{
    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(line.lower), "l"(line.upper)
                 : "memory");
}

/* At least the first `bytes` of an aligned word. */
#define load_word(at, bytes) (*(const uint64_t *)(at))

/* Reads the aligned words that hold the pack, which never reach into another page. */
TT_DEVICE pack load_misaligned(const char *at)
{
    const uint32_t *word = (const uint32_t *)((uintptr_t)at & ~(uintptr_t)3);
    unsigned shift = (uintptr_t)at % 4 * 8;
    uint32_t a = word[0], b = word[1], c = word[2], d = word[3], e = shift ? word[4] : 0;
    return pack_of(__funnelshift_r(a, b, shift), __funnelshift_r(b, c, shift),
                   __funnelshift_r(c, d, shift), __funnelshift_r(d, e, shift));
}

TT_DEVICE void store_misaligned(char *at, pack value)
{
    uint32_t a = (uint32_t)value.lower, b = (uint32_t)(value.lower >> 32);
    uint32_t c = (uint32_t)value.upper, d = (uint32_t)(value.upper >> 32);
    unsigned lead = -(uintptr_t)at % 4; /* the bytes before the first whole word */
    uint32_t *word = (uint32_t *)(at + lead);
    word[0] = __funnelshift_r(a, b, 8 * lead);
    word[1] = __funnelshift_r(b, c, 8 * lead);
    word[2] = __funnelshift_r(c, d, 8 * lead);
    if (lead == 0) {
        word[3] = d;
        return;
    }
    if (lead % 2) {
        at[0] = (char)a;
        at[15] = (char)(d >> 24);
    }
    if (lead >= 2)
        *(uint16_t *)(at + lead - 2) = (uint16_t)(a >> 8 * (lead - 2));
    if (lead <= 2)
        *(uint16_t *)(at + lead + 12) = (uint16_t)(d >> 8 * lead);
}

#endif
