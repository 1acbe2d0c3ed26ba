/* Operating-system services that several layers need. */
#ifndef TT_BASE_SYSTEM_H
#define TT_BASE_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"

/* The thread blocks all signals, so that the program's handlers stay on its own threads. */
tutti_status tt_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                             void *argument);

/* How many threads this process has besides those, or a little more; -1 if that is not known. */
int tt_program_threads(void);

/* Never 0, and unlike a pthread_t never given to a later thread of this process. */
uint64_t tt_thread_id(void);

/* Up to 256 bytes. */
tutti_status tt_random_fill(void *bytes, size_t count);

/* Reads the start of a file in /proc or /sys as a string. False if it is missing or empty. */
TT_PRINTF(3) bool tt_file_read(char *text, size_t capacity, const char *path_format, ...);

/* The number in such a file, or -1. */
long tt_file_read_number(const char *folder, const char *file);

/* In the text of a stat file in /proc: where a field from the third on begins, or NULL. */
const char *tt_proc_stat_field(const char *text, int field);

/* False, with errno set, if growing a file to this size would raise SIGXFSZ. */
bool tt_file_may_reach(uint64_t bytes);

/* Moves a descriptor above 2, since a program that has closed stdout or stderr may still write to
 * that number. Gives -1 for -1. */
int tt_descriptor_set_aside(int descriptor);

/* Shareable memory with no name in any file system, so nothing can be left behind. */
tutti_status tt_memory_file_create(size_t bytes, int *descriptor);

/* Maps all of such a file. */
tutti_status tt_memory_file_map(int descriptor, void **base, size_t *bytes);

typedef struct {
    const char *name;
    void *pointer; /* to the function pointer that gets its address */
} tt_symbol;

/* False if `library`, from dlopen, is NULL or lacks one of them; dlerror then says why. */
bool tt_symbols_bind(void *library, const tt_symbol *symbols, size_t count);

/* A condition variable on the clock of tt_now(). Before glibc 2.30, that clock can be chosen only
 * at init, so there is no static initializer. */
typedef struct {
    pthread_cond_t base;
} tt_condition;

void tt_condition_init(tt_condition *condition);

/* Waits on a condition until tt_now() reaches `deadline`. False once it has. */
bool tt_condition_wait_until(tt_condition *condition, pthread_mutex_t *mutex, int64_t deadline);

#endif
