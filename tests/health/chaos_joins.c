/* A trial in which the members admit newcomers, while one process may be killed or stopped. */
#include "health/chaos.h"

#define MAX_RESTARTS 2

/* Finds out who the ranks are, and whether all know that any signal has been sent. */
static tutti_status call_the_roll(chaos_rank *self, bool *is_injected)
{
    int own[2] = {self->context->rank, self->state->injected};
    int all[MAX_RANKS][2];
    tutti_status status = tutti_allgather(self->comm, own, all, 2, TUTTI_I32, TUTTI_HOST);
    *is_injected = true;
    for (int rank = 0; status == TUTTI_OK && rank < tutti_size(self->comm); rank++) {
        self->world_ranks[rank] = all[rank][0];
        *is_injected &= all[rank][1] != 0;
    }
    return status;
}

static tutti_status ask(chaos_rank *self)
{
    int rank = tutti_rank(self->comm);
    int size = tutti_size(self->comm);
    double asked_at = seconds_now();
    tutti_comm *grown;
    tutti_status status = tutti_grow(self->comm, MAX_RANKS, &grown);
    if (status != TUTTI_OK || !grown) {
        sleep_ms(1);
        return status;
    }
    raise_to(&self->state->last_admitted_at, seconds_now());
    raise_to(&self->state->last_ask_at, asked_at);
    CHECK(tutti_rank(grown) == rank && tutti_size(grown) > size);
    for (int other = 0; other < tutti_size(grown); other++)
        CHECK(tutti_parent_rank(grown, other) == (other < size ? other : -1));
    CHECK_OK(tutti_destroy(self->comm));
    self->comm = grown;
    return TUTTI_OK;
}

/* As a program would: asks, and shrinks after any error. */
static void settle(chaos_rank *self)
{
    for (;;) {
        bool is_injected;
        tutti_status status = call_the_roll(self, &is_injected);
        if (status == TUTTI_OK && is_injected && members_of(self) == self->trial->survivors)
            return;
        if (status == TUTTI_OK)
            status = ask(self);
        if (status == TUTTI_OK)
            continue;
        /* No grow changes the victim's rank, and the first shrink leaves it out. */
        check_report(self, status, RANK(self->state->victim_rank));
        tutti_comm *shrunk = timed_shrink(self);
        CHECK_OK(tutti_destroy(self->comm));
        self->comm = shrunk;
    }
}

static void prepare_as_member(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    trial_progress *state = self->state;
    /* The id leads to a survivor's machine. A first ask opens the job's ports. */
    if (self->context->rank == __builtin_ctzll(trial->members & trial->survivors)) {
        CHECK_OK(tutti_job_id(self->comm, &state->id));
        state->victim_rank = trial->members & RANK(trial->victim) ? rank_of(self, trial->victim)
                                                                  : tutti_size(self->comm);
    }
    tutti_comm *grown;
    CHECK_OK(tutti_grow(self->comm, MAX_RANKS, &grown));
    CHECK(!grown);
    raise_count(&state->prepared);
    await_count(&state->may_ask, 1);
    burst_start(self, BURST_AT_WORK);
}

/* A newcomer gives up once two admissions have run out of time. They have half the peer timeout,
 * which is short here, so a busy machine can cause that. The totals say how often it did. */
static bool has_given_up(tutti_status status)
{
    return status == TUTTI_ERR_TIMEOUT && strstr(tutti_last_error(), "init has waited");
}

static void join(chaos_rank *self)
{
    trial_progress *state = self->state;
    await_count(&state->prepared, count_of(self->trial->members));
    tutti_config config = chaos_config(self);
    burst_start(self, BURST_IN_INIT);
    raise_count(&state->prepared);
    tutti_status status = tutti_join(&self->comm, &state->id, &config);
    for (int restarts = 0; restarts < MAX_RESTARTS && has_given_up(status); restarts++) {
        self->totals->restarts++;
        CHECK_OK(tutti_destroy(self->comm));
        status = tutti_join(&self->comm, &state->id, &config);
    }
    CHECK_OK(status);
    raise_to(&state->last_admitted_at, seconds_now());
    CHECK(tutti_parent_rank(self->comm, tutti_rank(self->comm)) == -1);
    end_joining(self);
}

void admit_newcomers(chaos_rank *self)
{
    if (self->comm)
        prepare_as_member(self);
    else
        join(self);
    settle(self);
    CHECK_OK(checked_sum(self->comm, 1000));
    self->totals->results++;
}
