/* The control plane between machines. Each rank is connected to O(log n) neighbours, and events
 * flood through them, so no rank is needed for the others to hear of one. What arrives is copied
 * into the segment (control/state.h), where it is read like a local rank's.
 *
 * Any thread may call these. */
#ifndef TT_CONTROL_MESH_MESH_H
#define TT_CONTROL_MESH_MESH_H

#include "control/conn.h"
#include "control/peer_info.h"

typedef struct tt_mesh tt_mesh;

/* Callers are held until tt_mesh_start. `name` is as in tt_service_options. */
tutti_status tt_mesh_open(const tt_credentials *credentials, uint64_t name, tt_mesh **mesh,
                          tt_contact *contact);

/* The team has its peers, and does not move. `all_listen` is false if some of them may have yet to
 * open their meshes. */
tutti_status tt_mesh_start(tt_mesh *mesh, const tt_team *team, bool all_listen);

/* Tells the others that this rank has left or exited. It sends nothing after that. */
void tt_mesh_depart(tt_mesh *mesh, tt_peer_state state);

/* Takes NULL. */
void tt_mesh_close(tt_mesh *mesh);

/* ---- Start-up ---- */

/* Waits a moment. True once every rank has reached its neighbours, but for those that are lost. */
bool tt_mesh_await_links(tt_mesh *mesh);

/* A neighbour that this rank has yet to reach, from rank `from` on; or -1. */
int tt_mesh_next_unreached(tt_mesh *mesh, int from);

/* Whether a neighbour has become unreachable without saying that it had reached its own. */
bool tt_mesh_has_dropout(tt_mesh *mesh);

/* Appends the addresses that were tried for an unreached neighbour. */
void tt_mesh_describe_tries(tt_mesh *mesh, int rank, tt_text *text);

/* ---- Health ---- */

/* Tells everybody, unless that is known. `state` is TT_PEER_DEAD or TT_PEER_UNREACHABLE. */
void tt_mesh_report_loss(tt_mesh *mesh, int rank, tt_peer_state state);

/* Has the team's fault passed on. It does not take the control loop's lock. */
void tt_mesh_wake(tt_mesh *mesh);

/* Asks for every rank's status. Unless it is urgent, that waits for tt_mesh_status_interval. */
void tt_mesh_request_status(tt_mesh *mesh, bool urgent);

/* Sends this rank's status to its neighbours now. */
void tt_mesh_send_status(tt_mesh *mesh);

/* The least time between two status exchanges. It grows with the job, so that they stay cheap. */
int64_t tt_mesh_status_interval(const tt_mesh *mesh);

/* For how long a rank's heartbeat or status has been overdue. */
int64_t tt_mesh_silence(const tt_mesh *mesh, int rank);

/* Passes on this rank's vote, and all marks that its machine knows of (control/votes.h). */
void tt_mesh_send_votes(tt_mesh *mesh);

#endif
