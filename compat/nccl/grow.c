/* Growing a communicator. Its members learn the id from the one that made it, and then all ranks
 * join a new communicator by rank. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "group.h"
#include "init.h"

#define POLL_NANOSECONDS 500000

/* A join that cannot succeed ends by this timeout, in seconds. Unlike an abort, that tells the
 * newcomers which ranks are missing. */
#define LAST_WAIT 1.0

/* The id crosses the parent's connections, which others may be able to read. So unlike other ids,
 * it is never enough by itself. */
static ncclResult_t require_key(const char *function, ncclUniqueId *id)
{
    tutti_id same;
    memcpy(&same, id, sizeof same);
    TRY(result_of(tutti_id_require_key(&same), function));
    memcpy(id, &same, sizeof same);
    return ncclSuccess;
}

static ncclResult_t create_id(const char *function, handle *self, ncclUniqueId *id)
{
    TRY(handle_await_ready(function, self, SHRUNK | FINALIZED));
    TRY(init_create_id(function, id));
    TRY(require_key(function, id));
    self->next_grow = (grow_id){ID_MADE, *id};
    return ncclSuccess;
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id)
{
    REQUIRE(id);
    handle *self;
    TRY(handle_acquire(__func__, comm, &self));
    ncclResult_t result = create_id(__func__, self, id);
    handle_release(self);
    return result;
}

/* ---- A member's job ---- */

static ncclResult_t choose_id(const char *function, const grow_id *ids, int count, ncclUniqueId *id)
{
    int best = 0;
    for (int rank = 1; rank < count; rank++)
        best = ids[rank].source > ids[best].source ? rank : best;
    if (ids[best].source == NO_ID)
        return REFUSE(ncclInvalidUsage, function,
                      "no rank has an id; one must call ncclCommGetUniqueId before each grow");
    for (int rank = best + 1; rank < count; rank++)
        if (ids[rank].source == ids[best].source &&
            memcmp(&ids[rank].id, &ids[best].id, sizeof *id) != 0)
            return REFUSE(ncclInvalidUsage, function,
                          "ranks %d and %d have different ids; only one may call "
                          "ncclCommGetUniqueId",
                          best, rank);
    *id = ids[best].id;
    return ncclSuccess;
}

static ncclResult_t agree_on_id(const child_job *job, tutti_comm **parent, ncclUniqueId *id)
{
    TRY(child_job_parent(job, parent));
    grow_id *ids = calloc((size_t)tutti_size(*parent), sizeof *ids);
    if (!ids) {
        tutti_abort(*parent);
        return OUT_OF_MEMORY(job->function);
    }
    ncclResult_t result = result_of(
        tutti_allgather(*parent, &job->id, ids, sizeof *ids, TUTTI_U8, TUTTI_HOST), job->function);
    if (result == ncclSuccess)
        result = choose_id(job->function, ids, tutti_size(*parent), id);
    free(ids);
    return result;
}

static ncclResult_t start_join(const child_job *job, ncclUniqueId id)
{
    TRY(require_key(job->function, &id));
    return init_start(job->function, job->child, &id, tutti_rank(job->parent->inner), job->size,
                      job->name);
}

/* Only the parent can tell that a member has died before it came to the join. */
static ncclResult_t await_join(const child_job *job, tutti_comm *parent)
{
    tutti_comm *child = job->child->inner;
    double timeout = tutti_timeout(child);
    while (tutti_poll(child) == TUTTI_IN_PROGRESS) {
        if (!handle_is_open(job->child))
            tutti_abort(child);
        else if (tutti_poll(parent) == TUTTI_ERR_PEER_LOST)
            tutti_set_timeout(child, LAST_WAIT);
        nanosleep(&(struct timespec){0, POLL_NANOSECONDS}, NULL);
    }
    tutti_set_timeout(child, timeout);
    if (tutti_poll(child) != TUTTI_OK && tutti_poll(parent) == TUTTI_ERR_PEER_LOST)
        return result_of(TUTTI_ERR_PEER_LOST, job->function);
    return result_of(tutti_poll(child), job->function);
}

/* Newcomers may be waiting under this rank's id. Keeps this thread's error. */
static void turn_newcomers_away(const child_job *job)
{
    char *reason = strdup(error_text());
    if (job->id.source != NO_ID && start_join(job, job->id.id) == ncclSuccess) {
        tutti_set_timeout(job->child->inner, LAST_WAIT);
        tutti_sync(job->child->inner);
    }
    if (reason)
        error_set(reason);
    free(reason);
}

static ncclResult_t grow(const child_job *job)
{
    tutti_comm *parent;
    ncclUniqueId id;
    ncclResult_t result = agree_on_id(job, &parent, &id);
    if (result != ncclSuccess) {
        turn_newcomers_away(job);
        return result;
    }
    TRY(start_join(job, id));
    return await_join(job, parent);
}

static ncclResult_t prepare_grow(child_job *job, const ncclConfig_t *config)
{
    handle *parent = job->parent;
    int size = tutti_size(parent->inner);
    if (job->rank != -1)
        return REFUSE(ncclInvalidArgument, job->function,
                      "rank is %d, but must be -1, since a member keeps its rank", job->rank);
    if (job->size <= size)
        return REFUSE(ncclInvalidArgument, job->function,
                      "the new size is %d, but must exceed the present one, %d", job->size, size);
    if (!config)
        tutti_name(parent->inner, job->name, sizeof job->name);
    if (job->id.source == NO_ID)
        job->id = parent->next_grow;
    parent->next_grow = (grow_id){NO_ID};
    return ncclSuccess;
}

/* ---- The call ---- */

static ncclResult_t join_as_newcomer(const char *function, int size, const ncclUniqueId *given,
                                     int rank, ncclComm_t *made, const ncclConfig_t *config)
{
    if (!given)
        return REFUSE(ncclInvalidArgument, function,
                      "a new rank needs the id from a member's ncclCommGetUniqueId");
    ncclUniqueId id = *given;
    TRY(require_key(function, &id));
    return init_on_current_device(function, made, &id, rank, size, config);
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *made, ncclConfig_t *config)
{
    /* Atomic, as another thread may be polling *made. Relaxed, as NULL publishes nothing. */
    if (made)
        __atomic_store_n(made, NULL, __ATOMIC_RELAXED);
    child_job job = {__func__, prepare_grow, grow, "allgather", GROWN, .size = size, .rank = rank};
    if (id)
        job.id = (grow_id){ID_GIVEN, *id};
    ncclResult_t result = comm ? child_job_submit(&job, NULL, comm, made, config)
                               : join_as_newcomer(__func__, size, id, rank, made, config);
    /* As in NCCL, only ncclCommGetAsyncError tells that a non-blocking grow is in progress. */
    return result == ncclInProgress ? ncclSuccess : group_record(result);
}
