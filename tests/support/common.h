/* What the tests of the public API have in common. */
#ifndef TESTS_SUPPORT_COMMON_H
#define TESTS_SUPPORT_COMMON_H

#include <stdlib.h>

#include "support/case.h"
#include "support/check.h"
#include "support/ranks.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* For repeats and sizes: sanitizers make each call many times slower. */
#define SCALED(count) (UNDER_SANITIZER ? (count) / 4 : (count))

/* The call fails with `status`, and the message has `words` in it, in any letter case. */
#define CHECK_REFUSED(call, status, words)                                                         \
    do {                                                                                           \
        CHECK_STATUS(call, status);                                                                \
        if (!strcasestr(tutti_last_error(), words))                                                \
            FAIL("\"%s\" is not in \"%s\"", words, tutti_last_error());                            \
    } while (0)

/* Collective: shows that a communicator is still in step. */
static inline void check_usable(tutti_comm *comm)
{
    CHECK_OK(tutti_sync(comm));
    case_run(comm, &(case_spec){CASE_ALLREDUCE, TUTTI_I32, TUTTI_SUM, 100, .seed = 7},
             &memory_heap);
}

/* NULL unsets. Jobs that start later inherit it. */
static inline void set_variable(const char *name, const char *value)
{
    CHECK((value ? setenv(name, value, 1) : unsetenv(name)) == 0);
}

#endif
