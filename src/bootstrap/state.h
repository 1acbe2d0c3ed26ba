/* One rank's state during a bootstrap, and the functions that this folder's files share. A function
 * here that returns an error has filled in `fault`. */
#ifndef TT_BOOTSTRAP_STATE_H
#define TT_BOOTSTRAP_STATE_H

#include "base/cores.h"
#include "bootstrap/bootstrap.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/root/client.h"
#include "bootstrap/root/root.h"
#include "control/mesh/mesh.h"

/* A job on one machine must not need the user's key, and connecting to the root does. So ranks on
 * the root's machine connect only once a marker shows that a remote rank has. */
typedef enum {
    TT_BOOTSTRAP_NORMAL,
    TT_BOOTSTRAP_DEFERRED, /* no remote rank is known yet */
    /* The same, for ranks that are told to share no memory: they count themselves in a temporary
     * segment. If all come, they start again under a private id, which needs no key. */
    TT_BOOTSTRAP_PRELIMINARY,
    TT_BOOTSTRAP_RESTARTING /* a preliminary bootstrap has found remote ranks, and is void */
} tt_bootstrap_mode;

typedef struct {
    const tt_bootstrap_params *params;
    tt_team *team;
    tt_fault *fault;
    tt_deadline deadline;
    tt_bootstrap_mode mode;
    const tt_handle_thread *source; /* NULL once the handle has come */
    tt_bootstrap_handle handle;

    /* On this machine: */
    tt_rendezvous rendezvous;
    tt_bootstrap_header *header; /* once it has the segment */
    uint64_t process;
    uint32_t arrival; /* its index in the header's `arrived` */
    int quorum;
    cpu_set_t cores;
    tt_cpu_quota quota;
    bool warned_of_refusal;

    /* Between machines: */
    tt_root *root;         /* if this process runs it */
    tt_root *private_root; /* of the private id, in the rank that made that */
    tt_root_client *client;
    tt_mesh *mesh;
    tt_peer_info *peers; /* once they are known, if they are on several machines */
    bool expects_remote_ranks;
    uint32_t last_joined;
    int64_t connect_at;                     /* to the root; compared with `deadline.waited` */
    char connect_error[TT_ERROR_BYTES / 2]; /* why the client could not be started */
} tt_bootstrap;

/* If `status` is an error, records this thread's last error with `culprit` as the cause. */
static inline tutti_status tt_bootstrap_set_fault(tt_bootstrap *self, tutti_status status,
                                                  int culprit)
{
    if (status != TUTTI_OK)
        *self->fault = tt_fault_from_error(status, culprit);
    return status;
}

/* The same, for this rank's own errors. */
static inline tutti_status tt_bootstrap_record(tt_bootstrap *self, tutti_status status)
{
    return tt_bootstrap_set_fault(self, status, self->params->rank);
}

/* False only for ranks that are known to be on other machines. */
static inline bool tt_bootstrap_may_be_local(const tt_bootstrap_params *params, int rank)
{
    return !params->parent || tt_team_is_local(params->parent, params->parent_ranks[rank]);
}

/* ---- timeout.c ---- */

/* Every wait calls this: an error if `should_abort` says so, or the deadline has passed. */
tutti_status tt_bootstrap_check_wait(tt_bootstrap *self, bool others_may_have_finished);

/* ---- local.c ---- */

/* Gets the segment and waits in it for this machine's ranks, or for `peers`. */
tutti_status tt_local_join(tt_bootstrap *self, tt_bootstrap_id id, const tt_segment_layout *layout);
void tt_local_release_segment(tt_bootstrap *self);
tutti_status tt_local_claim_rank(tt_bootstrap *self);

/* Those that may be on this machine, and have not come. */
tt_rank_set tt_local_absent_ranks(const tt_bootstrap *self);

/* ---- cores.c ---- */

/* Before this rank's claim, which can end a shrink's wait: all ranks must count the same cores. */
void tt_bootstrap_add_cores(tt_bootstrap *self);

/* Once it has arrived. Ranks need not agree on their shares of a quota. */
void tt_bootstrap_add_quota(tt_bootstrap *self);

/* After the wait: fills in the team. */
void tt_bootstrap_divide_cores(tt_bootstrap *self);

/* ---- network.c ---- */

/* Chooses the mode, once the handle is known. */
void tt_network_prepare(tt_bootstrap *self);

/* Gives the id of this machine's segment, and how many ranks can share it. Sets `quorum`. */
tutti_status tt_network_begin(tt_bootstrap *self, tt_bootstrap_id *id, int *local_size);

/* Connects to the root when that is due, and sets `peers` once all ranks have. */
tutti_status tt_network_progress(tt_bootstrap *self);

/* Sends `fault` to the other machines. */
void tt_network_send_fault(tt_bootstrap *self, bool may_connect);

/* Gives the team its peers and its control mesh. */
tutti_status tt_network_start_mesh(tt_bootstrap *self);

/* Waits until the mesh is connected. A failure is raised on the team. */
tutti_status tt_network_await_mesh(tt_bootstrap *self);

void tt_network_end(tt_bootstrap *self);

#endif
