/* Turns a id, a rank and a size into a full team. On one machine, either all ranks succeed,
 * or none does. On several, a rank that fails at the last moment is lost to the others. */
#ifndef TT_BOOTSTRAP_BOOTSTRAP_H
#define TT_BOOTSTRAP_BOOTSTRAP_H

#include "bootstrap/handle.h"
#include "control/team.h"

typedef struct {
    tt_bootstrap_handle handle;
    const tt_handle_source *source; /* of the handle, or NULL */
    int rank;
    int size;
    int world_rank;
    /* Fills in the sections of the layers above, for so many ranks on this machine. */
    void (*size_sections)(int local_size, tt_segment_layout *layout);
    const tt_settings *settings;
    const unsigned char *device; /* a UUID, or NULL */
    bool (*sees_rdma)(void);     /* optional; asked only if there may be other machines */
    bool reports_losses;         /* `should_abort` tells a latecomer of them */

    /* For a split or a shrink ; else NULL. */
    const tt_team *parent;
    const int *parent_ranks;

    /* Asked now and then; true, with the report filled in, to give up. */
    bool (*should_abort)(void *context, bool others_may_have_finished, tt_fault *fault);
    /* Optional. TT_PEER_DEAD or TT_PEER_UNREACHABLE lets the meeting go on without that rank, which
     * the new communicator then counts as lost; TT_PEER_JOINED waits for it. */
    tt_peer_state (*state_in_parent)(void *context, int rank);
    void *context;
} tt_bootstrap_params;

/* On failure, `fault` says why, and `team->own` is NULL; or it is not, and the team says why.
 */
tutti_status tt_bootstrap_join(const tt_bootstrap_params *params, tt_team *team, tt_fault *fault);

/* Gives up the seat and the segment. */
void tt_bootstrap_leave(tt_team *team);

#endif
