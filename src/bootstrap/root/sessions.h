/* A root's sessions, one for each bootstrap in progress. The control loop's lock guards them. */
#ifndef TT_BOOTSTRAP_ROOT_SESSIONS_H
#define TT_BOOTSTRAP_ROOT_SESSIONS_H

#include "bootstrap/handle.h"
#include "bootstrap/root/message.h"
#include "shm/unix_socket.h"

typedef struct {
    tt_endpoint endpoint;
    LIST_HEAD(, tt_session) list;
    tt_bootstrap_id id;   /* the handle's, for clients that failed before their greeting */
    uint64_t name;        /* the root's service name, whichever port it has */
    tt_descriptor marker; /* TT_MARKER_CLIENTS */
} tt_sessions;

void tt_sessions_start(tt_sessions *sessions, const tt_bootstrap_handle *handle, bool tls);

/* Ends all sessions, and tells their clients to join again. */
void tt_sessions_clear(tt_sessions *sessions);

#endif
