/* How the programs here end on an error. Unlike the library, they may exit. */
#ifndef COMMON_FAIL_H
#define COMMON_FAIL_H

#include <stddef.h>

#include "tutti.h"

#define EXIT_USAGE 2
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Writes one line to stderr, after the program's name. */
__attribute__((format(printf, 1, 2))) void report(const char *format, ...);

/* Reports and ends the process at once, whatever its other threads are doing. */
#define FAIL_WITH(status, ...) (report(__VA_ARGS__), exit_now(status))
#define FAIL_RUN(...) FAIL_WITH(1, __VA_ARGS__)
#define FAIL_USAGE(...) FAIL_WITH(EXIT_USAGE, __VA_ARGS__)
_Noreturn void exit_now(int status);

/* Fails with the library's own message. */
void require_ok(tutti_status status);

/* Zeroed memory, never NULL. */
__attribute__((returns_nonnull)) void *allocate(size_t count, size_t size);

#endif
