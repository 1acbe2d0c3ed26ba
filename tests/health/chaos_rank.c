/* One rank of a chaos job: it works, checks every result and report, and shrinks. */
#include <pthread.h>

#include "health/chaos.h"
#include "support/case.h"
#include "support/resources.h"

#define HARMLESS_STEPS 12
#define MOST_GROUPED 6

static uint64_t members_of(const player *self)
{
    uint64_t members = 0;
    for (int rank = 0; rank < tutti_size(self->comm); rank++) {
        CHECK(RANK(self->first_ranks[rank]) > members);
        members |= RANK(self->first_ranks[rank]);
    }
    return members;
}

static tutti_status end_group(bool as_request)
{
    if (!as_request)
        return tutti_group_end();
    tutti_request *request;
    tutti_status status = tutti_group_end_async(&request);
    return status == TUTTI_OK ? tutti_wait(request) : status;
}

/* A lone operation, or a group of them. */
static tutti_status take_step(const player *self, uint64_t *random)
{
    bool grouped = random_one_in(random, 3);
    size_t count = grouped ? 1 + random_below(random, MOST_GROUPED) : 1;
    size_t most_bytes = random_one_in(random, 8) ? 200000 / (size_t)tutti_size(self->comm) : 2000;
    op_case *cases[MOST_GROUPED];
    tutti_status status = grouped ? tutti_group_begin() : TUTTI_OK;
    for (size_t i = 0; i < count; i++) {
        case_spec spec = case_draw(random, grouped ? CASE_ALLGATHER_ALLOC : CASE_KIND_COUNT,
                                   tutti_size(self->comm), most_bytes);
        cases[i] = case_prepare(self->comm, &spec,
                                random_one_in(random, 2) ? &memory_library : &memory_heap);
        status = status == TUTTI_OK ? case_issue(cases[i]) : status;
    }
    tutti_status ended = grouped ? end_group(random_one_in(random, 2)) : TUTTI_OK;
    status = status == TUTTI_OK ? ended : status;
    for (size_t i = 0; i < count; i++) {
        if (status == TUTTI_OK)
            case_verify(cases[i]);
        self->totals->results += status == TUTTI_OK;
        case_free(cases[i]);
    }
    return status;
}

/* False if this rank has left the job. */
static bool misbehave(player *self)
{
    const episode *plan = self->plan;
    self->state->inflicted_at = seconds_now();
    if (plan->kind == FAULT_PAUSE)
        sleep_ms(plan->duration_ms);
    if (plan->kind == FAULT_LATENESS)
        await_count(&self->state->told, count_of(plan->members) - 1);
    return plan->kind != FAULT_EARLY_EXIT;
}

/* TUTTI_OK after a harmless episode, or if this rank is to leave. */
static tutti_status work(player *self)
{
    const episode *plan = self->plan;
    const fault_traits *traits = &traits_of[plan->kind];
    uint64_t random = plan->seed;
    tutti_status status = TUTTI_OK;
    for (int step = 0; status == TUTTI_OK; step++) {
        if (step == HARMLESS_STEPS && traits->status == TUTTI_OK)
            break;
        if (step == plan->step && traits->calls) {
            /* The fault exists from the moment that the last rank has made its call. */
            raise_to(&self->state->inflicted_at, seconds_now());
            status = traits->calls(self);
            CHECK(status != TUTTI_OK || traits->status == TUTTI_OK);
            self->totals->results += status == TUTTI_OK;
            continue;
        }
        if (step == plan->step && traits->victim_acts && is_victim(self) && !misbehave(self))
            break;
        status = take_step(self, &random);
    }
    return status;
}

static void *abort_after_delay(void *context)
{
    const player *self = context;
    sleep_microseconds(self->plan->delay_microseconds);
    self->state->inflicted_at = seconds_now();
    CHECK_OK(tutti_abort(self->comm));
    return NULL;
}

static tutti_status work_and_maybe_abort(player *self)
{
    if (self->plan->kind != FAULT_ABORT || !is_victim(self))
        return work(self);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_after_delay, self) == 0);
    tutti_status status = work(self);
    CHECK(pthread_join(thread, NULL) == 0);
    return status;
}

/* Its number in the present communicator. */
static int rank_of(const player *self, int first_rank)
{
    return count_of(members_of(self) & (RANK(first_rank) - 1));
}

static void check_report(const player *self, tutti_status status, int victim)
{
    const fault_traits *traits = &traits_of[self->plan->kind];
    int culprit = rank_of(self, victim);
    int partner = self->plan->partner == NOBODY ? culprit : rank_of(self, self->plan->partner);
    const char *flaw =
        status == traits->status
            ? fault_flaw(self->comm, status, RANK(culprit) | RANK(partner), traits->words)
            : "the status is wrong";
    if (!flaw && traits->more_words && !strstr(tutti_last_error(), traits->more_words))
        flaw = "some of the expected words are missing";
    if (flaw)
        FAIL("%s of rank %d: %s: %s: %s", traits->name, culprit, flaw, tutti_status_name(status),
             tutti_last_error());
    self->totals->reports++;
}

static void shrink(player *self)
{
    tutti_comm *shrunk;
    raise_to(&self->state->last_shrink_call_at, seconds_now());
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &shrunk));
    raise_to(&self->state->last_shrink_return_at, seconds_now());
    for (int rank = 0; rank < tutti_size(shrunk); rank++)
        self->first_ranks[rank] = self->first_ranks[tutti_parent_rank(shrunk, rank)];
    CHECK(self->first_ranks[tutti_rank(shrunk)] == self->context->rank);
    CHECK_OK(tutti_destroy(self->comm));
    self->comm = shrunk;
}

static void recover(player *self)
{
    const episode *plan = self->plan;
    if (plan->second_victim == self->context->rank)
        self->state->second_victim_shrinks = 1;
    shrink(self);
    /* The second victim may have lived long enough to become a member. */
    if (plan->second_victim != NOBODY && members_of(self) & RANK(plan->second_victim)) {
        check_report(self, sum_until_failure(self->comm), plan->second_victim);
        shrink(self);
    }
    CHECK(members_of(self) == plan->survivors);
    CHECK_OK(checked_sum(self->comm, 1000));
    self->totals->results++;
}

/* False if this rank is no longer a member. */
static bool play_episode(player *self)
{
    const episode *plan = self->plan;
    progress *state = self->state;
    state->ready++;
    await_count(&state->ready, count_of(plan->members));
    tutti_status status = work_and_maybe_abort(self);
    double ended_at = seconds_now();
    if (traits_of[plan->kind].status == TUTTI_OK) {
        CHECK_OK(status);
        if (traits_of[plan->kind].shrinks_anyway)
            recover(self);
    } else if (is_victim(self) && plan->kind == FAULT_EARLY_EXIT) {
        CHECK_OK(status);
        return false;
    } else if (is_victim(self) && plan->kind == FAULT_LASTING_STOP) {
        check_report(self, status, plan->victim);
        CHECK_STATUS(tutti_shrink(self->comm, NULL, 0, &(tutti_comm *){NULL}), TUTTI_ERR_ABORTED);
        return false;
    } else {
        check_report(self, status, plan->victim);
        raise_to(&state->last_told_at, ended_at);
        state->told++;
        recover(self);
    }
    state->recovered++;
    await_count(&state->recovered, count_of(plan->survivors) + 1);
    return true;
}

void chaos_take_part(const rank_context *context, const script *job, tally *totals)
{
    placement_take(job, context->rank);
    resources before = resources_count();
    player self = {.context = context, .totals = totals};
    for (int rank = 0; rank < job->size; rank++)
        self.first_ranks[rank] = rank;
    tutti_config config = TUTTI_CONFIG_INIT;
    config.peer_timeout = PEER_TIMEOUT_SECONDS;
    config.timeout = TIMEOUT_SECONDS;
    /* The stranger asks for the place of a rank that is late. */
    if (job->episodes[0].kind == FAULT_STRANGER && job->episodes[0].victim == context->rank)
        await_count(&progress_of(context, 0)->stranger_refused, 1);
    CHECK_OK(tutti_init_rank(&self.comm, context->id, context->rank, job->size, &config));
    bool member = true;
    for (int index = 0; member && index < job->episode_count; index++) {
        self.plan = &job->episodes[index];
        self.state = progress_of(context, index);
        member = play_episode(&self);
    }
    if (member)
        CHECK_OK(checked_sum(self.comm, 1000));
    CHECK_OK(tutti_destroy(self.comm));
    CHECK(resources_return_to(before));
}
