/* The bootstrap on one machine: each rank maps the segment, compares its parameters with those of
 * the segment's creator, and waits at a counter for the other ranks. */
#include <unistd.h>

#include "base/log.h"
#include "bootstrap/errors.h"
#include "bootstrap/state.h"
#include "shm/ipc.h"

/* How long a failed bootstrap's segment is still handed out, so that late ranks get the error. */
#define LINGER (500 * TT_MILLISECOND)
/* Real IPC names are odd numbers. */
#define NO_PROCESS 2

/* ---- The bootstrap section ---- */

/* Adds `change` unless the bootstrap has already succeeded or failed, and returns the count.
 * Release publishes this rank's entry; acquire is as in tt_header_joined. */
static uint32_t update_joined(tt_bootstrap_header *header, uint32_t change)
{
    uint32_t count = tt_header_joined(header);
    while (count < tt_header_quorum(header))
        if (atomic_compare_exchange_weak_explicit(&header->joined, &count, count + change,
                                                  memory_order_acq_rel, memory_order_acquire))
            return count + change;
    return count;
}

static uint32_t count_arrivals(const tt_bootstrap_header *header)
{
    /* Relaxed: each entry is acquired separately. */
    uint32_t count = atomic_load_explicit(&header->arrivals, memory_order_relaxed);
    return TT_MIN(count, TT_MAX_LOCAL_RANKS);
}

/* -1 until the rank has written it. Acquire: pairs with add_arrival, and shows the rank's claim. */
static int rank_arrived(const tt_bootstrap_header *header, uint32_t arrival)
{
    return atomic_load_explicit(&header->arrived[arrival], memory_order_acquire) - 1;
}

static tutti_status add_arrival(tt_bootstrap *self)
{
    tt_bootstrap_header *header = self->header;
    int rank = self->team->rank;
    /* Relaxed: the index need only be unique. */
    self->arrival = atomic_fetch_add_explicit(&header->arrivals, 1, memory_order_relaxed);
    if (self->arrival >= TT_MAX_LOCAL_RANKS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "rank %d is one too many on its machine; the most is %d ranks", rank,
                       TT_MAX_LOCAL_RANKS);
    atomic_store_explicit(&header->arrived[self->arrival], 1 + rank, memory_order_release);
    return TUTTI_OK;
}

tt_rank_set tt_local_absent_ranks(const tt_bootstrap *self)
{
    tt_rank_set present = {{0}};
    for (uint32_t arrival = 0; arrival < count_arrivals(self->header); arrival++)
        if (rank_arrived(self->header, arrival) >= 0)
            tt_rank_set_add(&present, rank_arrived(self->header, arrival));
    tt_rank_set absent = {{0}};
    for (int rank = 0; rank < self->team->size; rank++)
        if (tt_bootstrap_may_be_local(self->params, rank) && !tt_rank_set_has(&present, rank))
            tt_rank_set_add(&absent, rank);
    return absent;
}

/* ---- Entering the segment ---- */

/* Ranks of one machine run no handshake, so they compare this. 0 without TUTTI_SECRET. */
static uint64_t secret_digest(const tt_bootstrap_handle *handle)
{
    return handle->secret_source == TT_SECRET_OF_VARIABLE
               ? tt_secret_digest(&handle->secret, "digest", NULL, 0)
               : 0;
}

static tutti_status create_private_id(tt_bootstrap *self)
{
    tt_bootstrap_handle handle;
    TT_TRY(tt_id_create(self->handle.loopback_only ? TT_SCOPE_LOOPBACK : TT_SCOPE_NETWORK,
                        &self->header->private_id));
    TT_TRY(tt_handle_from_id(&self->header->private_id, &handle));
    self->private_root = tt_root_hold(&handle);
    return TUTTI_OK;
}

/* For the creator, before it hands the segment to any other rank. */
static tutti_status fill_in_header(tt_bootstrap *self)
{
    self->header->settings = *self->params->settings;
    self->header->secret_digest = secret_digest(&self->handle);
    tutti_status status =
        self->mode == TT_BOOTSTRAP_PRELIMINARY ? create_private_id(self) : TUTTI_OK;
    /* Release: pairs with tt_header_quorum. */
    atomic_store_explicit(&self->header->quorum, (uint32_t)self->quorum, memory_order_release);
    return status;
}

void tt_local_release_segment(tt_bootstrap *self)
{
    tt_segment_release(self->rendezvous.segment);
    self->rendezvous.segment = NULL;
    tt_rendezvous_end(&self->rendezvous);
}

static tutti_status get_segment(tt_bootstrap *self, const tt_segment_layout *layout)
{
    const tt_bootstrap_params *params = self->params;
    tt_rendezvous *rendezvous = &self->rendezvous;
    for (;;) {
        tutti_status status = tt_rendezvous_try(rendezvous, params->rank, layout);
        if (rendezvous->segment) {
            *self->team = tt_team_view(rendezvous->segment, params->rank, params->settings);
            self->header = tt_segment_section(rendezvous->segment, TT_SECTION_BOOTSTRAP);
        }
        if (status == TUTTI_OK && rendezvous->is_creator)
            status = fill_in_header(self);
        TT_TRY(tt_bootstrap_record(self, status));
        /* It may belong to an earlier communicator of this id, whose ranks are just finishing. */
        if (rendezvous->segment && !tt_header_is_finished(self->header))
            return TUTTI_OK;
        if (rendezvous->segment)
            tt_local_release_segment(self);
        TT_TRY(tt_bootstrap_check_wait(self, false));
    }
}

/* A rank with another secret fails alone; the others keep waiting for the right one. */
static tutti_status compare_secrets(tt_bootstrap *self)
{
    uint64_t own = secret_digest(&self->handle);
    if (self->header->secret_digest == own)
        return TUTTI_OK;
    /* Relaxed: the flag guards no data. */
    atomic_store_explicit(&self->header->has_refused, 1, memory_order_relaxed);
    int creator = self->rendezvous.segment->header->creator;
    tt_local_release_segment(self);
    return TT_FAIL(TUTTI_ERR_MISMATCH,
                   "this rank's secret is not that of rank %d, which came first; TUTTI_SECRET is "
                   "%s here, and must be the same on all ranks",
                   creator, own ? "set" : "not set");
}

/* Names both ranks, since either may be the wrong one. */
static tutti_status record_mismatch(tt_bootstrap *self, tutti_status status, int rank)
{
    if (tt_bootstrap_set_fault(self, status, rank) != TUTTI_OK)
        tt_rank_set_add(&self->fault->culprits, self->rendezvous.segment->header->creator);
    return status;
}

tutti_status tt_local_claim_rank(tt_bootstrap *self)
{
    const tt_bootstrap_params *params = self->params;
    tt_team *team = self->team;
    if (!tt_team_claim(team, team->rank, self->process, getpid(), params->world_rank,
                       TT_PEER_JOINED))
        return tt_bootstrap_record(self, tt_rank_is_taken(team->rank));
    team->own = &team->states[team->rank];
    if (params->device)
        tt_team_publish_device(team, params->device);
    return TUTTI_OK;
}

static tutti_status enter(tt_bootstrap *self, const tt_segment_layout *layout)
{
    const tt_bootstrap_params *params = self->params;
    int rank = params->rank;
    TT_TRY(get_segment(self, layout));
    TT_TRY(tt_bootstrap_record(self, compare_secrets(self)));
    int creator = self->rendezvous.segment->header->creator;
    if (params->size != self->team->size)
        return record_mismatch(self, tt_sizes_differ(rank, params->size, creator, self->team->size),
                               rank);
    tt_bootstrap_add_cores(self);
    TT_TRY(tt_local_claim_rank(self));
    TT_TRY(tt_bootstrap_record(self, add_arrival(self)));
    tt_bootstrap_add_quota(self);
    return record_mismatch(
        self, tt_settings_compare(params->settings, rank, &self->header->settings, creator), rank);
}

/* ---- Waiting for the other ranks ---- */

typedef enum { WAITING, COMPLETE, FAILED, RESTARTING } wait_state;

static wait_state state_of(const tt_bootstrap *self)
{
    const tt_team *team = self->team;
    if (tt_team_gone(team, team->rank))
        return FAILED;
    if (tt_header_has_quorum(self->header) || (self->client && self->peers))
        return COMPLETE;
    if (tt_header_joined(self->header) & TT_BOOTSTRAP_FAILED)
        return FAILED;
    return self->mode == TT_BOOTSTRAP_RESTARTING ? RESTARTING : WAITING;
}

/* A shrink's bootstrap goes on without ranks that are lost or abort. */
static bool is_shrink(const tt_bootstrap *self)
{
    return self->params->state_in_parent != NULL;
}

/* Fails the bootstrap for all ranks of this machine, unless it has just become complete. */
static void raise_fault(tt_bootstrap *self)
{
    if (is_shrink(self) && self->team->own && self->fault->status == TUTTI_ERR_ABORTED)
        tt_team_mark_gone(self->team, self->team->rank, TT_PEER_LEFT);
    else if (update_joined(self->header, TT_BOOTSTRAP_FAILED) & TT_BOOTSTRAP_FAILED)
        tt_team_raise(self->team, self->fault);
}

/* Each rank probes only the one that arrived after it, which keeps a large job's cost linear. */
static tutti_status check_neighbour(tt_bootstrap *self)
{
    uint32_t count = count_arrivals(self->header);
    for (uint32_t i = 1; i < count; i++) {
        int rank = rank_arrived(self->header, (self->arrival + i) % count);
        if (rank < 0)
            continue;
        uint64_t process = tt_team_process(self->team, rank);
        if (process == self->process || !tt_process_has_ended(process))
            break;
        return tt_bootstrap_set_fault(self, tt_rank_ended_in_init(rank), rank);
    }
    return TUTTI_OK;
}

/* Claims, as dead, the ranks that the parent has lost, and ends the wait once no other is missing.
 * Ranks do not count themselves here, since one could die between its claim and the count. */
static void claim_lost_ranks(tt_bootstrap *self)
{
    const tt_bootstrap_params *params = self->params;
    const tt_team *team = self->team;
    bool is_complete = true;
    for (int rank = 0; rank < params->size; rank++) {
        if (!tt_bootstrap_may_be_local(params, rank) || tt_team_state(team, rank) != TT_PEER_ABSENT)
            continue;
        int old = params->parent_ranks[rank];
        if (params->state_in_parent(params->context, rank) == TT_PEER_JOINED)
            is_complete = false;
        else if (!tt_team_claim(team, rank, NO_PROCESS, tt_team_pid(params->parent, old),
                                tt_team_world_rank(params->parent, old), TT_PEER_DEAD) &&
                 tt_team_state(team, rank) == TT_PEER_ABSENT)
            tt_team_mark_gone(team, rank, TT_PEER_DEAD);
    }
    uint32_t quorum = (uint32_t)self->quorum;
    if (is_complete && update_joined(self->header, quorum) == quorum)
        tt_rendezvous_wake_all(&self->rendezvous);
}

static void warn_of_refusal(tt_bootstrap *self)
{
    /* Relaxed: the flag guards no data. */
    if (self->warned_of_refusal ||
        !atomic_load_explicit(&self->header->has_refused, memory_order_relaxed))
        return;
    tt_log(TT_LOG_WARN, self->params->rank,
           "turned away a process of this machine: its TUTTI_SECRET is another");
    self->warned_of_refusal = true;
}

static tutti_status wait_once(tt_bootstrap *self)
{
    if (is_shrink(self))
        claim_lost_ranks(self);
    TT_TRY(tt_network_progress(self));
    if (state_of(self) != WAITING)
        return TUTTI_OK;
    TT_TRY(tt_bootstrap_check_wait(self, false));
    int refused = -1;
    tutti_status status = tt_segment_check_versions(self->rendezvous.segment, &refused);
    TT_TRY(record_mismatch(self, status, refused));
    if (!is_shrink(self))
        TT_TRY(check_neighbour(self));
    int event = self->client ? tt_root_client_descriptor(self->client) : -1;
    return tt_bootstrap_record(
        self, tt_rendezvous_serve(&self->rendezvous, self->rendezvous.is_creator, event));
}

static void await_ranks(tt_bootstrap *self)
{
    if (!is_shrink(self) && update_joined(self->header, 1) == tt_header_quorum(self->header))
        tt_rendezvous_wake_all(&self->rendezvous);
    while (state_of(self) == WAITING) {
        if (wait_once(self) != TUTTI_OK)
            raise_fault(self);
        warn_of_refusal(self);
    }
}

/* Whether every rank will learn of the fault even if the segment is handed out no more. */
static bool is_fault_known_to_all(const tt_bootstrap *self)
{
    const tt_fault *fault = tt_team_fault(self->team);
    if (!fault)
        return false;
    tt_rank_set absent = tt_local_absent_ranks(self);
    return tt_rank_set_count(&absent) == 0 ||
           (fault->status == TUTTI_ERR_PEER_LOST && self->params->reports_losses);
}

/* Adopts the machine's first fault, so that all its ranks report the same one, and passes it on. */
static void spread_fault(tt_bootstrap *self)
{
    if (self->fault->status == TUTTI_OK)
        tt_bootstrap_set_fault(
            self, TT_FAIL(TUTTI_ERR_PEER_LOST, "a rank gave up during init, and then vanished"),
            -1);
    bool aborted_here = self->fault->status == TUTTI_ERR_ABORTED;
    tt_deadline linger = tt_deadline_start(LINGER, 0);
    for (bool lingers = true; lingers;) {
        lingers =
            !aborted_here && !is_fault_known_to_all(self) && tt_deadline_update(&linger) < LINGER;
        if (tt_team_failed(self->team)) {
            *self->fault = *tt_team_fault(self->team);
            tt_network_send_fault(self, lingers);
        }
        lingers = lingers && tt_rendezvous_serve(&self->rendezvous, true, -1) == TUTTI_OK;
    }
}

tutti_status tt_local_join(tt_bootstrap *self, tt_bootstrap_id id, const tt_segment_layout *layout)
{
    tt_rendezvous_start(&self->rendezvous, id, layout->size);
    if (enter(self, layout) == TUTTI_OK)
        await_ranks(self);
    else if (self->rendezvous.segment)
        raise_fault(self);
    wait_state state = self->team->own ? state_of(self) : FAILED;
    bool succeeded = state == COMPLETE || state == RESTARTING;
    if (!succeeded && self->rendezvous.segment)
        spread_fault(self);
    tt_rendezvous_end(&self->rendezvous);
    return succeeded ? TUTTI_OK : self->fault->status;
}
