/* Several instances of a library in one process, each with its own static data. */
#ifndef BENCH_LIBRARY_COPIES_H
#define BENCH_LIBRARY_COPIES_H

/* Stores `count` handles for dlsym: the library's own, and then those of copies of its file. The
 * copies are in memory and have no name, so none is left behind however the process ends. */
void library_load_copies(const char *library, void **handles, int count);

#endif
