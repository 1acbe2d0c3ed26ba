#include "group.h"

#include <stdlib.h>

#define MAX_DEPTH 65536
#define FIRST_CAPACITY 8

typedef struct pending_init {
    struct pending_init *next;
    const char *function;
    handle *child;
    child_job *job;
    bool blocking;
} pending_init;

typedef struct {
    int depth;
    ncclResult_t first_error;
    call *calls;
    size_t count, capacity;
    pending_init *inits, *last_init;
} group;

static _Thread_local group open_group;

bool group_is_open(void)
{
    return open_group.depth > 0;
}

ncclResult_t group_record(ncclResult_t result)
{
    if (group_is_open() && result != ncclInProgress)
        open_group.first_error = first_failure(open_group.first_error, result);
    return result;
}

ncclResult_t group_add_call(const call *checked)
{
    group *mine = &open_group;
    if (mine->count == mine->capacity) {
        size_t capacity = mine->capacity ? 2 * mine->capacity : FIRST_CAPACITY;
        call *grown = realloc(mine->calls, capacity * sizeof *grown);
        if (!grown) {
            call_skip(checked);
            handle_release(checked->comm);
            return group_record(OUT_OF_MEMORY(checked->function));
        }
        mine->calls = grown;
        mine->capacity = capacity;
    }
    mine->calls[mine->count++] = *checked;
    return ncclSuccess;
}

static ncclResult_t issue_together(const call *calls, size_t count)
{
    if (count <= 1)
        return count ? call_issue(calls) : ncclSuccess;
    TRY(result_of(tutti_group_begin(), "ncclGroupEnd"));
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < count; i++)
        result = first_failure(result, call_issue(&calls[i]));
    return first_failure(result, result_of(tutti_group_end(), "ncclGroupEnd"));
}

static void cancel(const pending_init *pending, ncclResult_t reason)
{
    if (pending->job)
        child_job_free(pending->job);
    else
        tutti_abort(pending->child->inner);
    handle_fail(pending->child, reason);
}

/* Starts all before waiting for any, since one thread may be initializing every rank. */
static ncclResult_t finish_inits(pending_init *inits, ncclResult_t earlier)
{
    for (pending_init *pending = inits; pending; pending = pending->next) {
        if (earlier != ncclSuccess)
            cancel(pending, earlier);
        else if (pending->job)
            child_job_start(pending->job);
    }
    ncclResult_t result = earlier;
    bool in_progress = false;
    while (inits) {
        pending_init *pending = inits;
        inits = pending->next;
        if (pending->blocking)
            result =
                first_failure(result, handle_await_ready(pending->function, pending->child, 0));
        in_progress |= !pending->blocking;
        handle_release(pending->child);
        free(pending);
    }
    return result == ncclSuccess && in_progress ? ncclInProgress : result;
}

static ncclResult_t end(const char *function, bool simulated)
{
    group *mine = &open_group;
    if (mine->depth == 0)
        return REFUSE(ncclInvalidUsage, function, "this thread has no open group");
    if (--mine->depth > 0)
        return ncclSuccess;
    group ended = *mine;
    *mine = (group){0};
    ncclResult_t result = ended.first_error;
    if (simulated)
        result = REFUSE(ncclInvalidUsage, function,
                        "Tutti does not support time estimates; the group's calls were dropped");
    /* As in NCCL, one refused call drops its whole group, and the dropped collectives count as
     * skipped. A simulated group's calls do not count. */
    bool skips = result != ncclSuccess && !simulated;
    if (result == ncclSuccess)
        result = issue_together(ended.calls, ended.count);
    for (size_t i = 0; i < ended.count; i++) {
        if (skips)
            call_skip(&ended.calls[i]);
        handle_release(ended.calls[i].comm);
    }
    free(ended.calls);
    return ended.inits ? finish_inits(ended.inits, result) : result;
}

static ncclResult_t append_init(pending_init initial)
{
    pending_init *pending = malloc(sizeof *pending);
    if (!pending) {
        ncclResult_t result = OUT_OF_MEMORY(initial.function);
        cancel(&initial, result);
        handle_release(initial.child);
        return group_record(result);
    }
    *pending = initial;
    *(open_group.inits ? &open_group.last_init->next : &open_group.inits) = pending;
    open_group.last_init = pending;
    return ncclSuccess;
}

ncclResult_t group_add_init(const char *function, handle *child, child_job *job, ncclComm_t *made)
{
    bool blocking = (job && job->kind != GROWN ? job->parent : child)->settings.blocking;
    handle_retain(child);
    open_group.depth++;
    ncclResult_t result = append_init((pending_init){NULL, function, child, job, blocking});
    result = first_failure(result, end(function, false));
    if (result != ncclSuccess && result != ncclInProgress) {
        /* Atomic, as another thread may be polling *made. Relaxed, as NULL publishes nothing. */
        __atomic_store_n(made, NULL, __ATOMIC_RELAXED);
        handle_close(child);
    }
    handle_release(child);
    return result;
}

ncclResult_t ncclGroupStart(void)
{
    if (open_group.depth == MAX_DEPTH)
        return REFUSE(ncclInvalidUsage, __func__, "groups nest at most %d deep", MAX_DEPTH);
    open_group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    return end(__func__, false);
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate)
{
    (void)estimate;
    return end(__func__, true);
}
