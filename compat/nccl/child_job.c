#include "child_job.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "group.h"
#include "init.h"

static bool excludes(const offspring *job, int rank)
{
    for (int i = 0; i < job->exclude_count; i++)
        if (job->exclude[i] == rank)
            return true;
    return false;
}

/* A rank that is neither among the survivors nor excluded, or -1. */
static int missing_rank(const offspring *job, const tutti_comm *from, const tutti_comm *survivors)
{
    for (int rank = 0, next = 0; rank < tutti_size(from); rank++) {
        if (tutti_parent_rank(survivors, next) == rank)
            next++;
        else if (!excludes(job, rank))
            return rank;
    }
    return -1;
}

/* Tutti also leaves out ranks that are lost, but NCCL's caller has sized its buffers already. */
static ncclResult_t shrink(const offspring *job, tutti_comm *from, tutti_comm *_Atomic *result)
{
    tutti_comm *survivors;
    TRY(result_of(tutti_shrink(from, job->exclude, job->exclude_count, &survivors), job->function));
    int missing = missing_rank(job, from, survivors);
    if (missing >= 0) {
        tutti_destroy(survivors);
        return REFUSE(ncclRemoteError, job->function,
                      "rank %d is not excluded here, but was lost or excluded by another rank",
                      missing);
    }
    *result = survivors;
    return ncclSuccess;
}

static ncclResult_t split(const offspring *job)
{
    handle *parent = job->parent;
    /* A revoke may have aborted the communicator, and Tutti splits only healthy ones. */
    if (parent->conditions & REVOKED && !parent->revived)
        TRY(shrink(job, parent->inner, &parent->revived));
    tutti_config config = init_tutti_config(job->child->settings);
    tutti_comm *part;
    tutti_status status = tutti_split(parent->revived ? parent->revived : parent->inner, job->color,
                                      job->key, &part, &config);
    job->child->inner = part;
    return result_of(status, job->function);
}

static ncclResult_t make_child(const offspring *job)
{
    if (job->exclude_count == 0)
        return split(job);
    handle *parent = job->parent;
    TRY(shrink(job, parent->revived ? parent->revived : parent->inner, &job->child->inner));
    parent->conditions |= SHRUNK;
    return ncclSuccess;
}

static void conclude(offspring *job, ncclResult_t result)
{
    if (result != ncclSuccess)
        handle_fail(job->child, result);
    job->child->conditions &= ~JOINING;
    handle *parent = job->parent;
    handle *child = job->child;
    free(job);
    handle_end_job(parent, child);
}

static void *work(void *context)
{
    offspring *job = context;
    handle_await_turn(job->parent, job->turn);
    conclude(job, make_child(job));
    return NULL;
}

void offspring_start(offspring *job)
{
    job->turn = handle_begin_job(job->parent, job->child);
    handle_release(job->parent);
    /* The program's signals are not for this thread. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, work, job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        pthread_detach(thread);
        return;
    }
    /* The other ranks are waiting for this one. */
    tutti_abort(job->parent->inner);
    handle_await_turn(job->parent, job->turn);
    conclude(job,
             REFUSE(ncclSystemError, job->function, "cannot start a thread: %s", strerror(error)));
}

void offspring_free(offspring *job)
{
    if (job->exclude_count == 0)
        handle_skip(job->parent, "allgather");
    handle_release(job->parent);
    free(job);
}

static ncclResult_t check_exclusions(const offspring *job)
{
    const tutti_comm *from = job->parent->inner;
    for (int i = 0; i < job->exclude_count; i++)
        if (job->exclude[i] < 0 || job->exclude[i] >= tutti_size(from))
            return REFUSE(ncclInvalidArgument, job->function,
                          "rank %d is to be excluded, but the ranks are 0 to %d", job->exclude[i],
                          tutti_size(from) - 1);
    if (excludes(job, tutti_rank(from)))
        return REFUSE(ncclInvalidArgument, job->function,
                      "rank %d excludes itself; only the ranks that stay make this call",
                      tutti_rank(from));
    return ncclSuccess;
}

static ncclResult_t prepare(offspring *job, const ncclComm_t *made, const ncclConfig_t *config)
{
    handle *parent = job->parent;
    TRY(handle_settle(job->function, parent, SHRUNK | FINALIZED));
    if (!made)
        return REFUSE(ncclInvalidArgument, job->function, "made is NULL");
    TRY(check_exclusions(job));
    comm_settings settings = parent->settings;
    if (config)
        TRY(init_read_config(job->function, config, settings.device, &settings));
    return handle_create(job->function, settings, &job->child);
}

static ncclResult_t submit(const offspring *model, const int *exclude, bool interrupt,
                           ncclComm_t comm, ncclComm_t *made, const ncclConfig_t *config)
{
    handle *parent;
    TRY(handle_acquire(model->function, comm, &parent));
    size_t list_bytes = (size_t)model->exclude_count * sizeof *exclude;
    offspring *job = malloc(sizeof *job + list_bytes);
    if (!job) {
        if (model->exclude_count == 0)
            handle_skip(parent, "allgather");
        handle_release(parent);
        return OUT_OF_MEMORY(model->function);
    }
    *job = *model;
    job->parent = parent;
    if (exclude)
        memcpy(job->exclude, exclude, list_bytes);
    ncclResult_t result = prepare(job, made, config);
    if (result != ncclSuccess) {
        offspring_free(job);
        return result;
    }
    if (interrupt)
        handle_interrupt(parent);
    /* A rank without a colour keeps its child unseen, for the outcome. */
    if (job->color == NCCL_SPLIT_NOCOLOR)
        handle_close(job->child);
    else
        *made = handle_name(job->child);
    return group_add_birth(job->function, job->child, job, made);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *made,
                           ncclConfig_t *config)
{
    /* NULL is refused later, where the split counts as a call. */
    if (made)
        *made = NULL;
    offspring model = {.function = __func__, .color = color, .key = key};
    return group_note(submit(&model, NULL, false, comm, made, config));
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *exclude, int count, ncclComm_t *made,
                            ncclConfig_t *config, int flags)
{
    REQUIRE(made);
    *made = NULL;
    if (!exclude || count < 1)
        return group_note(REFUSE(ncclInvalidArgument, __func__, "it needs a rank to exclude"));
    offspring model = {.function = __func__, .exclude_count = count};
    return group_note(submit(&model, exclude, flags & NCCL_SHRINK_ABORT, comm, made, config));
}
