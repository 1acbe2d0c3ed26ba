#include "api/group.h"

#include "api/call.h"
#include "base/outcome.h"
#include "base/system.h"
#include "comm/worker.h"

#define MAX_DEPTH 65536

typedef struct {
    int depth;
    tutti_comm *first;
    tutti_comm *last;
    tt_pending_init *pending_inits;
    uint64_t thread; /* tt_thread_id or 0; cached here, so that a call looks up one thread-local */
} group;

static _Thread_local group open_group;

bool tt_group_is_open(void)
{
    return open_group.depth > 0;
}

tt_pending_init **tt_group_pending_inits(void)
{
    return &open_group.pending_inits;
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

void tt_group_record_thread(tutti_comm *comm)
{
    record_thread(&open_group, comm);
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

static tutti_status end_outermost(tutti_request *request)
{
    group ended = open_group;
    open_group = (group){.thread = ended.thread};
    /* A split needs the result of its all-gather now, so the flush cannot be asynchronous. */
    tutti_status status =
        ended.first ? tt_comm_flush(ended.first, ended.pending_inits ? NULL : request) : TUTTI_OK;
    if (!ended.pending_inits)
        return status;
    status = tt_pending_inits_finish(ended.pending_inits, status);
    return status == TUTTI_IN_PROGRESS && request ? TUTTI_OK : status;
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
