/* Turns a bootstrap handle, a rank and a size into a team. On one machine, either all ranks succeed
 * or none does. On several, a rank that fails at the last moment counts as lost to the others. */
#ifndef TT_BOOTSTRAP_BOOTSTRAP_H
#define TT_BOOTSTRAP_BOOTSTRAP_H

#include "bootstrap/launch/handle_thread.h"
#include "control/team.h"

/* Unless the communicator has a timeout. */
#define TT_INIT_TIMEOUT (600 * TT_SECOND)

typedef struct {
    tt_bootstrap_handle handle;
    const tt_handle_thread *source; /* of the handle, or NULL */
    tt_job *job;                    /* gets that of the source's handle */
    int rank;
    int size;
    int world_rank;
    /* Fills in the sections of the layers above, for so many ranks on this machine. */
    void (*size_sections)(int local_size, tt_segment_layout *layout);
    const tt_settings *settings;
    const tt_attributes *attributes;
    int64_t timeout;             /* in place of the attributes', or 0 */
    const unsigned char *device; /* a UUID, or NULL */
    /* Optional; called only if there may be other machines. */
    void (*describe_nics)(bool loopback_only, struct tt_peer_info *info);
    bool reports_losses; /* `should_abort` tells a late rank about lost ones */

    /* For a split or a shrink; else NULL. */
    const tt_team *parent;
    const int *parent_ranks;

    /* Polled during waits; true, with `fault` filled in, ends the bootstrap. */
    bool (*should_abort)(void *context, bool others_may_have_finished, tt_fault *fault);
    /* For a shrink; else NULL. TT_PEER_JOINED waits for the rank. Any other state goes on without
     * it, and the new communicator counts it as lost. */
    tt_peer_state (*state_in_parent)(void *context, int rank);
    void *context;
} tt_bootstrap_params;

/* After a failure, either `team->own` is NULL and `fault` says why, or the team exists, has a
 * sticky error, and must be left. */
tutti_status tt_bootstrap_join(const tt_bootstrap_params *params, tt_team *team, tt_fault *fault);

/* Marks this rank as having left, and releases the mesh and the segment. */
void tt_bootstrap_leave(tt_team *team);

#endif
