/* The part of a meeting that reaches other machines. A first communicator's ranks check in at the
 * root; one that comes from a parent on several machines knows its members already. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "bootstrap/state.h"
#include "net/dial_target.h"
#include "net/interface.h"

/* While ranks keep arriving here, they may all be on this machine, and need no network. */
#define STILLNESS (100 * TT_MILLISECOND)
#define RETRY TT_SECOND
/* A fault may come from a rank that has finished its init. This rank is then about to, as well. */
#define FAULT_GRACE (500 * TT_MILLISECOND)

/* Whether the ranks come from a communicator on several machines, and so know each other. */
static bool has_remote_parent(const tt_bootstrap_params *params)
{
    return params->parent && params->parent->mesh;
}

static const tt_peer_info *member_in_parent(const tt_bootstrap_params *params, int rank)
{
    return &params->parent->peers[params->parent_ranks[rank]];
}

static bool is_solitary(const tt_attendance *self)
{
    return self->params->settings->transport >= TT_TRANSPORT_TCP && !self->is_preliminary;
}

bool tt_span_may_be_here(const tt_attendance *self, int rank)
{
    const tt_bootstrap_params *params = self->params;
    return !params->parent || tt_team_is_local(params->parent, params->parent_ranks[rank]);
}

static uint64_t salt_from_environment(void)
{
    const char *name = getenv("TUTTI_MACHINE");
    if (!name || name[strspn(name, " \t\r\n")] == '\0')
        return 0;
    uint64_t salt;
    memcpy(&salt, tt_secret_from_text(name).bytes, sizeof salt);
    return salt | 1;
}

static tt_secret own_secret(const tt_attendance *self)
{
    const tt_bootstrap_handle *handle = &self->handle;
    return tt_secret_derive(&handle->secret, "communicator", &handle->id, sizeof handle->id);
}

static tutti_status open_overlay(tt_attendance *self, uint64_t name, tt_contact *contact)
{
    tt_credentials credentials = tt_handle_credentials(&self->handle, self->params->settings->tls);
    credentials.secret = own_secret(self);
    return tt_mesh_open(&credentials, name, &self->mesh, contact);
}

/* A process's services share a port, so each member answers where it does in the parent. */
static tutti_status inherit_members(tt_attendance *self)
{
    const tt_bootstrap_params *params = self->params;
    self->handle.secret = params->parent->secret;
    self->handle.loopback_only = params->parent->loopback_only;
    self->members = malloc((size_t)params->size * sizeof *self->members);
    if (!self->members)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    uint64_t salt = tt_mix(self->handle.id.high) + self->handle.id.low;
    for (int rank = 0; rank < params->size; rank++) {
        self->members[rank] = *member_in_parent(params, rank);
        self->members[rank].service = tt_mix(self->members[rank].service + salt) | 1;
    }
    const tt_peer_info *own = &self->members[params->rank];
    tt_contact contact;
    TT_TRY(open_overlay(self, own->service, &contact));
    if (contact.port != tt_peer_contact(own).port)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "TUTTI_IFACE, or this host's addresses, have changed "
                                              "since the parent communicator was made");
    return TUTTI_OK;
}

static bool has_desk(const tt_attendance *self)
{
    return !self->params->parent && self->handle.root.port != 0;
}

/* Ranks with TUTTI_SECRET defer too: on one machine, their id's maker need not have had it. */
void tt_span_prepare(tt_attendance *self)
{
    const tt_bootstrap_handle *handle = &self->handle;
    self->root = tt_root_hold(handle);
    bool is_bound = handle->secret_source == TT_SECRET_NEEDS_KEY ||
                    (handle->secret_source == TT_SECRET_OF_VARIABLE && handle->from_id);
    self->defers_check_in =
        is_bound && has_desk(self) && salt_from_environment() == 0 &&
        self->params->size <= TT_MAX_LOCAL_RANKS &&
        (self->root || handle->opens_root || tt_contact_is_local(&handle->root));
    self->is_preliminary = self->defers_check_in && is_solitary(self);
}

tutti_status tt_span_begin(tt_attendance *self, tt_bootstrap_id *id, tt_segment_layout *layout)
{
    const tt_bootstrap_params *params = self->params;
    const tt_bootstrap_handle *handle = &self->handle;
    int here = 0;
    for (int rank = 0; rank < params->size; rank++)
        here += tt_span_may_be_here(self, rank);
    *id = handle->id;
    self->quorum = here;
    bool is_alone = is_solitary(self) && !has_remote_parent(params);
    int local_size = is_alone ? 1 : TT_MIN(here, TT_MAX_LOCAL_RANKS);
    *layout = tt_bootstrap_layout(params, local_size);
    if (has_remote_parent(params)) {
        id->high += params->parent->segment->header->serial;
        return here < params->size ? inherit_members(self) : TUTTI_OK;
    }

    uint64_t salt = salt_from_environment();
    id->high += handle->local_salt + salt;
    if (handle->root.port == 0 && (is_solitary(self) || params->size > TT_MAX_LOCAL_RANKS))
        return TT_FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "the id has no network address, so it serves up to %d ranks in shared memory "
            "only; make it where a network interface is up, without TUTTI_TRANSPORT=shm",
            TT_MAX_LOCAL_RANKS);
    self->expects_others = is_solitary(self) || salt != 0 || params->size > TT_MAX_LOCAL_RANKS ||
                           (handle->root.netns != 0 && handle->root.netns != tt_netns_id());
    self->check_in_at = self->expects_others ? 0 : STILLNESS;
    return TUTTI_OK;
}

static tutti_status check_in(tt_attendance *self)
{
    const tt_bootstrap_params *params = self->params;
    if (!self->root)
        TT_TRY(tt_root_provide(&self->handle, params->settings->tls, &self->root));
    if (self->defers_check_in)
        return TUTTI_OK;
    TT_TRY(tt_secrets_bind_key(&self->handle));
    tt_contact contact;
    TT_TRY(open_overlay(self, 0, &contact));
    tt_root_client_options options = {
        .handle = &self->handle,
        .rank = params->rank,
        .request = {.version = self->team->segment->header->version,
                    .size = (uint64_t)params->size,
                    .settings = *params->settings,
                    .info = tt_peer_info_of_self(self->team, &self->cores, &contact)},
        .header = self->header,
        .is_required = self->expects_others};
    options.request.info.sees_rdma = params->sees_rdma && params->sees_rdma();
    tutti_status status = tt_root_client_start(&options, &self->client);
    if (status != TUTTI_OK) {
        tt_mesh_close(self->mesh);
        self->mesh = NULL;
    }
    return status;
}

bool tt_span_has_failed(tt_attendance *self)
{
    if (!has_desk(self))
        return false;
    tt_secrets_notice_others(self);
    if (tt_attendance_must_start_again(self))
        return false;
    uint32_t count = tt_header_joined(self->header);
    if (count != self->last_count && !self->expects_others)
        self->check_in_at = self->deadline.waited + STILLNESS;
    self->last_count = count;
    if (!self->client && self->deadline.waited >= self->check_in_at) {
        tutti_status status = check_in(self);
        bool lacks_key =
            self->handle.secret_source == TT_SECRET_NEEDS_KEY && !self->defers_check_in;
        if (status != TUTTI_OK &&
            (self->expects_others || lacks_key || status == TUTTI_ERR_ARGUMENT))
            return tt_attendance_fail(self, status, self->params->rank);
        snprintf(self->obstacle, sizeof self->obstacle, "%s",
                 status == TUTTI_OK ? "" : tutti_last_error());
        self->check_in_at = self->deadline.waited + RETRY;
    }
    return self->client &&
           tt_root_client_result(self->client, &self->members, self->fault) > TUTTI_IN_PROGRESS;
}

void tt_span_call_off(tt_attendance *self, bool may_linger)
{
    tt_secrets_notice_others(self);
    if (may_linger && has_desk(self) && !self->client && self->team->own)
        check_in(self);
    if (self->client)
        tt_root_client_fail(self->client, self->fault);
}

int tt_span_describe(tt_attendance *self, tt_rank_set *absent, tt_text *obstacle)
{
    if (self->obstacle[0])
        tt_text_add(obstacle, "this rank cannot check in with other machines: %s", self->obstacle);
    if (!self->client)
        return -1;
    tt_rank_set present;
    int unreached;
    if (tt_root_client_query(self->client, &present, &unreached, obstacle)) {
        for (size_t i = 0; i < TT_COUNT_OF(present.words); i++)
            absent->words[i] &= ~present.words[i];
    } else if (self->expects_others || self->handle.root.netns == 0) {
        /* Nothing is known of the others, but a launcher's root is rank 0's. */
        bool desk_is_absent = self->handle.root.netns == 0 && tt_rank_set_has(absent, 0);
        if (desk_is_absent || self->expects_others)
            *absent = (tt_rank_set){{desk_is_absent}};
    }
    return unreached;
}

tutti_status tt_span_adopt(tt_attendance *self)
{
    tt_team *team = self->team;
    /* Relaxed: a lone flag. */
    atomic_store_explicit(&self->header->is_multi_machine, 1, memory_order_relaxed);
    TT_TRY(tt_team_set_peers(team, self->members));
    self->members = NULL;
    team->secret = own_secret(self);
    team->loopback_only = self->handle.loopback_only;
    team->mesh = self->mesh;
    tutti_status status = tt_mesh_start(self->mesh, team, !self->params->parent);
    if (status == TUTTI_OK)
        self->mesh = NULL;
    else
        team->mesh = NULL;
    return status;
}

static void write_off_the_lost(const tt_attendance *self)
{
    const tt_bootstrap_params *params = self->params;
    tt_mesh *mesh = self->team->mesh;
    for (int rank = -1; (rank = tt_mesh_next_unreached(mesh, rank + 1)) >= 0;) {
        tt_peer_state state = params->state_in_parent(params->context, rank);
        if (state != TT_PEER_JOINED)
            tt_mesh_report_loss(mesh, rank, state);
    }
}

/* A member that was reached, but died before it spoke, only seems to have vanished here. It would
 * count against the majority of the next shrink. */
static void confirm_deaths(const tt_attendance *self)
{
    const tt_bootstrap_params *params = self->params;
    for (int rank = 0; rank < self->team->size; rank++)
        if (tt_team_state(self->team, rank) == TT_PEER_UNREACHABLE &&
            params->state_in_parent(params->context, rank) == TT_PEER_DEAD)
            tt_mesh_report_loss(self->team->mesh, rank, TT_PEER_DEAD);
}

static tutti_status give_up_linking(const tt_attendance *self)
{
    tt_team_raise(self->team, self->fault);
    return tt_team_error(self->team);
}

tutti_status tt_span_link(tt_attendance *self)
{
    const tt_bootstrap_params *params = self->params;
    const tt_team *team = self->team;
    int64_t failed_at = 0;
    while (!tt_mesh_await_links(team->mesh)) {
        if (params->state_in_parent)
            write_off_the_lost(self);
        /* No rank finishes before this one has reached its neighbours. After that, whoever has not
         * knows more of the obstacle, and speaks first. */
        bool reached = tt_mesh_next_unreached(team->mesh, 0) < 0;
        if (params->should_abort(params->context, reached, self->fault) ||
            tt_attendance_is_overdue(self, reached ? TT_SECOND : 0))
            return give_up_linking(self);
        failed_at = tt_team_failed(team) ? (failed_at ? failed_at : self->deadline.waited) : 0;
        if (failed_at && self->deadline.waited - failed_at >= FAULT_GRACE)
            return params->state_in_parent ? TUTTI_OK : tt_team_error(team);
    }
    if (params->state_in_parent)
        confirm_deaths(self);
    /* One that gave up before it reached anybody could not say why, and is not the cause. */
    if (tt_mesh_has_dropout(team->mesh) &&
        params->should_abort(params->context, false, self->fault))
        return give_up_linking(self);
    return TUTTI_OK;
}

void tt_span_end(tt_attendance *self)
{
    tt_root_client_end(self->client);
    tt_mesh_close(self->mesh);
    tt_root_release(self->root);
    tt_root_release(self->private_desk);
    free(self->members);
}
