/* The control channel between machines. Each rank keeps conns to O(log n) neighbours, and news
 * floods through them, so no rank is needed for the others to hear it. What comes is copied into
 * the sender's state here, where the monitor reads it like any other.
 *
 * Any thread may call these. docs/architecture.md has the protocol. */
#ifndef TT_CONTROL_MESH_MESH_H
#define TT_CONTROL_MESH_MESH_H

#include "control/conn.h"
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

/* Has all mirrors brought up to date soon. Unless it is urgent, that happens at the job's
 * exchange_interval. */
void tt_mesh_request_status(tt_mesh *mesh, bool urgent);

/* Sends the neighbours a digest of this rank's state now. */
void tt_mesh_send_status(tt_mesh *mesh);

/* The time between two surveys. It grows with the job, so that they stay cheap. */
int64_t tt_mesh_status_interval(const tt_mesh *mesh);

/* For how long news of a rank has been overdue. */
int64_t tt_mesh_silence(const tt_mesh *mesh, int rank);

/* ---- As their namesakes in roster.h. ---- */

void tt_mesh_publish_address(tt_mesh *mesh, const void *address, size_t bytes);
const void *tt_mesh_address(tt_mesh *mesh, int rank);
const unsigned char *tt_mesh_device(const tt_mesh *mesh, int rank);
void tt_mesh_refresh(tt_mesh *mesh, int rank);

/* Passes on this rank's vote, and all marks that its machine knows of (control/votes.h). */
void tt_mesh_send_votes(tt_mesh *mesh);

#endif
