/* The few compiler and processor facilities that plain C11 lacks. */
#ifndef TT_BASE_COMPILER_H
#define TT_BASE_COMPILER_H

#define TT_CACHE_LINE 64
#define TT_PAGE 4096

#define TT_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TT_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define TT_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define TT_COLD __attribute__((cold))
#define TT_ALWAYS_INLINE static inline __attribute__((always_inline))

#define TT_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TT_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TT_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define TT_DIVIDE_UP(value, unit) (((value) + (unit)-1) / (unit))
#define TT_ROUND_UP(value, unit) (TT_DIVIDE_UP(value, unit) * (unit))

/* Runs a function when the library is loaded, before a program's own constructors. */
#define TT_AT_LOAD __attribute__((constructor(101)))

/* Calls pthread_atfork when the library is loaded. Takes one of the priorities of
 * base/descriptor.h after the handlers, if their order matters. */
#define TT_AT_FORK(before, in_parent, in_child, ...)                                               \
    __attribute__((constructor(__VA_ARGS__))) static void register_fork_handlers(void)             \
    {                                                                                              \
        pthread_atfork(before, in_parent, in_child);                                               \
    }

/* Marks inline functions that kernels share with host code. */
#ifdef __CUDACC__
#define TT_SHARED_INLINE static inline __host__ __device__
#else
#define TT_SHARED_INLINE static inline
#endif

#endif
