/* Puts the thread into the default floating-point mode, and back: round to nearest, subnormals
 * kept, no traps. Writing the mode is slow, so a thread that is in it already only reads it. */
#ifndef TT_REDUCE_FP_MODE_H
#define TT_REDUCE_FP_MODE_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t tt_fp_mode;
#define TT_FP_MODE_DEFAULT 0x1f80U
#define TT_FP_MODE_FLAGS 0x3fU /* exceptions raised so far: not part of the mode */
#define TT_FP_MODE_READ(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode))
#define TT_FP_MODE_WRITE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")

#elif defined(__aarch64__)

typedef uint64_t tt_fp_mode;
#define TT_FP_MODE_DEFAULT 0U
#define TT_FP_MODE_FLAGS 0U
#define TT_FP_MODE_READ(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define TT_FP_MODE_WRITE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")

#else
#error "Tutti supports x86-64 and AArch64"
#endif

static inline tt_fp_mode tt_fp_mode_get(void)
{
    tt_fp_mode mode;
    TT_FP_MODE_READ(mode);
    return mode;
}

static inline void tt_fp_mode_set(tt_fp_mode mode)
{
    TT_FP_MODE_WRITE(mode);
}

static inline bool tt_fp_mode_is_default(tt_fp_mode mode)
{
    return (mode | TT_FP_MODE_FLAGS) == (TT_FP_MODE_DEFAULT | TT_FP_MODE_FLAGS);
}

#endif
