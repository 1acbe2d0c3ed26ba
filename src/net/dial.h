/* A dial connects to a service and runs the handshake. It tries the service's addresses in
 * parallel, with staggered starts, and the service gets at most one socket. */
#ifndef TT_NET_DIAL_H
#define TT_NET_DIAL_H

#include "net/service.h"

typedef struct tt_dial tt_dial;

typedef enum {
    TT_DIAL_CONNECTED,
    TT_DIAL_REFUSED,  /* the host has no such port, or the port no such service */
    TT_DIAL_SILENT,   /* no answer in time, or no route; the service may well be alive */
    TT_DIAL_DENIED,   /* the service has another secret */
    TT_DIAL_MISMATCH, /* it has another version or TUTTI_TLS */
    TT_DIAL_FAILED    /* this process ran out of something, or OpenSSL failed */
} tt_dial_outcome;

typedef struct {
    tt_dial_outcome outcome;
    tt_socket *socket;   /* the callback takes it over; NULL unless connected */
    const char *message; /* each address tried, with its result; valid during the callback */
} tt_dial_result;

typedef struct {
    tt_contact contact;
    tt_secret secret;
    bool tls;
    bool loopback_only;     /* whatever TUTTI_IFACE says */
    tt_ip source;           /* of the NIC to prefer, of several on the service's subnet; or zeros */
    bool waits_for_service; /* keep trying after a refusal, until the timeout */
    int64_t timeout;        /* nanoseconds; 0 for none */
    const void *greeting;
    size_t greeting_bytes; /* at most TT_GREETING_BYTES; copied */

    void (*done)(void *context, const tt_dial_result *result); /* once, unless ended first */
    void *context;
} tt_dial_options;

/* Does not block. The callback may run before this returns, but not before `*dial` is set. */
tutti_status tt_dial_start(const tt_dial_options *options, tt_dial **dial);

/* The result for each address so far, for an owner that times out first. */
void tt_dial_describe(tt_dial *dial, char *buffer, size_t capacity);

/* Cancels the dial if it is not done, and frees it. Locks as tt_service_close does. */
void tt_dial_end(tt_dial *dial);

#endif
