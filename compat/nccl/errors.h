/* Results, and the message that goes with the latest failure. */
#ifndef NCCL_ERRORS_H
#define NCCL_ERRORS_H

#include "abi.h"
#include "tutti.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        ncclResult_t result_ = (call);                                                             \
        if (result_ != ncclSuccess)                                                                \
            return result_;                                                                        \
    } while (0)

/* For an error that libnccl itself detects: sets and logs the message, and yields `result`. */
#define REFUSE(result, function, ...) (error_describe(function, __VA_ARGS__), (result))
#define OUT_OF_MEMORY(function) REFUSE(ncclSystemError, function, "out of memory")

#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return REFUSE(ncclInvalidArgument, __func__, "%s is NULL", #pointer);                  \
    } while (0)

__attribute__((cold, format(printf, 2, 3))) void error_describe(const char *function,
                                                                const char *format, ...);

/* Makes `text` this thread's message, and the process's, without logging it. */
void error_set(const char *text);

/* This thread's own latest message. */
const char *error_text(void);

__attribute__((cold)) ncclResult_t error_from_tutti(tutti_status status, const char *function);

/* Converts the status of the Tutti call just made, and takes its message as the last error. */
static inline ncclResult_t result_of(tutti_status status, const char *function)
{
    return status == TUTTI_OK ? ncclSuccess : error_from_tutti(status, function);
}

static inline ncclResult_t first_failure(ncclResult_t earlier, ncclResult_t later)
{
    return earlier != ncclSuccess ? earlier : later;
}

#endif
