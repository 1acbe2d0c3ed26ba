/* Sends and receives with tags, as independent requests that any thread may make.
 *
 * They have lanes of their own. A rank that has any request for a peer empties that peer's lane,
 * so no message holds up another. A short message is sent eagerly, and copied aside if it is
 * unexpected. A long one is announced, and its data follows once a receive has matched it. Threads
 * that wait for a request move the messages; while there is none, a background thread does. */
#ifndef TT_TAGGED_TAGGED_H
#define TT_TAGGED_TAGGED_H

#include "base/request.h"
#include "health/monitor.h"
#include "transport/transport.h"

typedef struct tt_tagged tt_tagged;
typedef struct tt_tagged_request tt_tagged_request;

/* The arguments must last until tt_tagged_destroy. Most memory is taken at the first request. */
tutti_status tt_tagged_create(tt_monitor *monitor, const tt_transport *transport,
                              const tt_arithmetic *arithmetic, tt_tagged **result);

/* Cancels the receives that are unmatched, and waits until all other requests have ended. */
void tt_tagged_finish(tt_tagged *tagged);

/* After tt_tagged_finish, and once the transport is closed. Requests stay valid. */
void tt_tagged_destroy(tt_tagged *tagged);

/* A checked send or receive. */
typedef struct {
    tt_signature call; /* `root` is the peer, and `detail` the tag */
    char *buffer;
    void **allocated;         /* of a receive that has no buffer yet; otherwise NULL */
    tutti_envelope *envelope; /* or NULL */
    tt_description description;
} tt_tagged_call;

tutti_status tt_tagged_post(tt_tagged *tagged, const tt_tagged_call *call, tutti_request **result);

/* These give TUTTI_IN_PROGRESS, or the request's status. */
tutti_status tt_tagged_test(tt_tagged_request *request);
tutti_status tt_tagged_wait(tt_tagged_request *request, const tt_wait_options *options);

/* Does nothing unless it is a receive that no message has matched. */
void tt_tagged_cancel(tt_tagged_request *request);

/* Once it has ended. */
void tt_tagged_release(tt_tagged_request *request);

#endif
