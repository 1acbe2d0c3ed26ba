/* One rank of a chaos job: it works, checks every result and report, and shrinks. */
#include <pthread.h>

#include "health/chaos.h"
#include "support/case.h"
#include "support/resources.h"

#define HARMLESS_STEPS 12
#define MAX_GROUPED 6

static uint64_t members_of(const chaos_rank *self)
{
    uint64_t members = 0;
    for (int rank = 0; rank < tutti_size(self->comm); rank++) {
        CHECK(RANK(self->world_ranks[rank]) > members);
        members |= RANK(self->world_ranks[rank]);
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

/* A single operation, or a group of them. */
static tutti_status take_step(const chaos_rank *self, uint64_t *random)
{
    bool grouped = random_one_in(random, 3);
    size_t count = grouped ? 1 + random_below(random, MAX_GROUPED) : 1;
    size_t most_bytes = random_one_in(random, 8) ? 200000 / (size_t)tutti_size(self->comm) : 2000;
    op_case *cases[MAX_GROUPED];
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
static bool inject_own_fault(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    self->state->injected_at = seconds_now();
    if (trial->kind == FAULT_PAUSE)
        sleep_ms(trial->duration_ms);
    if (trial->kind == FAULT_LATENESS)
        await_count(&self->state->notified, count_of(trial->members) - 1);
    return trial->kind != FAULT_EARLY_EXIT;
}

/* TUTTI_OK after a harmless trial, or if this rank is to leave. */
static tutti_status work(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    const fault_traits *traits = &traits_of[trial->kind];
    uint64_t random = trial->seed;
    tutti_status status = TUTTI_OK;
    for (int step = 0; status == TUTTI_OK; step++) {
        if (step == HARMLESS_STEPS && traits->status == TUTTI_OK)
            break;
        if (step == trial->step && traits->calls) {
            /* The fault exists from the moment that the last rank has made its call. */
            raise_to(&self->state->injected_at, seconds_now());
            status = traits->calls(self);
            CHECK(status != TUTTI_OK || traits->status == TUTTI_OK);
            self->totals->results += status == TUTTI_OK;
            continue;
        }
        if (step == trial->step && traits->victim_acts && is_victim(self) &&
            !inject_own_fault(self))
            break;
        status = take_step(self, &random);
    }
    return status;
}

static void *abort_after_delay(void *context)
{
    const chaos_rank *self = context;
    sleep_microseconds(self->trial->delay_microseconds);
    self->state->injected_at = seconds_now();
    CHECK_OK(tutti_abort(self->comm));
    return NULL;
}

static tutti_status work_and_maybe_abort(chaos_rank *self)
{
    if (self->trial->kind != FAULT_ABORT || !is_victim(self))
        return work(self);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_after_delay, self) == 0);
    tutti_status status = work(self);
    CHECK(pthread_join(thread, NULL) == 0);
    return status;
}

/* Translates a world rank to a rank of the present communicator. */
static int rank_of(const chaos_rank *self, int world_rank)
{
    return count_of(members_of(self) & (RANK(world_rank) - 1));
}

static void check_report(const chaos_rank *self, tutti_status status, int victim)
{
    const fault_traits *traits = &traits_of[self->trial->kind];
    int culprit = rank_of(self, victim);
    int partner = self->trial->partner == NOBODY ? culprit : rank_of(self, self->trial->partner);
    /* Both are named if the second victim is killed before it has told anyone of the first. */
    int second = self->trial->second_victim;
    if (second != NOBODY && second != self->context->rank && self->state->second_victim_shrinks &&
        faulty_ranks(self->comm) & RANK(rank_of(self, second)))
        partner = rank_of(self, second);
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

static void shrink(chaos_rank *self)
{
    tutti_comm *shrunk;
    raise_to(&self->state->last_shrink_call_at, seconds_now());
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &shrunk));
    raise_to(&self->state->last_shrink_return_at, seconds_now());
    for (int rank = 0; rank < tutti_size(shrunk); rank++)
        self->world_ranks[rank] = self->world_ranks[tutti_parent_rank(shrunk, rank)];
    CHECK(self->world_ranks[tutti_rank(shrunk)] == self->context->rank);
    CHECK_OK(tutti_destroy(self->comm));
    self->comm = shrunk;
}

static void recover(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    if (trial->second_victim == self->context->rank)
        self->state->second_victim_shrinks = 1;
    shrink(self);
    /* The second victim may have lived long enough to become a member. */
    if (trial->second_victim != NOBODY && members_of(self) & RANK(trial->second_victim)) {
        check_report(self, sum_until_failure(self->comm), trial->second_victim);
        shrink(self);
    }
    CHECK(members_of(self) == trial->survivors);
    CHECK_OK(checked_sum(self->comm, 1000));
    self->totals->results++;
}

/* False if this rank is no longer a member. */
static bool run_trial(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    trial_progress *state = self->state;
    state->ready++;
    await_count(&state->ready, count_of(trial->members));
    tutti_status status = work_and_maybe_abort(self);
    double ended_at = seconds_now();
    if (traits_of[trial->kind].status == TUTTI_OK) {
        CHECK_OK(status);
        if (traits_of[trial->kind].shrinks_anyway)
            recover(self);
    } else if (is_victim(self) && trial->kind == FAULT_EARLY_EXIT) {
        CHECK_OK(status);
        return false;
    } else if (is_victim(self) && trial->kind == FAULT_LONG_STOP) {
        check_report(self, status, trial->victim);
        CHECK_STATUS(tutti_shrink(self->comm, NULL, 0, &(tutti_comm *){NULL}), TUTTI_ERR_ABORTED);
        return false;
    } else {
        check_report(self, status, trial->victim);
        raise_to(&state->last_notified_at, ended_at);
        state->notified++;
        recover(self);
    }
    state->recovered++;
    await_count(&state->recovered, count_of(trial->survivors) + 1);
    return true;
}

void chaos_run_rank(const rank_context *context, const schedule *job, chaos_totals *totals)
{
    placement_take(job, context->rank);
    resources before = resources_count();
    chaos_rank self = {.context = context, .totals = totals};
    for (int rank = 0; rank < job->size; rank++)
        self.world_ranks[rank] = rank;
    tutti_config config = TUTTI_CONFIG_INIT;
    config.peer_timeout = PEER_TIMEOUT_SECONDS;
    config.timeout = TIMEOUT_SECONDS;
    /* The outsider claims the rank of a process that is late. */
    if (job->trials[0].kind == FAULT_WRONG_SECRET && job->trials[0].victim == context->rank)
        await_count(&progress_of(context, 0)->outsider_refused, 1);
    CHECK_OK(tutti_init_rank(&self.comm, context->id, context->rank, job->size, &config));
    bool member = true;
    for (int index = 0; member && index < job->trial_count; index++) {
        self.trial = &job->trials[index];
        self.state = progress_of(context, index);
        member = run_trial(&self);
    }
    if (member)
        CHECK_OK(checked_sum(self.comm, 1000));
    CHECK_OK(tutti_destroy(self.comm));
    CHECK(resources_return_to(before));
}
