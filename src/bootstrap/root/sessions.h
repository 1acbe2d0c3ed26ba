/* A desk's register of the meetings that it is arranging. The switchboard's lock is held. */
#ifndef TT_BOOTSTRAP_ROOT_SESSIONS_H
#define TT_BOOTSTRAP_ROOT_SESSIONS_H

#include "bootstrap/handle.h"
#include "bootstrap/root/message.h"
#include "shm/unix_socket.h"

typedef struct {
    tt_endpoint endpoint;
    struct tt_session *sessions;
    tt_bootstrap_id venue; /* its ticket's, for callers who could not name one */
    uint64_t name;         /* the desk's, whichever port it has */
    tt_descriptor beacon;  /* TT_BEACON_CALLERS */
} tt_register;

void tt_register_start(tt_register *book, const tt_bootstrap_handle *ticket, bool tls);

/* Tells all who are waiting to check in again. */
void tt_register_clear(tt_register *book);

#endif
