/* Launches a group. Each queue of each rank's task list gets one of three launch modes:
 *
 * - direct: its ranks share a context. They match on the host, and one kernel serves them all.
 * - joint: collectives of which only some ranks share this context. Those share a staged launch.
 * - solo: the rest, and all calls that are captured or may use the proxy. They need no match: one
 *   staged launch per context.
 *
 * No launch may wait on the host for another, so the thread polls them all until each is done. But
 * no staged kernel starts before the whole group is connected: allocating or mapping memory on one
 * GPU may wait for the kernels of the others, which would be waiting for it. */
#include "base/clock.h"
#include "gpu/exec/match.h"
#include "gpu/exec/rank.h"
#include "gpu/exec/staged.h"

#define FLUSH_AFTER (100 * TT_MICROSECOND)
#define SPINS_PER_POLL 32
#define POLLING_NAP TT_MILLISECOND /* for waits that may end without a wake */

static bool is_pending(tt_gpu_phase phase)
{
    return phase == TT_GPU_CONNECTING || phase == TT_GPU_READY;
}

static bool is_alive(const tt_gpu_task_list *list)
{
    return list->status == TUTTI_OK;
}

static void fail(tt_gpu_task_list *list, tutti_status status)
{
    if (status != TUTTI_OK && is_alive(list)) {
        status = tt_team_raise_own(list->gpu->team, status);
        tt_gpu_match_cancel(list);
        list->status = status;
    }
}

/* Runs one stage of a list in its context. A failure ends that list, but not the others. */
#define RUN(list, stage) fail(list, TT_CUDA_IN_CONTEXT((list)->gpu->context->handle, stage))

/* Pauses briefly. True if the caller is to report the wait. */
static bool pause_list(tt_gpu_task_list *list)
{
    if (tt_team_failed(list->gpu->team))
        fail(list, tt_team_error(list->gpu->team));
    return is_alive(list) && tt_waiter_pause(&list->waiter);
}

/* ---- Choosing launch modes ---- */

/* A rank whose device has to be known first, or -1. */
static int unknown_rank(tt_gpu *gpu, const tt_gpu_queue *queue)
{
    bool all_known = tt_gpu_sharing_update(gpu);
    if (tt_gpu_follows_host(gpu, queue->tasks->call))
        return -1;
    if (queue->peer == TT_GPU_COLLECTIVES)
        return all_known ? -1 : tt_team_local_peer(gpu->team, gpu->sharing.known);
    return tt_team_device(gpu->team, queue->peer) ? -1 : queue->peer;
}

/* Captured calls cannot match on the host: ranks capture at different times, and replay alone. */
static tt_gpu_launch_mode mode_of(const tt_gpu_task_list *list, const tt_gpu_queue *queue)
{
    const tt_gpu *gpu = list->gpu;
    if (queue->peer == gpu->team->rank || gpu->team->size == 1)
        return TT_GPU_DIRECT;
    if (list->capture || tt_gpu_follows_host(gpu, queue->tasks->call))
        return TT_GPU_SOLO;
    if (queue->peer != TT_GPU_COLLECTIVES)
        return tt_gpu_same_context(gpu, queue->peer) ? TT_GPU_DIRECT : TT_GPU_SOLO;
    if (gpu->sharing.context_ranks == gpu->team->size)
        return TT_GPU_DIRECT;
    return gpu->sharing.context_ranks > 1 && !tt_gpu_spans_machines(gpu) ? TT_GPU_JOINT
                                                                         : TT_GPU_SOLO;
}

/* Beside staged sends, a rank's sends to itself are copies in the same kernel. */
static void join_own_sends(tt_gpu_task_list *list)
{
    tt_gpu_queue *out = tt_gpu_task_list_queue(list, list->gpu->team->rank, true);
    tt_gpu_queue *in = tt_gpu_task_list_queue(list, list->gpu->team->rank, false);
    if (list->solo == TT_GPU_UNUSED || !out || !in)
        return;
    for (size_t i = 0; i < out->count; i++) {
        out->tasks[i].receive = in->tasks[i].call;
        out->tasks[i].depends |= in->tasks[i].depends;
    }
    out->mode = in->mode = TT_GPU_SOLO;
    in->count = 0;
    list->to_match -= 2;
}

static tutti_status choose_modes(tt_gpu_task_list *list)
{
    for (tt_gpu_queue *queue = list->queues; queue < tt_gpu_task_list_end(list); queue++) {
        for (int rank; is_alive(list) && (rank = unknown_rank(list->gpu, queue)) >= 0;)
            if (pause_list(list))
                tt_waiter_report(&list->waiter,
                                 &(tt_stall){.call = queue->tasks->call->signature, .peer = rank});
        tt_waiter_finish(&list->waiter);
        TT_TRY(list->status);
        queue->mode = mode_of(list, queue);
        list->to_match += queue->mode != TT_GPU_SOLO;
        if (queue->mode == TT_GPU_SOLO)
            list->solo = TT_GPU_CONNECTING;
        list->has_joint |= queue->mode == TT_GPU_JOINT;
        list->has_direct_peer |= queue->mode == TT_GPU_DIRECT &&
                                 queue->peer != list->gpu->team->rank && list->gpu->team->size > 1;
    }
    join_own_sends(list);
    atomic_init(&list->match_done, list->to_match == 0);
    return TUTTI_OK;
}

static bool share_launches(const tt_gpu_task_list *a, const tt_gpu_task_list *b)
{
    return a->gpu->context == b->gpu->context && a->capture == b->capture;
}

static bool waits_on_stream(const tt_gpu_task_list *list)
{
    return list->solo != TT_GPU_UNUSED || list->has_joint;
}

/* A launch that waits for peers must not share a stream with the group's other launches. */
static bool must_fork(tt_gpu_task_list *first, const tt_gpu_task_list *list)
{
    bool solo = false;
    bool joint = false;
    bool others = false;
    for (tt_gpu_task_list *other = first; other; other = other->next) {
        if (is_alive(other) && share_launches(other, list)) {
            solo |= other->solo != TT_GPU_UNUSED;
            joint |= other->has_joint;
            others |= other->has_direct_peer || (other->has_joint && list->has_joint &&
                                                 other->gpu->process != list->gpu->process);
        }
    }
    return others || (solo && joint);
}

/* ---- Launching ---- */

static bool is_idle(void *owner)
{
    const tt_gpu *gpu = owner;
    if (gpu->order.launching)
        return false;
    /* A graph can be launched at any time, and may then wait for another thread's launch. */
    const tt_team *team = gpu->team;
    bool replays =
        gpu->order.captured && !gpu->suspended && tt_gpu_process_has_graphs(gpu->process);
    for (int i = 0; replays && i < team->local_size; i++)
        if (i != team->local_rank &&
            tt_team_same_process(team, team->rank, tt_team_local_peer(team, i)))
            return false;
    return tt_gpu_order_state(gpu) != TUTTI_IN_PROGRESS;
}

static tutti_status begin(tt_gpu_task_list *list)
{
    tt_gpu *gpu = list->gpu;
    if (waits_on_stream(list)) {
        if (!gpu->free_blocker.owner)
            tt_gpu_free_blocker_set(&gpu->free_blocker, is_idle, gpu, false);
        gpu->order.launching = true;
        tt_gpu_resource_await_collection();
    }
    return tt_gpu_order_begin(list);
}

static tutti_status prepare_queue(tt_gpu_task_list *list, tt_gpu_queue *queue)
{
    for (; queue->prepared < queue->count; queue->prepared++) {
        tt_gpu_task *task = &queue->tasks[queue->prepared];
        tt_stall stall;
        TT_TRY(tt_gpu_plan_prepare(list->gpu, task, &stall));
        if (stall.peer >= 0) {
            list->setup = stall;
            return TUTTI_OK;
        }
        list->is_proxied |= task->cached->image.proxied_width > 0;
    }
    return TUTTI_OK;
}

/* Connects FIFOs. The first time, it also posts the direct queues for matching. */
static tutti_status advance(tt_gpu_task_list *list)
{
    list->setup.call.number = 0;
    for (tt_gpu_queue *queue = list->queues; queue < tt_gpu_task_list_end(list); queue++)
        if (queue->mode != TT_GPU_DIRECT)
            TT_TRY(prepare_queue(list, queue));
    if (list->match != TT_GPU_NOT_POSTED)
        return TUTTI_OK;
    if (list->has_joint)
        TT_TRY(tt_gpu_work_reserve(&(tt_gpu_launch_group){&list, 1, TT_GPU_JOINT}, NULL));
    if (list->to_match > list->has_joint)
        TT_TRY(tt_gpu_match_post(list, false));
    list->match = TT_GPU_POSTED;
    return TUTTI_OK;
}

static tutti_status build_staged(tt_gpu_staged_launch *launch, const tt_gpu_launch_group *group)
{
    TT_TRY(tt_gpu_staged_start(launch, group));
    for (size_t i = 0; i < group->count; i++)
        for (tt_gpu_queue *queue = group->lists[i]->queues;
             queue < tt_gpu_task_list_end(group->lists[i]); queue++) {
            if (queue->mode == TT_GPU_SOLO && queue->count > 0)
                TT_TRY(tt_gpu_staged_add(launch, group->lists[i], queue->tasks, queue->count));
        }
    return TUTTI_OK;
}

static tutti_status launch_staged(const tt_gpu_launch_group *group)
{
    tt_gpu_staged_launch launch;
    TT_TRY(build_staged(&launch, group));
    for (size_t i = 0; i < group->count; i++)
        if (group->lists[i]->is_proxied)
            TT_TRY(tt_gpu_proxy_expect(group->lists[i]));
    TT_TRY(tt_gpu_staged_finish(&launch));
    if (group->final)
        group->lists[0]->completion_launched = true;
    return TUTTI_OK;
}

/* Building a launch also maps its zero-copy buffers. */
static tutti_status reserve_staged(const tt_gpu_launch_group *group)
{
    tt_gpu_staged_launch launch;
    TT_TRY(build_staged(&launch, group));
    return tt_gpu_staged_reserve(&launch);
}

/* Takes the solo calls of all lists that share the leader's launches to their next phase. */
static tutti_status advance_together(tt_gpu_task_list *leader)
{
    tt_gpu_task_list *lists[TT_GPU_MAX_RANKS];
    tt_gpu_launch_group group = {lists, 0, TT_GPU_SOLO};
    tt_gpu_phase phase = leader->solo;
    for (tt_gpu_task_list *list = leader; list; list = list->next) {
        if (!is_alive(list) || list->solo != phase || !share_launches(list, leader))
            continue;
        if (group.count == TT_GPU_MAX_RANKS)
            return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "a group can span %d communicators on one GPU",
                           TT_GPU_MAX_RANKS);
        lists[group.count++] = list;
    }
    group.final = group.count == 1 && !leader->forked;
    tutti_status status = TUTTI_OK;
    if (phase == TT_GPU_READY)
        status = launch_staged(&group);
    else if (leader->first->next)
        status = reserve_staged(&group);
    for (size_t i = 0; i < group.count; i++) {
        lists[i]->solo = phase == TT_GPU_READY ? TT_GPU_LAUNCHED : TT_GPU_READY;
        fail(lists[i], status);
    }
    return status;
}

static bool all_are_connected(const tt_gpu_task_list *first)
{
    for (const tt_gpu_task_list *list = first; list; list = list->next)
        if (is_alive(list) && list->setup.call.number != 0)
            return false;
    return true;
}

static void launch_connected(tt_gpu_task_list *first)
{
    for (tt_gpu_task_list *list = first; list; list = list->next)
        if (is_alive(list) && list->solo == TT_GPU_CONNECTING)
            RUN(list, advance_together(list));
    for (tt_gpu_task_list *list = first; list; list = list->next) {
        list->is_connected = true;
        if (is_alive(list) && list->has_joint)
            RUN(list, tt_gpu_match_post(list, list->match == TT_GPU_FLUSHED));
        if (is_alive(list) && list->solo == TT_GPU_READY)
            RUN(list, advance_together(list));
    }
}

/* ---- Waiting ---- */

static bool is_waiting(const tt_gpu_task_list *list)
{
    return is_alive(list) && (is_pending(list->solo) || !tt_gpu_match_is_done(list));
}

/* Spins first, since a match usually takes less time than a yield. */
static void wait_briefly(tt_gpu_task_list *list, int64_t since)
{
    bool may_spin = list->match != TT_GPU_FLUSHED && tt_now() - since < FLUSH_AFTER;
    if (may_spin && !list->gpu->team->crowded) {
        for (int spins = 0; spins < SPINS_PER_POLL && !tt_gpu_match_is_done(list); spins++)
            tt_relax();
        return;
    }
    if (!may_spin && list->match != TT_GPU_FLUSHED) {
        list->match = TT_GPU_FLUSHED;
        RUN(list, tt_gpu_match_post(list, true));
        return;
    }
    bool sets_up = list->setup.call.number != 0;
    uint32_t steps = atomic_load_explicit(&list->gpu->connections.steps, memory_order_relaxed);
    if (sets_up && steps != list->setup_steps)
        tt_waiter_finish(&list->waiter);
    list->setup_steps = steps;
    list->waiter.max_sleep = sets_up || list->first->next ? POLLING_NAP : 0;
    tt_stall stall = list->setup;
    if (pause_list(list) && (sets_up || tt_gpu_match_stall(list, &stall)))
        tt_waiter_report(&list->waiter, &stall);
}

static void progress(tt_gpu_task_list *first)
{
    int64_t since = tt_now();
    for (bool waiting = true; waiting;) {
        for (tt_gpu_task_list *list = first; list; list = list->next) {
            if (is_waiting(list) &&
                (list->match == TT_GPU_NOT_POSTED || list->setup.call.number != 0))
                RUN(list, advance(list));
        }
        if (first && !first->is_connected && all_are_connected(first))
            launch_connected(first);
        waiting = false;
        for (tt_gpu_task_list *list = first; list; list = list->next) {
            if (is_waiting(list))
                wait_briefly(list, since);
            else
                tt_waiter_finish(&list->waiter);
            waiting |= is_waiting(list);
        }
    }
    for (const tt_gpu_task_list *list = first; list; list = list->next)
        if (is_alive(list))
            tt_gpu_stats_add(list, since);
}

static tutti_status open_list(tt_gpu_task_list *list, const tt_gpu_batch *batch)
{
    tt_gpu_plan_cache_trim(batch->gpu);
    TT_TRY(tt_gpu_task_list_open(list, batch));
    TT_TRY(TT_CUDA_IN_CONTEXT(batch->gpu->context->handle, tt_gpu_order_list_streams(list)));
    return choose_modes(list);
}

static void close_list(tt_gpu_task_list *list)
{
    tt_waiter_finish(&list->waiter);
    if (list->begun)
        RUN(list, tt_gpu_order_end(list));
    if (list->gpu->free_blocker.owner)
        list->gpu->order.launching = false;
}

tutti_status tt_gpu_enqueue(const tt_gpu_batch *batches, size_t count)
{
    tt_gpu_task_list *first = count > 0 ? &batches[0].gpu->list : NULL;
    for (size_t i = 0; i < count; i++) {
        tt_gpu_task_list *list = &batches[i].gpu->list;
        fail(list, open_list(list, &batches[i]));
        list->first = first;
        list->next = i + 1 < count ? &batches[i + 1].gpu->list : NULL;
    }
    for (tt_gpu_task_list *list = first; list; list = list->next) {
        if (is_alive(list)) {
            list->forked = waits_on_stream(list) && must_fork(first, list);
            RUN(list, begin(list));
        }
    }
    progress(first);
    for (tt_gpu_task_list *list = first; list; list = list->next) {
        close_list(list);
    }
    for (tt_gpu_task_list *list = first; list; list = list->next) {
        if (!is_alive(list))
            return tt_team_error(list->gpu->team);
    }
    return TUTTI_OK;
}
