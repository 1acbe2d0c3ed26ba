#include "api/group.h"

#include "api/call.h"
#include "base/outcome.h"
#include "base/system.h"
#include "comm/worker.h"

#define MAX_DEPTH 65536

/* An init or a split that the group's end waits for. */
typedef struct pending_init {
    struct pending_init *next;
    tutti_comm *comm; /* NULL until a split has all ranks' colors and keys */
    tt_split split;
    tutti_comm **part; /* NULL for an init */
} pending_init;

typedef struct {
    int depth;
    tutti_comm *first;
    tutti_comm *last;
    pending_init *pending_inits;
    uint64_t thread; /* tt_thread_id or 0; cached here, so that a call looks up one thread-local */
} group;

static _Thread_local group open_group;

bool tt_group_is_open(void)
{
    return open_group.depth > 0;
}

bool tt_group_holds(const tutti_comm *comm)
{
    for (const pending_init *pending = open_group.pending_inits; pending; pending = pending->next)
        if (pending->comm == comm)
            return true;
    return comm->group != NULL;
}

static void add_comm(group *mine, tutti_comm *comm)
{
    if (comm->group)
        return;
    comm->group = mine;
    comm->group_thread = pthread_self();
    comm->next_in_group = NULL;
    *(mine->first ? &mine->last->next_in_group : &mine->first) = comm;
    mine->last = comm;
}

void tt_group_record_failure(tutti_comm *comm)
{
    if (tt_group_is_open())
        add_comm(&open_group, comm);
}

TT_COLD static void record_thread(group *mine, tutti_comm *comm)
{
    mine->thread = tt_thread_id();
    tt_users_add(&comm->monitor.users, mine->thread);
}

static bool is_in_another_group(const tutti_comm *comm)
{
    return TT_UNLIKELY(comm->group) && !pthread_equal(comm->group_thread, pthread_self());
}

tutti_status tt_group_check_thread(const tutti_comm *comm, tt_kind kind)
{
    if (TT_LIKELY(!is_in_another_group(comm)))
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: another thread has a group open on this communicator",
                   tt_kind_name(kind));
}

tutti_status tt_call_skip(tutti_comm *comm, tt_signature call, tt_skip reason)
{
    if (is_in_another_group(comm) || comm->queued == TT_MAX_GROUP_CALLS) {
        /* Relaxed: the counter publishes no other data. The group's end reads it. */
        atomic_fetch_add_explicit(&comm->unqueued_skips, 1, memory_order_relaxed);
        return TUTTI_OK;
    }
    tt_call skip = tt_skip_of(call, reason);
    record_thread(&open_group, comm);
    if (!tt_group_is_open())
        return tt_comm_issue_skip(comm, skip);
    add_comm(&open_group, comm);
    return tt_comm_queue(comm, &skip);
}

tutti_status tt_group_submit(tutti_comm *comm, tt_call *call)
{
    group *mine = &open_group;
    /* Without this, the compiler calls __tls_get_addr again at each use. */
    __asm__("" : "+r"(mine));
    TT_TRY(tt_group_check_thread(comm, call->signature.kind));
    if (TT_UNLIKELY(comm->monitor.users.latest != mine->thread))
        record_thread(mine, comm);
    if (mine->depth == 0)
        return tt_comm_issue(comm, call);
    if (comm->queued == TT_MAX_GROUP_CALLS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "%s: a group holds at most %zu calls of one communicator",
                       tt_kind_name(call->signature.kind), TT_MAX_GROUP_CALLS);
    add_comm(mine, comm);
    return tt_comm_queue(comm, call);
}

static void add_pending(pending_init *pending)
{
    pending->next = open_group.pending_inits;
    open_group.pending_inits = pending;
}

tutti_status tt_group_join(tutti_comm *comm)
{
    if (!tt_group_is_open() && !comm->options.nonblocking)
        return tt_comm_join(comm);
    TT_TRY(tt_comm_join_in_background(comm));
    if (!tt_group_is_open())
        return TUTTI_IN_PROGRESS;
    pending_init *pending = calloc(1, sizeof *pending);
    if (!pending) {
        tt_comm_abort(comm);
        return TT_FAIL_SYSTEM("cannot allocate a group");
    }
    pending->comm = comm;
    add_pending(pending);
    return TUTTI_OK;
}

static tutti_status queue_split(tutti_comm *parent, int color, int key, const tutti_config *config,
                                tutti_comm **part)
{
    pending_init *pending = calloc(1, sizeof *pending);
    if (!pending)
        return tt_team_raise_own(&parent->team, TT_FAIL_SYSTEM("cannot allocate a split"));
    pending->part = part;
    tt_call gather;
    tutti_status status = tt_split_begin(&pending->split, parent, color, key, config, &gather);
    if (status == TUTTI_OK)
        status = tt_group_submit(parent, &gather);
    if (status == TUTTI_OK) {
        add_pending(pending);
    } else {
        tt_split_end(&pending->split);
        free(pending);
    }
    return status;
}

tutti_status tt_group_split(tutti_comm *parent, int color, int key, const tutti_config *config,
                            tutti_comm **part)
{
    TT_TRY(tt_call_end(parent, TT_ALLGATHER, tutti_group_begin()));
    tutti_status status =
        tt_call_end(parent, TT_ALLGATHER, queue_split(parent, color, key, config, part));
    tutti_status ended = tutti_group_end();
    return status == TUTTI_OK ? ended : status;
}

static tutti_status start_split_comm(pending_init *pending, bool is_only)
{
    tutti_status status = tt_split_create(&pending->split, &pending->comm);
    if (status != TUTTI_OK)
        return tt_team_raise_own(&pending->split.parent->team, status);
    tutti_comm *part = pending->comm;
    /* Release: as in init, another thread may read the handle to abort it. */
    __atomic_store_n(pending->part, part, __ATOMIC_RELEASE);
    if (!part)
        return TUTTI_OK;
    return is_only && !part->options.nonblocking ? tt_comm_join(part)
                                                 : tt_comm_join_in_background(part);
}

/* Returns whether a non-blocking init is still in progress. */
static bool finish_pending_inits(pending_init *pending_inits, tt_outcome *outcome)
{
    for (pending_init *pending = pending_inits; pending; pending = pending->next) {
        if (!pending->part)
            continue;
        /* Even if another call of the group failed, ranks that got this one's color and key wait
         * for it. */
        if (outcome->status == TUTTI_OK || tt_split_has_gathered(&pending->split))
            tt_outcome_add(outcome, start_split_comm(pending, !pending_inits->next));
        tt_split_end(&pending->split);
    }
    bool in_progress = false;
    while (pending_inits) {
        pending_init *pending = pending_inits;
        pending_inits = pending->next;
        if (pending->comm && pending->comm->options.nonblocking)
            in_progress = true;
        else if (pending->comm)
            tt_outcome_add(outcome, tt_comm_await_join(pending->comm));
        free(pending);
    }
    return in_progress;
}

static tutti_status end_outermost(tutti_request *request)
{
    group ended = open_group;
    open_group = (group){.thread = ended.thread};
    /* A split needs the result of its all-gather now, so the flush cannot be asynchronous. */
    tutti_status status =
        ended.first ? tt_comm_flush(ended.first, ended.pending_inits ? NULL : request) : TUTTI_OK;
    if (!ended.pending_inits)
        return status;
    tt_outcome outcome = {TUTTI_OK};
    tt_outcome_add(&outcome, status);
    bool in_progress = finish_pending_inits(ended.pending_inits, &outcome);
    TT_TRY(tt_outcome_end(&outcome));
    return in_progress && !request ? TUTTI_IN_PROGRESS : TUTTI_OK;
}

tutti_status tutti_group_begin(void)
{
    if (open_group.depth == MAX_DEPTH)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "tutti_group_begin: groups nest at most %d deep",
                       MAX_DEPTH);
    open_group.depth++;
    return TUTTI_OK;
}

tutti_status tutti_group_end(void)
{
    if (open_group.depth == 0)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_group_end: this thread has no open group");
    return --open_group.depth == 0 ? end_outermost(NULL) : TUTTI_OK;
}

tutti_status tutti_group_end_async(tutti_request **request)
{
    TT_REQUIRE(request);
    *request = NULL;
    if (open_group.depth != 1)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_group_end_async: %s",
                       open_group.depth ? "only an outermost group can end with a request"
                                        : "this thread has no open group");
    tutti_request *made = NULL;
    tt_outcome outcome = {TUTTI_OK};
    /* Without a request the group still ends, and its calls run now. */
    tt_outcome_add(&outcome, tt_request_create(&made));
    tt_outcome_add(&outcome, end_outermost(made));
    if (outcome.status == TUTTI_OK)
        *request = made;
    else if (made)
        tt_request_wait(made); /* the calls that started still use the caller's buffers */
    return tt_outcome_end(&outcome);
}

tutti_status tutti_test(tutti_request *request)
{
    TT_REQUIRE(request);
    return tt_request_test(request);
}

tutti_status tutti_wait(tutti_request *request)
{
    TT_REQUIRE(request);
    return tt_request_wait(request);
}
