#include "common/fail.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void report(const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* One write, so that the lines of several ranks do not mix. */
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, text);
}

void exit_now(int status)
{
    fflush(stdout);
    _exit(status);
}

void require_ok(tutti_status status)
{
    if (status != TUTTI_OK)
        FAIL_RUN("%s: %s", tutti_status_name(status), tutti_last_error());
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        FAIL_RUN("out of memory for %zu bytes", count * size);
    return memory;
}
