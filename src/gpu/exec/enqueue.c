/* Takes a group from the host to the GPU. Each queue of each rank's turn goes one of three ways:
 *
 * - direct: all its ranks are siblings. They meet, and one kernel works on their buffers.
 * - joint: collectives of siblings and other ranks. The siblings meet, and share a staged launch.
 * - solo: the rest, and whatever is captured. All of the group's share one staged launch a context.
 *
 * Calls for the proxy are in no queue. All of the group's make one job a context.
 *
 * No part may wait on the host for another, so the thread polls them all until each is launched. */
#include "base/clock.h"
#include "gpu/exec/match.h"
#include "gpu/exec/proxy_launch.h"
#include "gpu/exec/rank.h"
#include "gpu/exec/staged.h"

#define PATIENCE (100 * TT_MICROSECOND)
#define SPINS_PER_LOOK 32
#define POLLING_NAP TT_MILLISECOND /* for waits that may end without a wake */

static bool is_alive(const tt_gpu_turn *turn)
{
    return turn->status == TUTTI_OK;
}

static void fail(tt_gpu_turn *turn, tutti_status status)
{
    if (status != TUTTI_OK && is_alive(turn)) {
        status = tt_team_raise_own(turn->gpu->team, status);
        tt_gpu_meeting_withdraw(turn);
        turn->status = status;
    }
}

/* Runs one stage of a turn in its context. A failure ends that turn, but not the others. */
static void run(tt_gpu_turn *turn, tutti_status (*stage)(tt_gpu_turn *))
{
    tt_cuda_scope scope;
    tutti_status status = tt_cuda_enter(turn->gpu->context->handle, &scope);
    if (status == TUTTI_OK) {
        status = stage(turn);
        tt_cuda_leave(&scope);
    }
    fail(turn, status);
}

/* Lets a moment pass. True if the caller is to report the wait. */
static bool pause_turn(tt_gpu_turn *turn)
{
    if (tt_team_failed(turn->gpu->team))
        fail(turn, tt_team_error(turn->gpu->team));
    return is_alive(turn) && tt_waiter_pause(&turn->waiter) && tt_gpu_may_report(turn->gpu);
}

/* ---- Sorting the queues into ways ---- */

/* A rank whose device has to be known first, or -1. */
static int unknown_rank(tt_gpu *gpu, const tt_gpu_queue *queue)
{
    bool all_known = tt_gpu_census_update(gpu);
    if (queue->peer == TT_GPU_COLLECTIVES)
        return all_known ? -1 : gpu->census.known;
    return tt_team_device(gpu->team, queue->peer) ? -1 : queue->peer;
}

/* Ranks may capture at different times, and replay without the library, so they cannot meet. */
static tt_gpu_launch_kind way_of(const tt_gpu_turn *turn, const tt_gpu_queue *queue)
{
    const tt_gpu *gpu = turn->gpu;
    if (queue->peer == gpu->team->rank || gpu->team->size == 1)
        return TT_GPU_DIRECT;
    if (turn->capture)
        return TT_GPU_SOLO;
    if (queue->peer != TT_GPU_COLLECTIVES)
        return tt_gpu_is_sibling(gpu, queue->peer) ? TT_GPU_DIRECT : TT_GPU_SOLO;
    if (gpu->census.siblings == gpu->team->size)
        return TT_GPU_DIRECT;
    return gpu->census.siblings > 1 ? TT_GPU_JOINT : TT_GPU_SOLO;
}

static tutti_status sort_queues(tt_gpu_turn *turn)
{
    for (tt_gpu_queue *queue = turn->queues; queue < tt_gpu_turn_end(turn); queue++) {
        for (int rank; is_alive(turn) && (rank = unknown_rank(turn->gpu, queue)) >= 0;)
            if (pause_turn(turn))
                tt_waiter_report(&turn->waiter, &(tt_stall){.call = queue->entries->call->signature,
                                                            .peer = rank});
        tt_waiter_finish(&turn->waiter);
        TT_TRY(turn->status);
        queue->way = way_of(turn, queue);
        turn->to_meet += queue->way != TT_GPU_SOLO;
        turn->solo_due |= queue->way == TT_GPU_SOLO;
        turn->joint_due |= queue->way == TT_GPU_JOINT;
        turn->meets_others |= queue->way == TT_GPU_DIRECT && queue->peer != turn->gpu->team->rank &&
                              turn->gpu->team->size > 1;
    }
    atomic_init(&turn->meeting_over, turn->to_meet == 0);
    return TUTTI_OK;
}

static bool are_together(const tt_gpu_turn *a, const tt_gpu_turn *b)
{
    return a->gpu->context == b->gpu->context && a->capture == b->capture;
}

static bool waits_on_stream(const tt_gpu_turn *turn)
{
    return turn->solo_due || turn->joint_due || turn->proxied;
}

/* What waits for peers must not share a stream with the group's other launches. */
static bool must_fork(tt_gpu_turn *first, const tt_gpu_turn *turn)
{
    bool solo = false;
    bool joint = false;
    bool proxied = false;
    bool others = turn->proxied && turn->queue_count > 0;
    for (tt_gpu_turn *other = first; other; other = other->next) {
        if (is_alive(other) && are_together(other, turn)) {
            solo |= other->solo_due;
            joint |= other->joint_due;
            proxied |= other->proxied;
            others |= other->meets_others || (other->joint_due && turn->joint_due &&
                                              other->gpu->house != turn->gpu->house);
        }
    }
    return others || solo + joint + proxied > 1;
}

/* ---- Launching ---- */

static bool is_quiet(void *owner)
{
    const tt_gpu *gpu = owner;
    if (gpu->order.launching)
        return false;
    /* A replay needs no call, and may wait for another thread's. */
    const tt_team *team = gpu->team;
    bool replays = gpu->order.captured && tt_gpu_house_has_graphs(gpu->house);
    for (int i = 0; replays && i < team->local_size; i++)
        if (i != team->local_rank &&
            tt_team_same_process(team, team->rank, tt_team_local_peer(team, i)))
            return false;
    return tt_gpu_order_state(gpu) != TUTTI_IN_PROGRESS;
}

static tutti_status begin(tt_gpu_turn *turn)
{
    tt_gpu *gpu = turn->gpu;
    if (waits_on_stream(turn)) {
        if (!gpu->spinner.owner) {
            gpu->spinner = (tt_gpu_spinner){NULL, is_quiet, gpu};
            tt_gpu_spinner_add(&gpu->spinner);
        }
        gpu->order.launching = true;
        tt_gpu_resource_await_collection();
    }
    return tt_gpu_order_begin(turn);
}

static tutti_status prepare_queue(tt_gpu_turn *turn, tt_gpu_queue *queue)
{
    for (; queue->prepared < queue->count; queue->prepared++) {
        tt_gpu_entry *entry = &queue->entries[queue->prepared];
        int lacking;
        TT_TRY(tt_gpu_route_prepare(turn->gpu, entry, &lacking));
        if (lacking >= 0) {
            turn->setup = (tt_stall){.call = entry->call->signature, .peer = lacking};
            return TUTTI_OK;
        }
    }
    return TUTTI_OK;
}

/* Sets up FIFOs, and attends the meeting whenever the turn has something new to offer it. */
static tutti_status advance(tt_gpu_turn *turn)
{
    bool news = !turn->attended;
    turn->setup.call.number = 0;
    turn->solo_ready = true;
    for (tt_gpu_queue *queue = turn->queues; queue < tt_gpu_turn_end(turn); queue++) {
        if (queue->way == TT_GPU_DIRECT || queue->prepared == queue->count)
            continue;
        TT_TRY(prepare_queue(turn, queue));
        bool ready = queue->prepared == queue->count;
        turn->solo_ready &= ready || queue->way != TT_GPU_SOLO;
        news |= ready && queue->way == TT_GPU_JOINT;
    }
    if (news && turn->to_meet > 0)
        TT_TRY(tt_gpu_meeting_attend(turn, false));
    turn->attended = true;
    return TUTTI_OK;
}

static tutti_status insist(tt_gpu_turn *turn)
{
    return tt_gpu_meeting_attend(turn, true);
}

static tutti_status launch_crew(const tt_gpu_crew *crew)
{
    tt_gpu_staging staging;
    TT_TRY(tt_gpu_staged_start(&staging, crew));
    for (size_t i = 0; i < crew->count; i++)
        for (tt_gpu_queue *queue = crew->turns[i]->queues; queue < tt_gpu_turn_end(crew->turns[i]);
             queue++) {
            if (queue->way == TT_GPU_SOLO)
                TT_TRY(tt_gpu_staged_add(&staging, crew->turns[i], queue->entries, queue->count));
        }
    TT_TRY(tt_gpu_staged_finish(&staging));
    if (crew->final)
        crew->turns[0]->receipt_launched = true;
    return TUTTI_OK;
}

/* Lists the turns that go with `leader` and have a launch of that kind due. */
static tutti_status gather(const tt_gpu_turn *leader, tt_gpu_launch_kind kind,
                           tt_gpu_turn *turns[TT_GPU_MAX_RANKS], size_t *count)
{
    for (tt_gpu_turn *turn = leader->first; turn; turn = turn->next) {
        bool due = kind == TT_GPU_SOLO ? turn->solo_due : turn->proxy_due;
        if (!is_alive(turn) || !due || !are_together(turn, leader))
            continue;
        if (*count == TT_GPU_MAX_RANKS)
            return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "a group can span %d communicators on one GPU",
                           TT_GPU_MAX_RANKS);
        turns[(*count)++] = turn;
    }
    return TUTTI_OK;
}

static tutti_status launch_proxied(tt_gpu_turn *leader)
{
    tt_gpu_turn *turns[TT_GPU_MAX_RANKS];
    size_t count = 0;
    TT_TRY(gather(leader, TT_GPU_PROXIED, turns, &count));
    tutti_status status = tt_proxy_launch(turns, count);
    for (size_t i = 0; i < count; i++) {
        turns[i]->proxy_due = false;
        fail(turns[i], status);
    }
    return status;
}

/* Launches the solo queues of this turn and of those that go with it, once all are ready. */
static tutti_status launch_solo(tt_gpu_turn *leader)
{
    tt_gpu_turn *turns[TT_GPU_MAX_RANKS];
    tt_gpu_crew crew = {turns, 0, TT_GPU_SOLO};
    TT_TRY(gather(leader, TT_GPU_SOLO, turns, &crew.count));
    for (size_t i = 0; i < crew.count; i++)
        if (!turns[i]->solo_ready)
            return TUTTI_OK;
    crew.final = crew.count == 1 && !leader->forked;
    tutti_status status = launch_crew(&crew);
    for (size_t i = 0; i < crew.count; i++) {
        turns[i]->solo_due = false;
        turns[i]->solo_launched = true;
        fail(turns[i], status);
    }
    return status;
}

/* ---- Waiting ---- */

static bool is_waiting(const tt_gpu_turn *turn)
{
    return is_alive(turn) && (turn->solo_due || !tt_gpu_meeting_is_over(turn));
}

/* A meeting ends sooner than a thread that has yielded comes back, so it is worth spinning for. */
static void wait_a_moment(tt_gpu_turn *turn, int64_t since)
{
    bool patient = !turn->insisted && tt_now() - since < PATIENCE;
    if (patient && !turn->gpu->team->crowded) {
        for (int spins = 0; spins < SPINS_PER_LOOK && !tt_gpu_meeting_is_over(turn); spins++)
            tt_relax();
        return;
    }
    if (!patient && !turn->insisted) {
        turn->insisted = true;
        run(turn, insist);
        return;
    }
    bool sets_up = turn->setup.call.number != 0;
    turn->waiter.max_nap = sets_up || turn->first->next ? POLLING_NAP : 0;
    tt_stall stall = turn->setup;
    if (pause_turn(turn) && (sets_up || tt_gpu_meeting_stall(turn, &stall)))
        tt_waiter_report(&turn->waiter, &stall);
}

static void drive(tt_gpu_turn *first)
{
    int64_t since = tt_now();
    for (bool waiting = true; waiting;) {
        for (tt_gpu_turn *turn = first; turn; turn = turn->next) {
            if (is_waiting(turn) && (!turn->attended || turn->setup.call.number != 0))
                run(turn, advance);
        }
        for (tt_gpu_turn *turn = first; turn; turn = turn->next) {
            if (is_alive(turn) && turn->solo_due && turn->solo_ready)
                run(turn, launch_solo);
        }
        waiting = false;
        for (tt_gpu_turn *turn = first; turn; turn = turn->next) {
            if (is_waiting(turn))
                wait_a_moment(turn, since);
            else
                tt_waiter_finish(&turn->waiter);
            waiting |= is_waiting(turn);
        }
    }
    for (const tt_gpu_turn *turn = first; turn; turn = turn->next)
        if (is_alive(turn))
            tt_gpu_books_enter(turn, since);
}

static tutti_status open_turn(tt_gpu_turn *turn, const tt_gpu_batch *batch)
{
    TT_TRY(tt_gpu_turn_open(turn, batch));
    tt_cuda_scope scope;
    TT_TRY(tt_cuda_enter(batch->gpu->context->handle, &scope));
    tutti_status status = tt_gpu_order_survey(turn, batch);
    tt_cuda_leave(&scope);
    return status == TUTTI_OK ? sort_queues(turn) : status;
}

static void close_turn(tt_gpu_turn *turn)
{
    tt_waiter_finish(&turn->waiter);
    if (turn->begun)
        run(turn, tt_gpu_order_end);
    if (turn->gpu->spinner.owner)
        turn->gpu->order.launching = false;
}

tutti_status tt_gpu_enqueue(const tt_gpu_batch *batches, size_t count)
{
    tt_gpu_turn *first = count > 0 ? &batches[0].gpu->turn : NULL;
    for (size_t i = 0; i < count; i++) {
        tt_gpu_turn *turn = &batches[i].gpu->turn;
        fail(turn, open_turn(turn, &batches[i]));
        turn->first = first;
        turn->next = i + 1 < count ? &batches[i + 1].gpu->turn : NULL;
    }
    for (tt_gpu_turn *turn = first; turn; turn = turn->next) {
        if (is_alive(turn)) {
            turn->forked = waits_on_stream(turn) && must_fork(first, turn);
            run(turn, begin);
        }
    }
    for (tt_gpu_turn *turn = first; turn; turn = turn->next) {
        if (is_alive(turn) && turn->proxy_due)
            run(turn, launch_proxied);
    }
    drive(first);
    for (tt_gpu_turn *turn = first; turn; turn = turn->next) {
        close_turn(turn);
    }
    for (tt_gpu_turn *turn = first; turn; turn = turn->next) {
        if (!is_alive(turn))
            return tt_team_error(turn->gpu->team);
    }
    return TUTTI_OK;
}
