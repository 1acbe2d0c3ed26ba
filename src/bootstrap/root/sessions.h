/* A root's register of the meetings that it is arranging. The switchboard's lock is held. */
#ifndef TT_BOOTSTRAP_ROOT_SESSIONS_H
#define TT_BOOTSTRAP_ROOT_SESSIONS_H

#include "bootstrap/handle.h"
#include "bootstrap/root/message.h"
#include "shm/unix_socket.h"

typedef struct {
    tt_endpoint endpoint;
    struct tt_session *list;
    tt_bootstrap_id id;   /* its handle's, for callers who could not name one */
    uint64_t name;        /* the root's, whichever port it has */
    tt_descriptor marker; /* TT_MARKER_CLIENTS */
} tt_sessions;

void tt_sessions_start(tt_sessions *sessions, const tt_bootstrap_handle *handle, bool tls);

/* Tells all who are waiting to check in again. */
void tt_sessions_clear(tt_sessions *sessions);

#endif
