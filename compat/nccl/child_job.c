#include "child_job.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "group.h"
#include "init.h"

static bool excludes(const child_job *job, int rank)
{
    for (int i = 0; i < job->exclude_count; i++)
        if (job->exclude[i] == rank)
            return true;
    return false;
}

/* A rank that is neither among the survivors nor excluded, or -1. */
static int missing_rank(const child_job *job, const tutti_comm *from, const tutti_comm *survivors)
{
    for (int rank = 0, next = 0; rank < tutti_size(from); rank++) {
        if (tutti_parent_rank(survivors, next) == rank)
            next++;
        else if (!excludes(job, rank))
            return rank;
    }
    return -1;
}

/* tutti_shrink also drops lost ranks. That is an error here, since NCCL's caller has already sized
 * its buffers by the exclusion list. */
static ncclResult_t shrink(const child_job *job, tutti_comm *from, tutti_comm *_Atomic *result)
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

ncclResult_t child_job_parent(const child_job *job, tutti_comm **parent)
{
    handle *self = job->parent;
    /* A revoke may have aborted the communicator. */
    if (self->conditions & REVOKED && !self->rebuilt)
        TRY(shrink(job, self->inner, &self->rebuilt));
    *parent = self->rebuilt ? self->rebuilt : self->inner;
    return ncclSuccess;
}

static ncclResult_t run_split(const child_job *job)
{
    tutti_comm *parent;
    TRY(child_job_parent(job, &parent));
    tutti_config config = init_tutti_config(job->child->settings, job->name);
    tutti_comm *part;
    tutti_status status = tutti_split(parent, job->color, job->key, &part, &config);
    job->child->inner = part;
    return result_of(status, job->function);
}

static ncclResult_t run_shrink(const child_job *job)
{
    handle *parent = job->parent;
    TRY(shrink(job, parent->rebuilt ? parent->rebuilt : parent->inner, &job->child->inner));
    parent->conditions |= SHRUNK;
    return *job->name ? result_of(tutti_set_name(job->child->inner, job->name), job->function)
                      : ncclSuccess;
}

static void finish_job(child_job *job, ncclResult_t result)
{
    if (result != ncclSuccess)
        handle_fail(job->child, result);
    job->child->conditions &= ~INITIALIZING;
    handle *parent = job->parent;
    handle *child = job->child;
    free(job);
    handle_end_job(parent, child);
}

static void *job_thread(void *context)
{
    child_job *job = context;
    handle_await_earlier_jobs(job->parent, job->sequence);
    finish_job(job, job->run(job));
    return NULL;
}

void child_job_start(child_job *job)
{
    job->sequence = handle_begin_job(job->parent, job->child);
    handle_release(job->parent);
    /* The new thread must not receive the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, job_thread, job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        pthread_detach(thread);
        return;
    }
    /* The other ranks are waiting for this one. */
    tutti_abort(job->parent->inner);
    handle_await_earlier_jobs(job->parent, job->sequence);
    finish_job(
        job, REFUSE(ncclSystemError, job->function, "cannot start a thread: %s", strerror(error)));
}

void child_job_free(child_job *job)
{
    if (job->counts_as)
        handle_skip(job->parent, job->counts_as);
    handle_release(job->parent);
    free(job);
}

static ncclResult_t check_exclusions(child_job *job, const ncclConfig_t *config)
{
    (void)config;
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

static ncclResult_t prepare(child_job *job, const ncclComm_t *made, const ncclConfig_t *config)
{
    handle *parent = job->parent;
    TRY(handle_await_ready(job->function, parent, SHRUNK | FINALIZED));
    if (!made)
        return REFUSE(ncclInvalidArgument, job->function, "made is NULL");
    comm_settings settings = parent->settings;
    if (config)
        TRY(init_read_config(job->function, config, settings.device, &settings));
    init_read_name(config, job->name);
    if (job->prepare)
        TRY(job->prepare(job, config));
    return handle_create(job->function, settings, &job->child);
}

ncclResult_t child_job_submit(const child_job *initial, const int *exclude, ncclComm_t comm,
                              ncclComm_t *made, const ncclConfig_t *config)
{
    handle *parent;
    TRY(handle_acquire(initial->function, comm, &parent));
    size_t list_bytes = (size_t)initial->exclude_count * sizeof *exclude;
    child_job *job = malloc(sizeof *job + list_bytes);
    if (!job) {
        if (initial->counts_as)
            handle_skip(parent, initial->counts_as);
        handle_release(parent);
        return OUT_OF_MEMORY(initial->function);
    }
    *job = *initial;
    job->parent = parent;
    if (exclude)
        memcpy(job->exclude, exclude, list_bytes);
    ncclResult_t result = prepare(job, made, config);
    if (result != ncclSuccess) {
        child_job_free(job);
        return result;
    }
    if (job->interrupts)
        handle_interrupt(parent);
    /* Release: a thread that polls *made in order to abort must see the initialized handle. */
    if (job->kind == NO_CHILD)
        handle_close(job->child);
    else
        __atomic_store_n(made, handle_to_comm(job->child), __ATOMIC_RELEASE);
    return group_add_init(job->function, job->child, job, made);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *made,
                           ncclConfig_t *config)
{
    /* NULL is refused later, where the split counts as a call. */
    if (made)
        *made = NULL;
    child_job initial = {__func__,
                         NULL,
                         run_split,
                         "allgather",
                         color == NCCL_SPLIT_NOCOLOR ? NO_CHILD : PART,
                         .color = color,
                         .key = key};
    return group_record(child_job_submit(&initial, NULL, comm, made, config));
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *exclude, int count, ncclComm_t *made,
                            ncclConfig_t *config, int flags)
{
    REQUIRE(made);
    *made = NULL;
    if (!exclude || count < 1)
        return group_record(REFUSE(ncclInvalidArgument, __func__, "it needs a rank to exclude"));
    child_job initial = {__func__,
                         check_exclusions,
                         run_shrink,
                         NULL,
                         PART,
                         .interrupts = flags & NCCL_SHRINK_ABORT,
                         .exclude_count = count};
    return group_record(child_job_submit(&initial, exclude, comm, made, config));
}
