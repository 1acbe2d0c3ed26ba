/* Releasing a communicator's memory, and asking how much it has. */
#include "group.h"

static ncclResult_t check_state(const child_job *job)
{
    if (!(job->parent->conditions & SUSPENDED) == job->suspends)
        return ncclSuccess;
    return REFUSE(ncclInvalidUsage, job->function, "the communicator is %s suspended",
                  job->suspends ? "already" : "not");
}

/* In a group, an earlier job may yet change the state. */
static ncclResult_t prepare_change(child_job *job, const ncclConfig_t *config)
{
    (void)config;
    TRY(handle_await_ready(job->function, job->parent, REVOKED));
    return group_is_open() ? ncclSuccess : check_state(job);
}

static ncclResult_t change(const child_job *job)
{
    TRY(check_state(job));
    tutti_comm *inner = job->parent->inner;
    TRY(result_of(job->suspends ? tutti_suspend(inner) : tutti_resume(inner), job->function));
    job->parent->conditions ^= SUSPENDED;
    return ncclSuccess;
}

static ncclResult_t submit_change(const char *function, ncclComm_t comm, bool suspends)
{
    child_job job = {function, prepare_change, change, "barrier", NO_CHILD, .suspends = suspends};
    ncclComm_t none;
    return group_record(child_job_submit(&job, NULL, comm, &none, NULL));
}

static ncclResult_t read_usage(const char *function, ncclComm_t comm, tutti_memory_usage *usage)
{
    *usage = (tutti_memory_usage){sizeof *usage};
    handle *self;
    TRY(handle_acquire(function, comm, &self));
    ncclResult_t result = handle_await_ready(function, self, 0);
    if (result == ncclSuccess)
        result = result_of(tutti_memory_stats(self->inner, TUTTI_MEMORY_GPU, usage), function);
    handle_release(self);
    return result;
}

/* As in NCCL, other flags are ignored, and without that one only the handle is checked. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags)
{
    tutti_memory_usage unused;
    return flags & NCCL_SUSPEND_MEM ? submit_change(__func__, comm, true)
                                    : read_usage(__func__, comm, &unused);
}

ncclResult_t ncclCommResume(ncclComm_t comm)
{
    return submit_change(__func__, comm, false);
}

/* NCCL's sizes include what is released. */
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t which, uint64_t *value)
{
    REQUIRE(value);
    tutti_memory_usage usage;
    TRY(read_usage(__func__, comm, &usage));
    const uint64_t values[] = {[ncclStatGpuMemSuspend] = usage.releasable + usage.released,
                               [ncclStatGpuMemSuspended] = (uint64_t)usage.suspended,
                               [ncclStatGpuMemPersist] = usage.held - usage.releasable,
                               [ncclStatGpuMemTotal] = usage.held + usage.released};
    if ((unsigned)which >= COUNT_OF(values))
        return REFUSE(ncclInvalidArgument, __func__, "%d is not an ncclCommMemStat_t", (int)which);
    *value = values[which];
    return ncclSuccess;
}
