/* Assertions for the test programs: the first failure says where, and ends the process. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tutti.h"

#define FAIL(...)                                                                                  \
    do {                                                                                           \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__);                                            \
        fprintf(stderr, __VA_ARGS__);                                                              \
        fputc('\n', stderr);                                                                       \
        _exit(1);                                                                                  \
    } while (0)

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            FAIL("failed: %s", #condition);                                                        \
    } while (0)

#define CHECK_STATUS(call, expected)                                                               \
    do {                                                                                           \
        tutti_status status_ = (call);                                                             \
        if (status_ != (expected))                                                                 \
            FAIL("%s gave %s, not %s; last error: %s", #call, tutti_status_name(status_),          \
                 tutti_status_name(expected), tutti_last_error());                                 \
    } while (0)

#define CHECK_OK(call) CHECK_STATUS(call, TUTTI_OK)

#define CHECK_CONTAINS(text, part)                                                                 \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            FAIL("\"%s\" is not in \"%s\"", part, text);                                           \
    } while (0)

#define SKIP(why)                                                                                  \
    do {                                                                                           \
        fprintf(stderr, "skipped: %s\n", why);                                                     \
        _exit(77);                                                                                 \
    } while (0)

#endif
