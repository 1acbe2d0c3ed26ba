/* The program's own OpenMP threads, as helpers. After a parallel region they spin for milliseconds,
 * so that no other thread gets their cores; but they start at once, and the data that they have
 * just computed is in their caches. */
#ifndef TT_HOST_OPENMP_H
#define TT_HOST_OPENMP_H

/* The size of the calling thread's OpenMP team, if that is from 2 to `most` and its threads have
 * been seen to exist; otherwise 0. Starting them is left to the program: they would burn time, and
 * GNU's runtime hangs in a child that is forked afterwards. */
int tt_openmp_threads(int most);

/* After that: runs `work` on each thread, of which the caller is 0, and waits for all. */
void tt_openmp_run(void (*work)(void *context, int thread), void *context);

#endif
