/* Environment variables that only one thread or one loaded library sees. The program's getenv
 * replaces libc's for this. setenv would not do: libraries read at times and in threads of their
 * own choosing, and ranks that need different values wait for each other meanwhile. */
#ifndef BENCH_PRIVATE_VARIABLES_H
#define BENCH_PRIVATE_VARIABLES_H

#include <stdbool.h>

/* A thread has one such variable at most. */
void private_variable_for_thread(const char *name, int value);

/* For the library that holds `address`. Call it before any other thread starts. */
void private_variable_for_library(const void *address, const char *assignment);

bool private_variable_was_read(const void *address, const char *name);

/* The first NAME=VALUE of that library that it has not asked for, or NULL. */
const char *private_variable_unread(const void *address);

#endif
