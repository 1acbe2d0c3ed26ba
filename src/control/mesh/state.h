/* What the mesh's files share. The switchboard's lock guards all that is not atomic. */
#ifndef TT_CONTROL_MESH_STATE_H
#define TT_CONTROL_MESH_STATE_H

#include "control/conn.h"
#include "control/mesh/mesh.h"
#include "shm/ipc.h"

/* What a wire is for, in its greeting's `session` and in its `stage`. */
typedef enum {
    /* Notes go only from the caller, so nothing lies unread in its socket, and its kernel ends the
     * stream in good order when it dies. A firewall can reset a stream, but cannot do that. */
    TT_FOR_NEWS,
    TT_FOR_CARD,   /* the callee answers once it has one */
    TT_FOR_HISTORY /* the callee answers at once */
} tt_purpose;

#define TT_MAX_NEIGHBOURS 24

/* News that is this much overdue is worth a survey, and a way round the rank. */
#define TT_OVERDUE (300 * TT_MILLISECOND)

typedef struct {
    tt_wire *out;
    bool is_neighbour; /* for good: it sends pulses, and gets all news */
    bool listens;      /* its service has been open */
    bool refused;      /* the last dial */
    bool reached;
    bool queried;      /* a wire is fetching its card */
    uint8_t level;     /* see tt_mesh_await_links */
    uint8_t state;     /* tt_peer_state, as the mesh has told it: the seat may be ahead */
    uint8_t marks;     /* tt_mark */
    int32_t last_view; /* the size of the last view that this rank voted for with it; or 0 */
    uint32_t answers;  /* counts its answers to TT_FOR_HISTORY */
    uint64_t pulse;
    uint64_t survey; /* the last that it has answered */
    int64_t unheard;
    int64_t pause; /* before the next dial */
    tt_vote vote;

    _Atomic int64_t silence; /* relaxed: a lone number */
    _Atomic bool wants_card; /* relaxed: a kick follows */
    /* Each is set once. Release and acquire, for the bytes. */
    _Atomic(unsigned char *) card;
    _Atomic(unsigned char *) device;
} tt_peer;

struct tt_mesh {
    tt_party party;
    const tt_team *team;
    tt_peer *peers; /* by rank; this rank's own entry holds what it has told */
    bool all_listen;
    bool departed;
    bool told_fault;

    int neighbours[TT_MAX_NEIGHBOURS]; /* those that it starts with */
    int neighbour_count;
    int last_level;

    int64_t pace;
    int64_t pulse_interval;
    int64_t since_pulse;
    int64_t since_survey;
    uint64_t survey; /* the last that anybody has begun */
    uint64_t surveyed_collectives;
    uint64_t surveyed_transfers;

    /* Relaxed: a kick follows. */
    _Atomic unsigned wanted; /* tt_wish */
    int queries;
};

typedef enum {
    TT_WISH_SURVEY = 1,
    TT_WISH_URGENT_SURVEY = 2,
    TT_WISH_CARDS = 4,
    TT_WISH_PULSE = 8
} tt_wish;

static inline tt_peer *tt_mesh_own(const tt_mesh *mesh)
{
    return &mesh->peers[mesh->team->rank];
}

/* Known to have gone; one that has only vanished may still run. */
static inline bool tt_peer_has_ended(const tt_peer *peer)
{
    return peer->state >= TT_PEER_LEFT && peer->state != TT_PEER_UNREACHABLE;
}

static inline bool tt_wire_carries_news(const tt_wire *wire)
{
    return wire->dialled && wire->stage == TT_FOR_NEWS;
}

/* overlay.c */
void tt_mesh_wish(tt_mesh *mesh, tt_wish wish);
/* NULL if it cannot begin; this rank has then failed. `timeout` is as in tt_wire_dial. */
tt_wire *tt_mesh_dial(tt_mesh *mesh, int rank, tt_purpose purpose, int64_t timeout);

/* neighbours.c */
void tt_neighbours_start(tt_mesh *mesh);
void tt_neighbours_connected(tt_mesh *mesh, tt_wire *wire);
void tt_neighbours_ended(tt_mesh *mesh, tt_wire *wire, tt_dial_outcome verdict);
void tt_neighbours_tend(tt_mesh *mesh, int64_t elapsed);
void tt_neighbours_climb(tt_mesh *mesh);
bool tt_mesh_is_silent(const tt_mesh *mesh, int rank);

/* news.c */
/* To every neighbour but `except`, which may be -1. What is not urgent may wait for a tick. */
void tt_news_flood(tt_mesh *mesh, const tt_note *note, int except, bool urgent);
void tt_news_tell_fault(tt_mesh *mesh);
void tt_news_catch_up(tt_mesh *mesh, tt_wire *wire);
/* Each takes a note in, and passes it on if it is new. `from` is -1 for this rank's own. */
void tt_news_fate(tt_mesh *mesh, const tt_note *note, int from);
void tt_news_marks(tt_mesh *mesh, int rank, unsigned marks, int from);
void tt_news_vote(tt_mesh *mesh, int rank, const tt_vote *vote, int from);
void tt_news_report_loss(tt_mesh *mesh, int rank, tt_peer_state state);

/* survey.c */
void tt_digest_own(tt_mesh *mesh, bool whole_history, tt_note *note);
void tt_digest_hear(tt_mesh *mesh, const tt_note *note, int from);
void tt_survey_tend(tt_mesh *mesh, unsigned wishes, int64_t elapsed);
/* Notes in a remote rank's seat the last call that it will ever start. */
void tt_mirror_last_call(const tt_team *team, int rank, const tt_signature *last);

/* query.c */
void tt_query_answer(tt_mesh *mesh, tt_wire *wire);
void tt_query_hear(tt_mesh *mesh, const tt_wire *wire, const tt_note *note);
void tt_query_ended(tt_mesh *mesh, const tt_wire *wire);
void tt_query_tend(tt_mesh *mesh);
void tt_query_send_card(const tt_mesh *mesh, tt_wire *wire);

#endif
