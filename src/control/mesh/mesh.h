/* The control channel between machines. Each rank keeps wires to O(log n) neighbours, and news
 * floods through them, so no rank is needed for the others to hear it. What comes is copied into
 * the sender's seat here, where the monitor reads it like any other.
 *
 * Any thread may call these. docs/architecture.md has the protocol. */
#ifndef TT_CONTROL_MESH_MESH_H
#define TT_CONTROL_MESH_MESH_H

#include "bootstrap/handle.h"
#include "control/peer_info.h"

typedef struct tt_mesh tt_mesh;

/* Callers wait until tt_mesh_start. `name` is as in tt_service_options. */
tutti_status tt_mesh_open(const tt_credentials *credentials, uint64_t name, tt_mesh **mesh,
                          tt_contact *contact);

/* The team has its members, and stays where it is. `all_listen` is false if some of them may have
 * yet to open their meshes. */
tutti_status tt_mesh_start(tt_mesh *mesh, const tt_team *team, bool all_listen);

/* Tells the others that this rank has left or exited, after all else that it had to say. Once. */
void tt_mesh_depart(tt_mesh *mesh, tt_peer_state state);

/* Takes NULL. */
void tt_mesh_close(tt_mesh *mesh);

/* ---- Start-up ---- */

/* Waits a moment. True once every rank has reached its neighbours, but for those that are lost. */
bool tt_mesh_await_links(tt_mesh *mesh);

/* A neighbour that this rank has yet to reach, from rank `from` on; or -1. */
int tt_mesh_next_unreached(tt_mesh *mesh, int from);

/* Whether a neighbour has vanished without saying that it had reached its own. */
bool tt_mesh_has_dropout(tt_mesh *mesh);

/* Appends the addresses that were tried for an unreached neighbour. */
void tt_mesh_describe_tries(tt_mesh *mesh, int rank, tt_text *text);

/* Tells everybody that the rank will never come. `state` is TT_PEER_DEAD or TT_PEER_UNREACHABLE. */
void tt_mesh_report_loss(tt_mesh *mesh, int rank, tt_peer_state state);

/* ---- Health ---- */

/* The team has a fault to pass on. It takes no lock that a callback holds. */
void tt_mesh_kick(tt_mesh *mesh);

/* Has all mirrors brought up to date soon. Unless it is urgent, that happens at the job's pace. */
void tt_mesh_request_status(tt_mesh *mesh, bool urgent);

/* Sends the neighbours a digest of this rank's seat now. */
void tt_mesh_send_status(tt_mesh *mesh);

/* The time between two surveys. It grows with the job, so that they stay cheap. */
int64_t tt_mesh_status_interval(const tt_mesh *mesh);

/* For how long news of a rank has been overdue. */
int64_t tt_mesh_silence(const tt_mesh *mesh, int rank);

/* ---- As their namesakes in roster.h. ---- */

void tt_mesh_publish_address(tt_mesh *mesh, const void *card, size_t bytes);
const void *tt_mesh_address(tt_mesh *mesh, int rank);
const unsigned char *tt_mesh_device(const tt_mesh *mesh, int rank);
void tt_mesh_refresh(tt_mesh *mesh, int rank);

/* ---- Choosing the survivors of a shrink: see election.c ---- */

/* With this rank itself, it withdraws. */
void tt_election_exclude(tt_mesh *mesh, int rank);

typedef enum {
    TT_ELECTION_OPEN,     /* `ranks` are those that it waits for */
    TT_ELECTION_DECIDED,  /* `ranks` are the survivors */
    TT_ELECTION_HUNG,     /* there is no majority; `ranks` could form another job */
    TT_ELECTION_EXCLUDED, /* somebody named this rank */
    TT_ELECTION_MISSED    /* the others found it silent */
} tt_election_state;

/* Offers this rank, whose seat says what it has `finished`, and votes if it can. This rank is woken
 * when there is news. `outcome->members` gets the ranks that are described above. */
tt_election_state tt_election_advance(tt_mesh *mesh, tt_survivors *outcome);

#endif
