/* Turns a venue, a rank and a size into a full team. On one machine, either all ranks succeed,
 * or none does. On several, a rank that fails at the last moment is lost to the others. */
#ifndef TT_BOOTSTRAP_BOOTSTRAP_H
#define TT_BOOTSTRAP_BOOTSTRAP_H

#include "bootstrap/handle.h"
#include "control/team.h"

typedef struct {
    tt_bootstrap_handle ticket;
    const tt_handle_source *source; /* of the ticket, or NULL */
    int rank;
    int size;
    int world_rank;
    size_t link_bytes;
    const tt_settings *settings;
    const unsigned char *device; /* a UUID, or NULL */
    bool (*sees_rdma)(void);     /* optional; asked only if there may be other machines */
    bool losses_show_elsewhere;  /* `hopeless` tells a latecomer of them */

    /* For a split or a shrink of a communicator on several machines; else NULL. */
    const tt_team *parent;
    const int *parent_ranks;

    /* Asked now and then; true, with the report filled in, to give up. */
    bool (*hopeless)(void *context, bool others_may_have_met, tt_fault *fault);
    /* Optional. TT_PEER_DEAD or TT_PEER_UNREACHABLE lets the meeting go on without that rank, which
     * the new communicator then counts as lost; TT_PEER_JOINED waits for it. */
    tt_peer_state (*fate_elsewhere)(void *context, int rank);
    void *context;
} tt_bootstrap_params;

/* On failure, `fault` says why, and `team->own` is NULL; or it is not, and the team says why.
 */
tutti_status tt_bootstrap_join(const tt_bootstrap_params *invitation, tt_team *team,
                               tt_fault *fault);

/* Tells the others that this rank has left, or that its process is exiting. */
void tt_team_depart(const tt_team *team, tt_peer_state state);

/* Gives up the seat and the segment. */
void tt_team_leave(tt_team *team);

#endif
