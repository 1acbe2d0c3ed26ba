#include "gpu/exec/match.h"

#include "gpu/buffers.h"
#include "gpu/exec/direct.h"
#include "gpu/exec/rank.h"
#include "gpu/exec/staged.h"

/* The task lists of one launch; the first is the calling thread's. The process's lock is held. */
typedef struct {
    tt_gpu_task_list *lists[TT_GPU_MAX_RANKS];
    tt_gpu_launch_group group;
} match;

static tt_gpu_task_list *list_of(const tt_gpu_task_list *own, int rank)
{
    return tt_gpu_in_process(own->gpu, rank)->list;
}

/* Returns the number of posted lists. */
static int post_list(tt_gpu_task_list *list)
{
    tt_gpu_process *process = list->gpu->process;
    tt_gpu_in_process(list->gpu, list->rank)->list = list;
    return ++process->posted_lists;
}

static void remove_list(const tt_gpu_task_list *list)
{
    tt_gpu_process *process = list->gpu->process;
    tt_gpu_in_process(list->gpu, list->rank)->list = NULL;
    process->posted_lists--;
}

static size_t left_in(const tt_gpu_queue *queue)
{
    return queue && queue->posted && !queue->mismatched ? queue->count - queue->launched : 0;
}

static tt_gpu_queue *collectives_of(const tt_gpu_task_list *list)
{
    return list && list->queues[0].peer == TT_GPU_COLLECTIVES ? list->queues : NULL;
}

static tt_gpu_queue *counterpart_of(const tt_gpu_task_list *list, const tt_gpu_queue *queue)
{
    const tt_gpu_task_list *other = list_of(list, queue->peer);
    return other ? tt_gpu_task_list_queue(other, list->rank, !queue->sends) : NULL;
}

/* A rank of this context that has posted no match for the queue's next call, or -1. */
static int missing_peer(const tt_gpu_task_list *list, const tt_gpu_queue *queue)
{
    if (queue->peer != TT_GPU_COLLECTIVES)
        return left_in(counterpart_of(list, queue)) ? -1 : queue->peer;
    for (int rank = 0; rank < list->gpu->team->size; rank++)
        if (tt_gpu_same_context(list->gpu, rank) && !left_in(collectives_of(list_of(list, rank))))
            return rank;
    return -1;
}

static bool is_matched(const tt_gpu_task_list *list, const tt_gpu_queue *queue)
{
    /* A list that is posted without the lock must not be used before `posted_lists` includes it. */
    if (!left_in(queue) || (queue->peer == TT_GPU_COLLECTIVES &&
                            list->gpu->process->posted_lists < list->gpu->sharing.context_ranks))
        return false;
    return missing_peer(list, queue) < 0;
}

static void add_to_launch(match *m, tt_gpu_task_list *list)
{
    if (!list->in_launch)
        m->lists[m->group.count++] = list;
    list->in_launch = true;
}

static void add_peers_to_launch(match *m, const tt_gpu_queue *queue)
{
    const tt_gpu_task_list *own = m->lists[0];
    if (queue->peer != TT_GPU_COLLECTIVES) {
        add_to_launch(m, list_of(own, queue->peer));
        return;
    }
    for (int rank = 0; rank < own->gpu->team->size; rank++)
        if (tt_gpu_same_context(own->gpu, rank))
            add_to_launch(m, list_of(own, rank));
    /* The calls are in other cores' caches. Fetching them overlaps with joining the streams. */
    for (size_t i = 1; i < m->group.count; i++) {
        const tt_gpu_queue *theirs = m->lists[i]->queues;
        const tt_call *call = theirs->tasks[theirs->launched].call;
        __builtin_prefetch(call);
        __builtin_prefetch(&call->unit);
    }
}

/* Waiting for all of a list's matches turns an all-to-all of sends and receives into one launch. */
static bool wants_launch(const tt_gpu_task_list *list)
{
    for (size_t i = 0; i < list->queue_count && !list->flush; i++)
        if (list->queues[i].mode == TT_GPU_DIRECT && left_in(&list->queues[i]) &&
            !is_matched(list, &list->queues[i]))
            return false;
    return true;
}

static void advance(tt_gpu_task_list *list, tt_gpu_queue *queue, size_t calls)
{
    queue->launched += calls;
    list->matched += calls > 0 && queue->launched == queue->count;
}

static const tt_call *next_call(const tt_gpu_queue *queue, size_t ahead)
{
    return queue->tasks[queue->launched + ahead].call;
}

/* Whether the call has a part from `sender` to `receiver` whose size only those two know. */
static bool has_pairwise_part(const tt_signature *call, int sender, int receiver)
{
    return tt_kind_is_pairwise(call->kind) &&
           (!TT_KIND_HAS(call->kind, TT_KIND_FROM_ROOT) || sender == call->root) &&
           (!TT_KIND_HAS(call->kind, TT_KIND_TO_ROOT) || receiver == call->root);
}

/* Compares what the queue's call expects from `peer` with that rank's call. A mismatch is final. */
static bool accepts(tt_gpu_task_list *list, tt_gpu_queue *queue, size_t ahead, int peer,
                    const tt_call *theirs)
{
    const tt_call *own = next_call(queue, ahead);
    int ranks = list->gpu->team->size;
    bool uneven = own->signature.kind == theirs->signature.kind &&
                  has_pairwise_part(&own->signature, peer, list->rank);
    uint64_t expected = uneven ? tt_gpu_block_of(own, ranks, TT_OUT, peer).bytes : 0;
    uint64_t given = uneven ? tt_gpu_block_of(theirs, ranks, TT_IN, list->rank).bytes : 0;
    uint64_t due = tt_tag_add_bytes(tt_signature_tag(&own->signature), expected);
    uint64_t seen = tt_tag_add_bytes(tt_signature_tag(&theirs->signature), given);
    if (tt_tags_match(seen, due))
        return true;
    queue->mismatched = true;
    list->mismatch = (tt_stall){.call = own->signature,
                                .seen_tag = seen,
                                .due_tag = due,
                                .due_bytes = tt_signature_bytes(&own->signature) + expected,
                                .peer = peer,
                                .refused = true};
    return false;
}

static bool collective_matches(const match *m, size_t ahead)
{
    const tt_signature *first = &next_call(collectives_of(m->lists[0]), ahead)->signature;
    for (size_t i = 0; i < m->group.count; i++) {
        const tt_call *theirs = next_call(collectives_of(m->lists[i]), ahead);
        /* Every rank has accepted the first call, and so accepts any with the same description. */
        if (i > 0 && !tt_kind_is_pairwise(first->kind) &&
            theirs->signature.description == first->description)
            continue;
        for (size_t j = 0; j < m->group.count; j++)
            if (!accepts(m->lists[j], collectives_of(m->lists[j]), ahead, m->lists[i]->rank,
                         theirs))
                return false;
    }
    return true;
}

/* How many of their next collectives all ranks of the context have posted and agree on. */
static size_t matching_collectives(const match *m)
{
    size_t posted = SIZE_MAX;
    for (size_t i = 0; i < m->group.count; i++)
        posted = TT_MIN(posted, left_in(collectives_of(m->lists[i])));
    size_t matching = 0;
    while (matching < posted && collective_matches(m, matching))
        matching++;
    return matching;
}

static tutti_status add_collectives(const match *m)
{
    const tt_gpu_task *tasks[TT_GPU_MAX_RANKS];
    for (size_t left = matching_collectives(m); left > 0; left--) {
        for (size_t i = 0; i < m->group.count; i++) {
            tt_gpu_queue *queue = collectives_of(m->lists[i]);
            tasks[m->lists[i]->rank] = &queue->tasks[queue->launched];
            advance(m->lists[i], queue, 1);
        }
        TT_TRY(tt_gpu_direct_add_collective(&m->group, tasks));
    }
    return TUTTI_OK;
}

/* Adds all of this list's receives from ranks of the launch, whose streams are joined anyway. */
static tutti_status add_receives(const match *m, tt_gpu_task_list *list)
{
    for (tt_gpu_queue *in = list->queues; in < tt_gpu_task_list_end(list); in++) {
        if (in->peer == TT_GPU_COLLECTIVES || in->sends || !is_matched(list, in))
            continue;
        tt_gpu_task_list *sender = list_of(list, in->peer);
        tt_gpu_queue *out = counterpart_of(list, in);
        while (sender->in_launch && left_in(in) && left_in(out) &&
               accepts(list, in, 0, in->peer, next_call(out, 0))) {
            TT_TRY(tt_gpu_direct_add_transfer(&m->group, &out->tasks[out->launched],
                                              &in->tasks[in->launched]));
            advance(sender, out, 1);
            advance(list, in, 1);
        }
    }
    return TUTTI_OK;
}

/* After a failed staged call, the kernel that sets a rank's completion flag holds the stream. It
 * must not hold other ranks' streams too, so ranks that made staged calls get a kernel each. */
static void assign_completions(match *m)
{
    bool may_hold = false;
    for (size_t i = 0; i < m->group.count; i++)
        may_hold |= m->lists[i]->gpu->free_blocker.owner != NULL;
    m->group.final = true;
    for (size_t i = 0; i < m->group.count; i++) {
        tt_gpu_task_list *list = m->lists[i];
        list->completion_due = list->matched == list->queue_count && !list->forked &&
                               (!may_hold || m->group.count == 1);
    }
}

static tutti_status launch_direct(match *m)
{
    tt_gpu_task_list *own = m->lists[0];
    bool has_collectives = false;
    for (const tt_gpu_queue *queue = own->queues; queue < tt_gpu_task_list_end(own); queue++) {
        if (queue->mode == TT_GPU_DIRECT && is_matched(own, queue)) {
            add_peers_to_launch(m, queue);
            has_collectives |= queue->peer == TT_GPU_COLLECTIVES;
        }
    }
    bool wanted = false;
    for (size_t i = 0; i < m->group.count && !wanted; i++)
        wanted = wants_launch(m->lists[i]);
    if (!wanted)
        return TUTTI_OK;

    TT_TRY(tt_gpu_direct_start(&m->group));
    if (has_collectives)
        TT_TRY(add_collectives(m));
    for (size_t i = 0; i < m->group.count; i++)
        TT_TRY(add_receives(m, m->lists[i]));
    assign_completions(m);
    return tt_gpu_direct_finish(&m->group);
}

static tutti_status launch_joint(match *m)
{
    add_peers_to_launch(m, collectives_of(m->lists[0]));
    size_t calls = matching_collectives(m);
    if (calls == 0)
        return TUTTI_OK;
    tt_gpu_staged_launch launch;
    TT_TRY(tt_gpu_staged_start(&launch, &m->group));
    for (size_t i = 0; i < m->group.count; i++) {
        tt_gpu_queue *queue = collectives_of(m->lists[i]);
        TT_TRY(tt_gpu_staged_add(&launch, m->lists[i], &queue->tasks[queue->launched], calls));
        advance(m->lists[i], queue, calls);
        m->lists[i]->launched = true;
    }
    return tt_gpu_staged_finish(&launch);
}

/* Removes all lists before releasing any, so that their next posts do not contend with this. */
static void release_lists(match *m, bool launch_succeeded)
{
    const tt_team *team = m->lists[0]->gpu->team;
    uint16_t launcher = m->lists[0]->rank;
    size_t leaving = 0;
    for (size_t i = 0; i < m->group.count; i++) {
        tt_gpu_task_list *list = m->lists[i];
        if (list->completion_due && launch_succeeded)
            list->completion_launched = true;
        list->completion_due = false;
        list->in_launch = false;
        if (launch_succeeded && list->matched == list->to_match) {
            remove_list(list);
            list->launcher = launcher;
            m->lists[leaving++] = list;
        }
    }
    for (size_t i = 0; i < leaving; i++) {
        int rank = m->lists[i]->rank;
        /* Release: pairs with tt_gpu_match_is_done, and returns the list to its own thread. */
        atomic_store_explicit(&m->lists[i]->match_done, true, memory_order_release);
        tt_wake(team, rank);
    }
}

static tutti_status launch_matched(tt_gpu_task_list *own, tt_gpu_launch_mode mode)
{
    match m;
    m.lists[0] = own;
    m.group = (tt_gpu_launch_group){m.lists, 1, mode};
    own->in_launch = true;
    tutti_status status = mode == TT_GPU_DIRECT ? launch_direct(&m) : launch_joint(&m);
    /* Raised under the lock, so that nobody matches calls that were counted but never launched. */
    if (status != TUTTI_OK)
        status = tt_team_raise_own(own->gpu->team, status);
    release_lists(&m, status == TUTTI_OK);
    return status;
}

static tutti_status post_locked(tt_gpu_task_list *list, bool flush)
{
    if (tt_gpu_match_is_done(list))
        return TUTTI_OK;
    if (tt_team_failed(list->gpu->team))
        return tt_team_error(list->gpu->team);
    if (!list_of(list, list->rank))
        post_list(list);
    list->flush = flush;
    bool direct_matched = false;
    for (tt_gpu_queue *queue = list->queues; queue < tt_gpu_task_list_end(list); queue++)
        queue->posted =
            queue->mode == TT_GPU_DIRECT || (queue->mode == TT_GPU_JOINT && list->is_connected);
    for (tt_gpu_queue *queue = list->queues; queue < tt_gpu_task_list_end(list); queue++)
        direct_matched |= queue->mode == TT_GPU_DIRECT && is_matched(list, queue);
    if (direct_matched)
        TT_TRY(launch_matched(list, TT_GPU_DIRECT));
    if (list->queues[0].mode == TT_GPU_JOINT && is_matched(list, list->queues))
        TT_TRY(launch_matched(list, TT_GPU_JOINT));
    return TUTTI_OK;
}

tutti_status tt_gpu_match_post(tt_gpu_task_list *list, bool flush)
{
    /* Collectives cannot launch until all ranks have posted, so only the last takes the lock. */
    if (list->match == TT_GPU_NOT_POSTED && list->queue_count == 1 && collectives_of(list) &&
        list->queues->mode == TT_GPU_DIRECT) {
        list->queues->posted = true;
        if (post_list(list) < list->gpu->sharing.context_ranks)
            return TUTTI_OK;
    }
    tt_gpu_process_lock(list->gpu->process);
    tutti_status status = post_locked(list, flush);
    tt_gpu_process_unlock(list->gpu->process);
    return status;
}

bool tt_gpu_match_stall(tt_gpu_task_list *list, tt_stall *stall)
{
    tt_gpu_process_lock(list->gpu->process);
    *stall = list->mismatch;
    for (size_t i = 0; i < list->queue_count && stall->call.number == 0; i++) {
        const tt_gpu_queue *queue = &list->queues[i];
        if (left_in(queue))
            *stall = (tt_stall){.call = next_call(queue, 0)->signature,
                                .peer = missing_peer(list, queue)};
    }
    tt_gpu_process_unlock(list->gpu->process);
    return stall->call.number != 0;
}

void tt_gpu_match_cancel(tt_gpu_task_list *list)
{
    tt_gpu_process_lock(list->gpu->process);
    if (list_of(list, list->rank))
        remove_list(list);
    tt_gpu_process_unlock(list->gpu->process);
}
