/* The bootstrap's deadline, and the report of what a rank is waiting for. */
#include "base/log.h"
#include "bootstrap/state.h"

/* Appends what keeps this rank from other machines, and corrects `absent` with what the root knows.
 * Returns a rank that this one cannot reach, or -1. */
static int describe_network(tt_bootstrap *self, tt_rank_set *absent, tt_text *text)
{
    if (self->connect_error[0])
        tt_text_add(text, TT_ROOT_UNREACHABLE "%s", self->connect_error);
    if (!self->client)
        return -1;
    tt_rank_set present;
    int unreached;
    if (tt_root_client_query(self->client, &present, &unreached, text)) {
        for (size_t i = 0; i < TT_COUNT_OF(present.words); i++)
            absent->words[i] &= ~present.words[i];
        return unreached;
    }
    /* Nothing is known of remote ranks, except that under a launcher rank 0 runs the root. */
    bool lacks_rank_0 = self->handle.root.netns == 0 && tt_rank_set_has(absent, 0);
    if (lacks_rank_0 || self->expects_remote_ranks)
        *absent = (tt_rank_set){{lacks_rank_0}};
    return unreached;
}

static void describe_absence(tt_bootstrap *self, tt_rank_set *absent, tt_text *text)
{
    char buffer[TT_ERROR_BYTES];
    tt_text network = tt_text_start(buffer, sizeof buffer);
    *absent = tt_local_absent_ranks(self);
    int unreached = describe_network(self, absent, &network);
    if (tt_rank_set_count(absent) > 0) {
        tt_text_add_each_rank(text, absent);
        tt_text_add(text, " did not join; ");
    }
    if (network.length > 0)
        tt_text_add(text, "%s", buffer);
    else if (tt_rank_set_count(absent) > 0)
        tt_text_add(text, "all %d ranks must start, with the same id", self->params->size);
    else
        tt_text_add(text, "a rank that has begun to join does not answer; it may be stopped");
    if (unreached >= 0)
        tt_rank_set_add(absent, unreached);
}

static void describe_mesh(const tt_team *team, tt_rank_set *culprits, tt_text *text)
{
    int rank = tt_mesh_next_unreached(team->mesh, 0);
    if (rank < 0) {
        tt_text_add(text, "all ranks have come, but some cannot reach each other");
        return;
    }
    tt_rank_set_add(culprits, rank);
    tt_rank_set_add(culprits, team->rank);
    tt_text_add(text, "rank %d cannot reach rank %d (", team->rank, rank);
    tt_text_add_process(text, team, rank);
    tt_text_add(text, "): ");
    tt_mesh_describe_tries(team->mesh, rank, text);
}

static void describe_wait(tt_bootstrap *self, tt_fault *report)
{
    *report = (tt_fault){.status = TUTTI_ERR_TIMEOUT};
    tt_text text = tt_text_start(report->message, sizeof report->message);
    tt_text_add(&text, "init has waited %.1f s: ", (double)self->deadline.waited / TT_SECOND);
    if (self->source)
        tt_text_add(&text, "%s", tt_handle_thread_timeout_reason(self->source));
    else if (!self->rendezvous.segment)
        tt_text_add(&text,
                    "the process that came first (pid %d) does not answer; it may be stopped",
                    self->rendezvous.creator_pid);
    else if (self->team->mesh)
        describe_mesh(self->team, &report->culprits, &text);
    else
        describe_absence(self, &report->culprits, &text);
}

tutti_status tt_bootstrap_check_wait(tt_bootstrap *self, bool others_may_have_finished)
{
    const tt_bootstrap_params *params = self->params;
    if (params->should_abort(params->context, others_may_have_finished, self->fault))
        return self->fault->status;
    /* A rank that has reached all its neighbours times out later, so that the report comes from a
     * rank that knows which connection is missing. */
    int64_t extra = others_may_have_finished ? TT_SECOND : 0;
    int64_t timeout = params->timeout ? params->timeout : tt_attributes_timeout(params->attributes);
    if (tt_deadline_update(&self->deadline) - extra >= (timeout ? timeout : TT_INIT_TIMEOUT)) {
        describe_wait(self, self->fault);
        return TUTTI_ERR_TIMEOUT;
    }
    if (tt_deadline_take_warning(&self->deadline)) {
        tt_fault report;
        describe_wait(self, &report);
        tt_log(TT_LOG_WARN, params->rank, "%s%s", tt_attributes_prefix(params->attributes).text,
               report.message);
    }
    return TUTTI_OK;
}
