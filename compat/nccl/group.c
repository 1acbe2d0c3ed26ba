#include "group.h"

#include <stdlib.h>

#define MAX_DEPTH 65536
#define FIRST_CAPACITY 8

typedef struct birth {
    struct birth *next;
    const char *function;
    handle *child;
    offspring *job;
    bool blocking;
} birth;

typedef struct {
    int depth;
    ncclResult_t refusal;
    call *calls;
    size_t count, capacity;
    birth *births, *last_birth;
} group;

static _Thread_local group open_group;

bool group_is_open(void)
{
    return open_group.depth > 0;
}

ncclResult_t group_note(ncclResult_t result)
{
    if (group_is_open() && result != ncclInProgress)
        open_group.refusal = first_failure(open_group.refusal, result);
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
            return group_note(OUT_OF_MEMORY(checked->function));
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

static void cancel(const birth *pending, ncclResult_t reason)
{
    if (pending->job)
        offspring_free(pending->job);
    else
        tutti_abort(pending->child->inner);
    handle_fail(pending->child, reason);
}

/* All start before any is waited for, since one thread may be making every rank. */
static ncclResult_t finish_births(birth *births, ncclResult_t earlier)
{
    for (birth *pending = births; pending; pending = pending->next) {
        if (earlier != ncclSuccess)
            cancel(pending, earlier);
        else if (pending->job)
            offspring_start(pending->job);
    }
    ncclResult_t result = earlier;
    bool in_progress = false;
    while (births) {
        birth *pending = births;
        births = pending->next;
        if (pending->blocking)
            result = first_failure(result, handle_settle(pending->function, pending->child, 0));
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
    ncclResult_t result = ended.refusal;
    if (simulated)
        result = REFUSE(ncclInvalidUsage, function,
                        "Tutti does not support time estimates; the group's calls were dropped");
    /* As in NCCL, one refused call stops its whole group. A simulated one was never to be made. */
    bool skips = result != ncclSuccess && !simulated;
    if (result == ncclSuccess)
        result = issue_together(ended.calls, ended.count);
    for (size_t i = 0; i < ended.count; i++) {
        if (skips)
            call_skip(&ended.calls[i]);
        handle_release(ended.calls[i].comm);
    }
    free(ended.calls);
    return ended.births ? finish_births(ended.births, result) : result;
}

static ncclResult_t keep(birth model)
{
    birth *pending = malloc(sizeof *pending);
    if (!pending) {
        ncclResult_t result = OUT_OF_MEMORY(model.function);
        cancel(&model, result);
        handle_release(model.child);
        return group_note(result);
    }
    *pending = model;
    *(open_group.births ? &open_group.last_birth->next : &open_group.births) = pending;
    open_group.last_birth = pending;
    return ncclSuccess;
}

ncclResult_t group_add_birth(const char *function, handle *child, offspring *job, ncclComm_t *made)
{
    bool blocking = (job ? job->parent : child)->settings.blocking;
    handle_hold(child);
    open_group.depth++;
    ncclResult_t result = keep((birth){NULL, function, child, job, blocking});
    result = first_failure(result, end(function, false));
    if (result != ncclSuccess && result != ncclInProgress) {
        /* Atomic, for a thread that is watching for the handle; NULL publishes nothing. */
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
