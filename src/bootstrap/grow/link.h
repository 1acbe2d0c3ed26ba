/* The connection between a newcomer and the rank that admits it: a Unix socket, or between machines
 * a TCP socket that has proved the secret. It carries these three messages, in this order. */
#ifndef TT_BOOTSTRAP_GROW_LINK_H
#define TT_BOOTSTRAP_GROW_LINK_H

#include "base/descriptor.h"
#include "bootstrap/handle.h"
#include "net/socket.h"

/* From the rank, once the job has asked for newcomers. */
typedef struct {
    uint64_t version; /* first, in every version */
    uint64_t proof;
    int32_t rank;
    int32_t size;
    tt_settings settings;
} tt_admission_query;

/* From the newcomer, to the first rank that asks. */
typedef struct {
    uint64_t proof;
    uint64_t names_machine; /* it has TUTTI_MACHINE */
} tt_admission_reply;

/* From the rank. */
typedef struct {
    tutti_id id; /* of the grown communicator, as from tt_id_create_for_job */
    uint64_t parent_calls;
    int32_t rank;
    int32_t size;
    int32_t parent_size;
    int32_t parent_world_size; /* the newcomers' world ranks follow on from it */
    int32_t spans_machines;
    int32_t needs_key; /* the job's; a newcomer of its own machines may have an id without */
} tt_admission_grant;

/* How long a newcomer that has a grant may hold up the job. */
static inline int64_t tt_admission_timeout(const tt_settings *settings)
{
    return settings->peer_timeout ? settings->peer_timeout : 60 * TT_SECOND;
}

/* Ends that share a machine run no handshake, so each sends one of these. */
#define TT_PROOF_OF_RANK "rank"
#define TT_PROOF_OF_NEWCOMER "newcomer"
uint64_t tt_link_proof(const tt_job *job, const char *whose);

/* Must not move while it is open. */
typedef struct {
    tt_descriptor local;
    tt_socket *remote;
    size_t received; /* of the message that is arriving */
} tt_link;

#define TT_LINK_CLOSED ((tt_link){TT_DESCRIPTOR_CLOSED})

/* For poll; -1 if it is closed. */
int tt_link_descriptor(const tt_link *link);

bool tt_link_send(tt_link *link, const void *message, size_t bytes);

typedef enum { TT_LINK_PENDING, TT_LINK_RECEIVED, TT_LINK_ENDED } tt_link_state;

/* Does not wait. While a message is pending, pass the same buffer again. */
tt_link_state tt_link_receive(tt_link *link, void *message, size_t bytes);

/* While no message is due. */
bool tt_link_has_ended(tt_link *link);

/* `to` is closed. */
void tt_link_move(tt_link *from, tt_link *to);

void tt_link_close(tt_link *link);

#endif
