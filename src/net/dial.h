/* A call to a service. Its addresses are tried side by side, each a little after the one before,
 * and the service gets at most one socket. */
#ifndef TT_NET_DIAL_H
#define TT_NET_DIAL_H

#include "net/service.h"

typedef struct tt_dial tt_dial;

typedef enum {
    TT_DIAL_CONNECTED,
    TT_DIAL_REFUSED,  /* nobody is there: the host has no such port, or the port no such service */
    TT_DIAL_SILENT,   /* no answer in time, or no target; the service may well be alive */
    TT_DIAL_DENIED,   /* the service has another secret */
    TT_DIAL_MISMATCH, /* it has another version or TUTTI_TLS */
    TT_DIAL_FAILED    /* this process ran out of something, or OpenSSL failed */
} tt_dial_outcome;

typedef struct {
    tt_dial_outcome outcome;
    tt_socket *socket;   /* the accepted's; NULL unless connected */
    const char *message; /* each address tried, and what came of it; lasts for the callback */
} tt_dial_result;

typedef struct {
    tt_contact contact;
    tt_secret secret;
    bool tls;
    bool loopback_only;     /* whatever TUTTI_IFACE says */
    bool waits_for_service; /* the service may not be there yet: keep trying until the timeout */
    int64_t timeout;        /* nanoseconds; 0 for none */
    const void *greeting;
    size_t greeting_bytes; /* at most TT_GREETING_BYTES; copied */

    void (*done)(void *context, const tt_dial_result *result); /* once, unless ended first */
    void *context;
} tt_dial_options;

/* Does not block. The callback may run before this returns, but not before `*dial` is set. */
tutti_status tt_dial_start(const tt_dial_options *options, tt_dial **dial);

/* What has come of each address so far, for a client that gives up first. */
void tt_dial_describe(tt_dial *dial, char *text, size_t capacity);

/* Every dial needs this, done or not: it cancels and frees. Otherwise as tt_service_close. */
void tt_dial_end(tt_dial *dial);

#endif
