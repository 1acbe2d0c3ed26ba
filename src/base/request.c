#include "base/request.h"

#include <pthread.h>

/* Grows in a forked child, which has only one thread then. */
static unsigned fork_count;

static void note_fork(void)
{
    fork_count++;
}

TT_AT_FORK(NULL, NULL, note_fork)

tutti_request tt_request_start(bool is_tagged)
{
    return (tutti_request){fork_count, is_tagged};
}

tutti_status tt_request_check_process(const tutti_request *request)
{
    return request->fork_count == fork_count
               ? TUTTI_OK
               : TT_FAIL(TUTTI_ERR_ARGUMENT,
                         "this request belongs to the process that this one was forked from");
}
