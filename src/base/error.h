/* An error is described once, where it arises, and its status is passed up untouched. */
#ifndef TT_BASE_ERROR_H
#define TT_BASE_ERROR_H

#include "base/compiler.h"
#include "tutti.h"

#define TT_ERROR_BYTES 2048

/* Sets this thread's last error. The arguments may include the previous one. */
TT_COLD TT_PRINTF(1) void tt_error_set(const char *format, ...);

/* As tt_error_set, followed by errno's meaning and, for exhausted resources, the remedy. */
TT_COLD TT_PRINTF(1) void tt_error_set_system(const char *format, ...);

/* Macros, so that static analysis sees which status comes back. */
#define TT_FAIL(status, ...) (tt_error_set(__VA_ARGS__), (status))
#define TT_FAIL_SYSTEM(...) (tt_error_set_system(__VA_ARGS__), TUTTI_ERR_SYSTEM)

#define TT_TRY(expression)                                                                         \
    do {                                                                                           \
        tutti_status tried_ = (expression);                                                        \
        if (TT_UNLIKELY(tried_ != TUTTI_OK))                                                       \
            return tried_;                                                                         \
    } while (0)

#endif
