/* One rank of a chaos job: it works, checks every result and report, and shrinks. */
#include <signal.h>

#include "health/chaos.h"
#include "support/case.h"
#include "support/resources.h"

#define HARMLESS_STEPS 12
#define MAX_GROUPED 6

uint64_t members_of(const chaos_rank *self)
{
    uint64_t members = 0;
    for (int rank = 0; rank < tutti_size(self->comm); rank++)
        members |= RANK(self->world_ranks[rank]);
    CHECK(count_of(members) == tutti_size(self->comm));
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
    if (random_one_in(random, 8))
        return sum_over_terms(self, random);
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

int rank_of(const chaos_rank *self, int world_rank)
{
    for (int rank = 0; rank < tutti_size(self->comm); rank++)
        if (self->world_ranks[rank] == world_rank)
            return rank;
    FAIL("process %d is no member", world_rank);
}

static uint64_t culprits_of(const chaos_rank *self, int victim)
{
    int culprit = rank_of(self, victim);
    int partner = self->trial->partner == NOBODY ? culprit : rank_of(self, self->trial->partner);
    /* Both are named if the second victim is killed before it has told anyone of the first. */
    int second = self->trial->second_victim;
    if (second != NOBODY && second != self->context->rank && self->state->second_victim_shrinks &&
        faulty_ranks(self->comm) & RANK(rank_of(self, second)))
        partner = rank_of(self, second);
    return RANK(culprit) | RANK(partner);
}

void check_report(const chaos_rank *self, tutti_status status, uint64_t culprits)
{
    const fault_traits *traits = &traits_of[self->trial->kind];
    const char *words = traits->words;
    /* A process that dies while its connections are broken is only found to be gone. */
    if (traits->signal == SIGKILL && self->trial->may_be_broken &&
        !strstr(tutti_last_error(), words))
        words = "has gone, or a firewall rejects connections";
    const char *flaw = status == traits->status ? fault_flaw(self->comm, status, culprits, words)
                                                : "the status is wrong";
    if (!flaw && traits->more_words && !strstr(tutti_last_error(), traits->more_words))
        flaw = "some of the expected words are missing";
    if (flaw)
        FAIL("%s of rank %d%s: %s: %s: %s", traits->name, __builtin_ctzll(culprits),
             self->trial->resetters ? ", with resets" : "", flaw, tutti_status_name(status),
             tutti_last_error());
    self->totals->reports++;
}

tutti_comm *timed_shrink(chaos_rank *self)
{
    tutti_comm *shrunk;
    burst_start(self, BURST_IN_SHRINK);
    raise_to(&self->state->last_shrink_call_at, seconds_now());
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &shrunk));
    raise_to(&self->state->last_shrink_return_at, seconds_now());
    return shrunk;
}

static void shrink(chaos_rank *self)
{
    tutti_comm *shrunk = timed_shrink(self);
    for (int rank = 0; rank < tutti_size(shrunk); rank++) {
        CHECK(rank == 0 || tutti_parent_rank(shrunk, rank) > tutti_parent_rank(shrunk, rank - 1));
        self->world_ranks[rank] = self->world_ranks[tutti_parent_rank(shrunk, rank)];
    }
    CHECK(self->world_ranks[tutti_rank(shrunk)] == self->context->rank);
    CHECK_OK(tutti_destroy(self->comm));
    self->comm = shrunk;
}

static void recover(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    if (trial->second_victim == self->context->rank)
        raise_count(&self->state->second_victim_shrinks);
    shrink(self);
    /* The second victim may have lived long enough to become a member. */
    if (trial->second_victim != NOBODY && members_of(self) & RANK(trial->second_victim)) {
        tutti_status status = sum_until_failure(self->comm);
        check_report(self, status, culprits_of(self, trial->second_victim));
        shrink(self);
    }
    CHECK(members_of(self) == trial->survivors);
    CHECK_OK(checked_sum(self->comm, 1000));
    raise_to(&self->state->last_sum_return_at, seconds_now());
    self->totals->results++;
}

/* False if this rank is no longer a member. */
static bool suffer_fault(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    burst_start(self, BURST_AT_WORK);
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
        check_report(self, status, culprits_of(self, trial->victim));
        CHECK_STATUS(tutti_shrink(self->comm, NULL, 0, &(tutti_comm *){NULL}), TUTTI_ERR_ABORTED);
        return false;
    } else {
        check_report(self, status, culprits_of(self, trial->victim));
        raise_to(&self->state->last_notified_at, ended_at);
        raise_count(&self->state->notified);
        recover(self);
    }
    return true;
}

/* False if this rank is no longer a member. */
static bool run_trial(chaos_rank *self)
{
    const fault_trial *trial = self->trial;
    trial_progress *state = self->state;
    if (self->comm) {
        raise_count(&state->ready);
        await_count(&state->ready, count_of(trial->members));
    }
    if (traits_of[trial->kind].admits)
        admit_newcomers(self);
    else if (!suffer_fault(self))
        return false;
    bursts_await(self);
    raise_count(&state->recovered);
    await_count(&state->recovered, count_of(trial->survivors) + 1);
    return true;
}

tutti_config chaos_config(const chaos_rank *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.peer_timeout = self->trial->patience * PEER_TIMEOUT_SECONDS;
    config.timeout = JOIN_TIMEOUT_SECONDS;
    return config;
}

void end_joining(const chaos_rank *self)
{
    CHECK_OK(tutti_set_timeout(self->comm, self->trial->patience * TIMEOUT_SECONDS));
}

static void init(chaos_rank *self, const schedule *job)
{
    const rank_context *context = self->context;
    for (int rank = 0; rank < job->size; rank++)
        self->world_ranks[rank] = rank;
    self->trial = &job->trials[0];
    /* The outsider claims the rank of a process that is late. */
    if (self->trial->kind == FAULT_WRONG_SECRET && is_victim(self))
        await_count(&progress_of(context, 0)->outsider_refused, 1);
    burst_start(self, BURST_IN_INIT);
    tutti_config config = chaos_config(self);
    CHECK_OK(tutti_init_rank(&self->comm, context->id, context->rank, job->size, &config));
    end_joining(self);
}

void chaos_run_rank(const rank_context *context, const schedule *job, chaos_totals *totals)
{
    placement_take(job, context->rank);
    resources before = resources_count();
    chaos_rank self = {.context = context, .totals = totals};
    if (context->rank < job->size)
        init(&self, job);
    bool member = true;
    for (int index = 0; member && index < job->trial_count; index++) {
        self.trial = &job->trials[index];
        self.state = progress_of(context, index);
        if (self.comm || self.trial->newcomers & RANK(context->rank))
            member = run_trial(&self);
    }
    if (member)
        CHECK_OK(checked_sum(self.comm, 1000));
    CHECK_OK(tutti_destroy(self.comm));
    bursts_await(&self);
    CHECK(resources_return_to(before));
}
