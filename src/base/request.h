/* What every kind of request begins with. */
#ifndef TT_BASE_REQUEST_H
#define TT_BASE_REQUEST_H

#include <stdbool.h>

#include "base/error.h"

struct tutti_request {
    unsigned fork_count;
    bool is_tagged; /* a tt_tagged_request; otherwise a group's */
};

tutti_request tt_request_start(bool is_tagged);

/* Fails in a forked child, which has none of the threads that would finish the request. */
tutti_status tt_request_check_process(const tutti_request *request);

/* The options of one wait, after their check. Times are in nanoseconds. */
typedef struct {
    int64_t limit;   /* until it gives up; 0 for none */
    int64_t timeout; /* 0 for none, or TT_DEFAULT_TIMEOUT */
    tutti_wait_fn *check;
    void *context;
    bool is_background;
} tt_wait_options;

#define TT_DEFAULT_TIMEOUT (-1)
#define TT_DEFAULT_WAIT (&(tt_wait_options){.timeout = TT_DEFAULT_TIMEOUT})

#endif
