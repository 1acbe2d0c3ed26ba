/* The bootstrap between machines. A first communicator's ranks get each other's addresses from the
 * bootstrap root; a split or a shrink inherits them from its parent. */
#include <stdio.h>
#include <stdlib.h>

#include "bootstrap/root/marker.h"
#include "bootstrap/state.h"
#include "net/dial_target.h"
#include "net/interface.h"
#include "net/key.h"

/* The root is dialled only after no rank has arrived here for this long: all may yet be local. */
#define QUIET_PERIOD (100 * TT_MILLISECOND)
#define RETRY_PERIOD TT_SECOND
/* A fault may come from a rank that has finished its init. This rank is then about to, as well. */
#define FAULT_GRACE (500 * TT_MILLISECOND)

static bool shares_no_memory(const tt_bootstrap *self)
{
    return self->params->settings->transport >= TT_TRANSPORT_TCP &&
           self->mode != TT_BOOTSTRAP_PRELIMINARY;
}

static bool uses_root(const tt_bootstrap *self)
{
    return !self->params->parent && self->handle.root.port != 0;
}

static bool is_deferring(const tt_bootstrap *self)
{
    return self->mode == TT_BOOTSTRAP_DEFERRED || self->mode == TT_BOOTSTRAP_PRELIMINARY;
}

static tt_secret communicator_secret(const tt_bootstrap_handle *handle)
{
    return tt_secret_derive(&handle->secret, "communicator", &handle->id, sizeof handle->id);
}

static tutti_status open_mesh(tt_bootstrap *self, uint64_t name, tt_contact *contact)
{
    tt_credentials credentials = tt_handle_credentials(&self->handle, self->params->settings->tls);
    credentials.secret = communicator_secret(&self->handle);
    return tt_mesh_open(&credentials, name, &self->mesh, contact);
}

/* A process's services share a port, so each peer has the address that it has in the parent. */
static tutti_status inherit_peers(tt_bootstrap *self)
{
    const tt_bootstrap_params *params = self->params;
    self->handle.secret = params->parent->secret;
    self->handle.loopback_only = params->parent->loopback_only;
    self->peers = malloc((size_t)params->size * sizeof *self->peers);
    if (!self->peers)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    uint64_t salt = tt_mix(self->handle.id.high) + self->handle.id.low;
    for (int rank = 0; rank < params->size; rank++) {
        self->peers[rank] = params->parent->peers[params->parent_ranks[rank]];
        self->peers[rank].service = tt_mix(self->peers[rank].service + salt) | 1;
    }
    const tt_peer_info *own = &self->peers[params->rank];
    tt_contact contact;
    TT_TRY(open_mesh(self, own->service, &contact));
    if (contact.port != tt_peer_contact(own).port)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "TUTTI_IFACE, or this host's addresses, have changed "
                                              "since the parent communicator was made");
    return TUTTI_OK;
}

void tt_network_prepare(tt_bootstrap *self)
{
    const tt_bootstrap_handle *handle = &self->handle;
    self->root = tt_root_hold(handle);
    /* With TUTTI_SECRET too: on one machine, the process that made the id need not have had it. */
    bool is_bound = handle->secret_source == TT_SECRET_NEEDS_KEY ||
                    (handle->secret_source == TT_SECRET_OF_VARIABLE && handle->from_id);
    if (is_bound && uses_root(self) && tt_machine_salt() == 0 && !handle->spans_machines &&
        self->params->size <= TT_MAX_LOCAL_RANKS &&
        (self->root || handle->opens_root || tt_contact_is_local(&handle->root)))
        self->mode = shares_no_memory(self) ? TT_BOOTSTRAP_PRELIMINARY : TT_BOOTSTRAP_DEFERRED;
}

tutti_status tt_network_begin(tt_bootstrap *self, tt_bootstrap_id *id, int *local_size)
{
    const tt_bootstrap_params *params = self->params;
    const tt_bootstrap_handle *handle = &self->handle;
    self->quorum = 0;
    for (int rank = 0; rank < params->size; rank++)
        self->quorum += tt_bootstrap_may_be_local(params, rank);
    *id = handle->id;
    *local_size = TT_MIN(self->quorum, TT_MAX_LOCAL_RANKS);
    if (params->parent && params->parent->mesh) {
        id->high += params->parent->segment->header->serial;
        return self->quorum < params->size ? tt_bootstrap_record(self, inherit_peers(self))
                                           : TUTTI_OK;
    }

    if (shares_no_memory(self))
        *local_size = 1;
    uint64_t salt = tt_machine_salt();
    id->high += handle->local_salt + salt;
    bool needs_network = shares_no_memory(self) || params->size > TT_MAX_LOCAL_RANKS;
    if (handle->root.port == 0 && needs_network) {
        tt_error_set("the id has no network address, so it serves up to %d ranks in shared memory "
                     "only; make it where a network interface is up, without TUTTI_TRANSPORT=shm",
                     TT_MAX_LOCAL_RANKS);
        return tt_bootstrap_record(self, TUTTI_ERR_UNSUPPORTED);
    }
    self->expects_remote_ranks = needs_network || salt != 0 || handle->spans_machines ||
                                 (handle->root.netns != 0 && handle->root.netns != tt_netns_id());
    self->connect_at = self->expects_remote_ranks ? 0 : QUIET_PERIOD;
    return TUTTI_OK;
}

/* Opens the root if this process is to run it, and then connects to it unless that is deferred. */
static tutti_status connect_to_root(tt_bootstrap *self)
{
    const tt_bootstrap_params *params = self->params;
    if (!self->root)
        TT_TRY(tt_root_provide(&self->handle, params->settings->tls, &self->root));
    if (is_deferring(self))
        return TUTTI_OK;
    if (self->handle.secret_source == TT_SECRET_NEEDS_KEY) {
        TT_TRY(tt_key_bind(&self->handle.secret));
        self->handle.secret_source = TT_SECRET_OF_KEY;
    }
    tt_contact contact;
    TT_TRY(open_mesh(self, 0, &contact));
    tt_root_client_options options = {
        .handle = &self->handle,
        .rank = params->rank,
        .request = {.version = self->team->segment->header->version,
                    .size = (uint64_t)params->size,
                    .settings = *params->settings,
                    .info = tt_peer_info_of_self(self->team, &self->cores, &contact)},
        .header = self->header,
        .is_required = self->expects_remote_ranks};
    if (params->describe_nics)
        params->describe_nics(self->handle.loopback_only, &options.request.info);
    tutti_status status = tt_root_client_start(&options, &self->client);
    if (status != TUTTI_OK) {
        tt_mesh_close(self->mesh);
        self->mesh = NULL;
    }
    return status;
}

static void check_markers(tt_bootstrap *self)
{
    if (!is_deferring(self) || !tt_markers_show_remote_ranks(self->handle.root.service))
        return;
    self->mode =
        self->mode == TT_BOOTSTRAP_PRELIMINARY ? TT_BOOTSTRAP_RESTARTING : TT_BOOTSTRAP_NORMAL;
    self->expects_remote_ranks = true;
    self->connect_at = 0;
}

tutti_status tt_network_progress(tt_bootstrap *self)
{
    if (!uses_root(self))
        return TUTTI_OK;
    check_markers(self);
    if (self->mode == TT_BOOTSTRAP_RESTARTING)
        return TUTTI_OK;
    uint32_t joined = tt_header_joined(self->header);
    if (joined != self->last_joined && !self->expects_remote_ranks)
        self->connect_at = self->deadline.waited + QUIET_PERIOD;
    self->last_joined = joined;
    if (!self->client && self->deadline.waited >= self->connect_at) {
        tutti_status status = connect_to_root(self);
        bool lacks_key = self->handle.secret_source == TT_SECRET_NEEDS_KEY && !is_deferring(self);
        if (self->expects_remote_ranks || lacks_key || status == TUTTI_ERR_ARGUMENT)
            TT_TRY(tt_bootstrap_record(self, status));
        snprintf(self->connect_error, sizeof self->connect_error, "%s",
                 status == TUTTI_OK ? "" : tutti_last_error());
        self->connect_at = self->deadline.waited + RETRY_PERIOD;
    }
    return self->client ? tt_root_client_poll(self->client, &self->peers, self->fault) : TUTTI_OK;
}

void tt_network_send_fault(tt_bootstrap *self, bool may_connect)
{
    check_markers(self);
    if (may_connect && uses_root(self) && !self->client && self->team->own)
        connect_to_root(self);
    if (self->client)
        tt_root_client_fail(self->client, self->fault);
}

tutti_status tt_network_start_mesh(tt_bootstrap *self)
{
    tt_team *team = self->team;
    /* Relaxed: the flag guards no data. */
    atomic_store_explicit(&self->header->is_multi_machine, 1, memory_order_relaxed);
    TT_TRY(tt_bootstrap_record(self, tt_team_set_peers(team, self->peers)));
    self->peers = NULL;
    team->secret = communicator_secret(&self->handle);
    team->loopback_only = self->handle.loopback_only;
    team->mesh = self->mesh;
    tutti_status status = tt_mesh_start(self->mesh, team, !self->params->parent);
    if (status == TUTTI_OK)
        self->mesh = NULL;
    else
        team->mesh = NULL;
    return tt_bootstrap_record(self, status);
}

/* For a shrink: stops waiting for neighbours that the parent has lost. */
static void report_lost_neighbours(const tt_bootstrap_params *params, tt_mesh *mesh)
{
    for (int rank = -1; (rank = tt_mesh_next_unreached(mesh, rank + 1)) >= 0;) {
        tt_peer_state state = params->state_in_parent(params->context, rank);
        if (state != TT_PEER_JOINED)
            tt_mesh_report_loss(mesh, rank, state);
    }
}

/* A peer that connected, but died before its first message, only looks unreachable here. That would
 * count against the majority of the next shrink. */
static void confirm_deaths(const tt_bootstrap_params *params, const tt_team *team)
{
    for (int rank = 0; rank < team->size; rank++)
        if (tt_team_state(team, rank) == TT_PEER_UNREACHABLE &&
            params->state_in_parent(params->context, rank) == TT_PEER_DEAD)
            tt_mesh_report_loss(team->mesh, rank, TT_PEER_DEAD);
}

static tutti_status raise_fault(const tt_bootstrap *self)
{
    tt_team_raise(self->team, self->fault);
    return tt_team_error(self->team);
}

tutti_status tt_network_await_mesh(tt_bootstrap *self)
{
    const tt_bootstrap_params *params = self->params;
    const tt_team *team = self->team;
    bool is_shrink = params->state_in_parent != NULL;
    tt_deadline grace = tt_deadline_start(FAULT_GRACE, 0);
    while (!tt_mesh_await_links(team->mesh)) {
        if (is_shrink)
            report_lost_neighbours(params, team->mesh);
        /* No rank can finish before this one has reached its neighbours. */
        if (tt_bootstrap_check_wait(self, tt_mesh_next_unreached(team->mesh, 0) < 0) != TUTTI_OK)
            return raise_fault(self);
        if (!tt_team_failed(team))
            grace = tt_deadline_start(FAULT_GRACE, 0);
        else if (tt_deadline_update(&grace) >= FAULT_GRACE)
            return is_shrink ? TUTTI_OK : tt_team_error(team);
    }
    if (is_shrink)
        confirm_deaths(params, team);
    /* A rank that aborted before it had any connection could not send its reason, and is not the
     * root cause. `should_abort` may know that. */
    if (tt_mesh_has_dropout(team->mesh) &&
        params->should_abort(params->context, false, self->fault))
        return raise_fault(self);
    return TUTTI_OK;
}

void tt_network_end(tt_bootstrap *self)
{
    tt_root_client_end(self->client);
    tt_mesh_close(self->mesh);
    tt_root_release(self->root);
    tt_root_release(self->private_root);
    free(self->peers);
}
