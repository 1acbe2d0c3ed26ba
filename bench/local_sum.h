/* The sum of one rank's vectors of f32, as a program would write it for speed alone: in one pass,
 * in any order, with code for that very number of vectors. It shares nothing with the library. */
#ifndef BENCH_LOCAL_SUM_H
#define BENCH_LOCAL_SUM_H

#include <stddef.h>

#define LOCAL_SUM_MAX 16
#define LOCAL_SUM_ALIGNMENT 64 /* bytes; every length is a multiple of it too */

/* Loads the kernels for this thread's GPU. */
void local_sum_load(void);

/* `stream` may be TUTTI_HOST, and `out` one of the 1 to LOCAL_SUM_MAX inputs. */
void local_sum(const void *const *in, size_t inputs, void *out, size_t bytes, void *stream);

#endif
