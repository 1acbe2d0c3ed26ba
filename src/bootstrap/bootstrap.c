/* The steps of a bootstrap, in order: get the handle, join this machine's ranks (local.c) while
 * looking for other machines (network.c), and connect the control mesh. */
#include "bootstrap/bootstrap.h"

#include <unistd.h>

#include "bootstrap/state.h"
#include "shm/ipc.h"

#define FETCH_MICROSECONDS 500

static tt_segment_layout layout_for(const tt_bootstrap_params *params, int local_size)
{
    tt_segment_layout layout = {params->size, .is_shared = local_size > 1};
    layout.bytes[TT_SECTION_CONTROL] = tt_team_section_bytes(params->size);
    layout.bytes[TT_SECTION_BOOTSTRAP] = sizeof(tt_bootstrap_header);
    params->size_sections(local_size, &layout);
    return layout;
}

static tutti_status fetch_handle(tt_bootstrap *self)
{
    tutti_status status = TUTTI_OK;
    while (self->source &&
           (status = tt_handle_thread_poll(self->source, &self->handle)) == TUTTI_IN_PROGRESS) {
        TT_TRY(tt_bootstrap_check_wait(self, false));
        usleep(FETCH_MICROSECONDS);
    }
    if (self->source && status == TUTTI_OK)
        *self->params->job = self->handle.job;
    self->source = NULL;
    return tt_bootstrap_record(self, status);
}

static tutti_status find_ranks(tt_bootstrap *self)
{
    tt_bootstrap_id id;
    int local_size;
    TT_TRY(tt_network_begin(self, &id, &local_size));
    tt_segment_layout layout = layout_for(self->params, local_size);
    return tt_local_join(self, id, &layout);
}

static tutti_status run_preliminary(tt_bootstrap *self)
{
    TT_TRY(find_ranks(self));
    tutti_status status = tt_header_has_quorum(self->header)
                              ? tt_handle_from_id(&self->header->private_id, &self->handle)
                              : TUTTI_OK;
    tt_local_release_segment(self);
    *self->team = (tt_team){0};
    self->mode = TT_BOOTSTRAP_NORMAL;
    return tt_bootstrap_record(self, status);
}

static tutti_status form_team(tt_bootstrap *self)
{
    TT_TRY(fetch_handle(self));
    tt_network_prepare(self);
    if (self->mode == TT_BOOTSTRAP_PRELIMINARY)
        TT_TRY(run_preliminary(self));
    TT_TRY(find_ranks(self));

    tt_team *team = self->team;
    tt_bootstrap_divide_cores(self);
    if (!self->peers) {
        team->ranks_per_core = TT_DIVIDE_UP(team->size, team->local_cores);
        team->crowded = team->ranks_per_core > 1;
        return TUTTI_OK;
    }
    tutti_status status = tt_network_start_mesh(self);
    if (status != TUTTI_OK)
        tt_team_raise(team, self->fault);
    return status;
}

static tutti_status form_team_of_one(tt_bootstrap *self)
{
    tt_root_release(tt_root_hold(&self->handle)); /* closes the root, which has no other use */
    int no_file;
    tt_segment *segment;
    tt_segment_layout layout = layout_for(self->params, 1);
    TT_TRY(tt_bootstrap_record(self, tt_segment_create(&layout, 0, &no_file, &segment)));
    *self->team = tt_team_view(segment, 0, self->params->settings);
    self->process = 1;
    return tt_local_claim_rank(self);
}

tutti_status tt_bootstrap_join(const tt_bootstrap_params *params, tt_team *team, tt_fault *fault)
{
    *team = (tt_team){0};
    fault->status = TUTTI_OK;
    tt_bootstrap self = {params,
                         team,
                         fault,
                         tt_deadline_start(0, params->settings->warn_after),
                         .source = params->source,
                         .handle = params->handle};
    if (params->size == 1)
        return form_team_of_one(&self);
    TT_TRY(tt_bootstrap_record(&self, tt_ipc_acquire(&self.process)));

    bool has_team = form_team(&self) == TUTTI_OK;
    tutti_status status = has_team && team->mesh ? tt_network_await_mesh(&self) : TUTTI_OK;
    tt_network_end(&self);
    if (has_team)
        return status;
    tt_team_free_peers(team);
    if (self.rendezvous.segment)
        tt_segment_release(self.rendezvous.segment);
    tt_ipc_release();
    *team = (tt_team){0};
    return TT_FAIL(fault->status, "%s", fault->message);
}

void tt_bootstrap_leave(tt_team *team)
{
    tt_team_depart(team, TT_PEER_LEFT);
    tt_mesh_close(team->mesh);
    tt_team_free_peers(team);
    tt_segment_release(team->segment);
    if (team->size > 1)
        tt_ipc_release();
}
