#include "errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "environment.h"
#include "handle.h"

#define MESSAGE_BYTES 4096

/* NCCL has one last error for the process, so a thread may ask about another thread's failure. But
 * a thread that has just failed must get its own message. */
static char latest[MESSAGE_BYTES];
static _Thread_local char own[MESSAGE_BYTES];
static _Thread_local bool own_is_unread;

static void publish_own(void)
{
    own_is_unread = true;
    handles_lock();
    strcpy(latest, own);
    handles_unlock();
}

void error_set(const char *text)
{
    snprintf(own, sizeof own, "%s", text);
    publish_own();
}

const char *error_text(void)
{
    return own;
}

static void compose(const char *function, const char *text)
{
    snprintf(own, sizeof own, "%.64s: %.4000s", function, text);
    publish_own();
}

void error_describe(const char *function, const char *format, ...)
{
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    compose(function, text);
    if (environment_logs_errors())
        fprintf(stderr, "tutti warning: %s\n", own);
}

ncclResult_t error_from_tutti(tutti_status status, const char *function)
{
    switch (status) {
    case TUTTI_IN_PROGRESS:
        return ncclInProgress;
    case TUTTI_ERR_ARGUMENT:
        return REFUSE(ncclInvalidArgument, function, "%s", tutti_last_error());
    case TUTTI_ERR_UNSUPPORTED:
        return REFUSE(ncclInvalidUsage, function, "%s", tutti_last_error());
    case TUTTI_ERR_DEVICE:
        return REFUSE(ncclUnhandledCudaError, function, "%s", tutti_last_error());
    case TUTTI_ERR_SYSTEM:
        return REFUSE(ncclSystemError, function, "%s", tutti_last_error());
    default:
        /* Tutti has logged these already. A timeout is not ncclTimeout, which most clients
         * predate. */
        compose(function, tutti_last_error());
        return status == TUTTI_ERR_MISMATCH ? ncclInvalidUsage : ncclRemoteError;
    }
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    if (!own_is_unread) {
        handles_lock();
        strcpy(own, latest);
        handles_unlock();
    }
    own_is_unread = false;
    return own;
}

const char *ncclGetErrorString(ncclResult_t result)
{
#define HINT " (NCCL_DEBUG=WARN makes Tutti log the cause)"
    static const char *const meanings[ncclNumResults] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "the GPU or its driver failed" HINT,
        [ncclSystemError] = "the system refused a resource" HINT,
        [ncclInternalError] = "an internal error",
        [ncclInvalidArgument] = "invalid argument" HINT,
        [ncclInvalidUsage] = "invalid usage, or ranks that disagree" HINT,
        [ncclRemoteError] = "another rank was lost, was too late, or aborted",
        [ncclInProgress] = "still in progress",
        [ncclTimeout] = "timed out"};
    return (unsigned)result < ncclNumResults ? meanings[result] : "not a result of NCCL";
}
