/* What the mesh's files share. The control loop's lock guards all that is not atomic. */
#ifndef TT_CONTROL_MESH_STATE_H
#define TT_CONTROL_MESH_STATE_H

#include "control/mesh/mesh.h"
#include "control/mesh/message.h"

/* What a connection is for: its greeting's `session`, and its `role`. */
typedef enum {
    TT_FOR_EVENTS,  /* to a neighbour; messages go only from the caller */
    TT_FOR_ADDRESS, /* the callee answers once it has one */
    TT_FOR_HISTORY  /* the callee answers at once */
} tt_purpose;

#define TT_MAX_NEIGHBOURS 24

/* A rank that is silent for this long starts a status exchange, and is routed around. */
#define TT_OVERDUE (300 * TT_MILLISECOND)

typedef struct {
    tt_conn *out;      /* for events, to it ... */
    tt_conn *in;       /* ... and from it */
    bool is_neighbour; /* never cleared: it sends heartbeats, and is sent all events */
    bool listens;      /* its endpoint is known to have been open */
    bool refused;      /* the last dial */
    bool reached;      /* `out` has been connected */
    bool queried;      /* a connection is fetching its address */
    uint8_t level;     /* see tt_neighbours_advance_level */
    uint32_t answers;  /* counts its answers to TT_FOR_HISTORY */
    uint64_t serial;   /* of its last status */
    uint64_t exchange; /* the last that it has answered */
    int64_t unheard_for;
    int64_t redial_in;

    /* What this rank has flooded about it. The segment may be ahead. */
    uint8_t state; /* tt_peer_state */
    uint8_t marks; /* tt_mark */
    bool uses_gpu;
    uint64_t vote;

    _Atomic bool wants_address; /* relaxed: tt_mesh_wake follows */
    _Atomic int64_t silence;    /* relaxed: no other data depends on it */
} tt_mesh_peer;

struct tt_mesh {
    tt_endpoint endpoint;
    int64_t deferred;       /* the elapsed time of skipped ticks */
    bool is_quiet;          /* at its last tick, all neighbours were live and nothing was due */
    _Atomic unsigned tasks; /* tt_mesh_task; relaxed, since tt_mesh_wake follows */

    const tt_team *team;
    tt_mesh_peer *peers; /* by rank, this one included */
    bool all_listen;
    bool departed;
    bool sent_fault;
    int queries;

    int neighbours[TT_MAX_NEIGHBOURS]; /* those that it starts with */
    int neighbour_count;
    int last_level;

    int64_t heartbeat_interval;
    int64_t since_status;
    uint64_t fingerprint; /* of what this rank's last status said */
    int repeats;          /* of that status, that are still due */

    int64_t exchange_interval;
    int64_t since_exchange;
    uint64_t exchange; /* the last that anybody has begun */
    uint64_t sent_collectives;
    uint64_t sent_transfers;
};

/* What other threads ask the control thread to do. */
typedef enum {
    TT_TASK_EXCHANGE = 1,
    TT_TASK_URGENT_EXCHANGE = 2,
    TT_TASK_ADDRESSES = 4,
    TT_TASK_STATUS = 8
} tt_mesh_task;

static inline tt_mesh_peer *tt_mesh_own(const tt_mesh *mesh)
{
    return &mesh->peers[mesh->team->rank];
}

static inline bool tt_conn_carries_events(const tt_conn *conn)
{
    return conn->dialled && conn->role == TT_FOR_EVENTS;
}

/* mesh.c */
void tt_mesh_schedule(tt_mesh *mesh, tt_mesh_task task);
/* NULL if it cannot begin; this rank has then failed. `timeout` is as in tt_conn_dial. */
tt_conn *tt_mesh_dial(tt_mesh *mesh, int rank, tt_purpose purpose, int64_t timeout);

/* neighbours.c */
void tt_neighbours_start(tt_mesh *mesh);
void tt_neighbours_connected(tt_mesh *mesh, tt_conn *conn);
void tt_neighbours_ended(tt_mesh *mesh, tt_conn *conn, tt_dial_outcome outcome);
void tt_neighbours_tick(tt_mesh *mesh, int64_t elapsed);
void tt_neighbours_advance_level(tt_mesh *mesh);
/* Whether its process is thought to run, and to be in reach. */
bool tt_neighbours_may_answer(const tt_mesh *mesh, int rank);

/* events.c */
/* To every neighbour but `except`, which may be -1. What is not urgent may wait for a tick. */
void tt_events_flood(tt_mesh *mesh, const tt_mesh_message *message, int except, bool urgent);
void tt_events_send_fault(tt_mesh *mesh);
void tt_events_catch_up(tt_mesh *mesh, tt_conn *conn);
/* Each records an event, and floods it if it is new. `from` is -1 for this rank's own. */
void tt_events_on_departure(tt_mesh *mesh, const tt_mesh_message *message, int from);
void tt_events_on_marks(tt_mesh *mesh, int rank, unsigned marks, int from);
void tt_events_on_first_on_gpu(tt_mesh *mesh, const tt_mesh_message *message, int from);
void tt_events_on_vote(tt_mesh *mesh, const tt_mesh_message *message, int from);

/* status.c */
void tt_status_of_self(tt_mesh *mesh, bool whole_history, tt_mesh_message *message);
void tt_status_on_message(tt_mesh *mesh, const tt_mesh_message *message, int from);
void tt_status_tick(tt_mesh *mesh, unsigned tasks, int64_t elapsed);
/* Records the last call that a remote rank will ever start. */
void tt_mirror_first_on_gpu(const tt_team *team, int rank, uint64_t number);
void tt_mirror_last_call(const tt_team *team, int rank, const tt_signature *last);

/* query.c */
void tt_query_answer(tt_mesh *mesh, tt_conn *conn);
void tt_query_on_address(tt_mesh *mesh, const tt_conn *conn, const tt_mesh_message *message);
void tt_query_ended(tt_mesh *mesh, const tt_conn *conn);
void tt_query_request_addresses(tt_mesh *mesh);
void tt_query_send_address(const tt_mesh *mesh, tt_conn *conn);

#endif
