/* Querying and ending communicators. */
#include <string.h>

#include "handle.h"

/* Runs `step` with a reference to the handle. A NULL communicator is a no-op, as in NCCL. */
static ncclResult_t with_handle(const char *function, ncclComm_t comm,
                                ncclResult_t (*step)(const char *function, handle *self))
{
    if (!comm)
        return ncclSuccess;
    handle *self;
    TRY(handle_acquire(function, comm, &self));
    ncclResult_t result = step(function, self);
    handle_release(self);
    return result;
}

/* ---- Its state ---- */

/* After a shrink, the excluded ranks see TUTTI_ERR_ABORTED with no faulty rank. NCCL lets those
 * ranks finalize the communicator without an error. */
static bool was_shrunk_by_others(const handle *self, tutti_status status)
{
    return status == TUTTI_ERR_ABORTED && tutti_faulty_ranks(self->inner, NULL, 0) == 0;
}

static ncclResult_t state_of(const char *function, handle *self)
{
    unsigned conditions = self->conditions;
    if (conditions & FAILED)
        return handle_failure(self);
    if (conditions & BUSY || !self->inner)
        return ncclInProgress;
    if (conditions & (REVOKED | SHRUNK))
        return ncclSuccess;
    tutti_status status = tutti_poll(self->inner);
    if (status == TUTTI_OK)
        self->conditions &= ~INITIALIZING;
    /* Work on a stream is not "in progress" to NCCL. The conditions are read again, since another
     * thread may have seen the init end and issued that work meanwhile. */
    if (status == TUTTI_IN_PROGRESS && !(self->conditions & (INITIALIZING | FINALIZED)))
        return ncclSuccess;
    if (conditions & FINALIZED && was_shrunk_by_others(self, status))
        return ncclSuccess;
    return result_of(status, function);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    REQUIRE(state);
    handle *self;
    ncclResult_t result = handle_acquire(__func__, comm, &self);
    if (result == ncclSuccess) {
        *state = state_of(__func__, self);
        handle_release(self);
    } else if (handle_was_issued(comm)) {
        /* A thread that waited for a stream asks this after another one has aborted. */
        *state = ncclInvalidUsage;
        return ncclSuccess;
    }
    return result;
}

/* ---- Ending it ---- */

static ncclResult_t finalize(const char *function, handle *self)
{
    if (self->conditions & (FINALIZED | REVOKED))
        return REFUSE(ncclInvalidArgument, function,
                      "the communicator has already been finalized or revoked");
    TRY(handle_await_ready(function, self, 0));
    self->conditions |= FINALIZED;
    if (self->settings.blocking)
        tutti_sync(self->inner);
    return state_of(function, self);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    return with_handle(__func__, comm, finalize);
}

static ncclResult_t revoke_calls(const char *function, handle *self)
{
    if (self->conditions & FINALIZED || atomic_fetch_or(&self->conditions, REVOKED) & REVOKED)
        return REFUSE(ncclInvalidArgument, function,
                      "the communicator has already been finalized or revoked");
    handle_interrupt(self);
    return ncclSuccess;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    if (flags != 0)
        return REFUSE(ncclInvalidArgument, __func__, "flags is %d, but must be 0", flags);
    return with_handle(__func__, comm, revoke_calls);
}

/* Waits before closing the handle, so that another thread can still abort the wait. */
static ncclResult_t destroy(const char *function, handle *self)
{
    tutti_status status = TUTTI_OK;
    if (self->conditions & (INITIALIZING | BUSY))
        handle_interrupt(self);
    else if (self->inner && tutti_poll(self->inner) == TUTTI_IN_PROGRESS)
        status = tutti_sync(self->inner);
    handle_close(self);
    return result_of(status, function);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    return with_handle(__func__, comm, destroy);
}

static ncclResult_t abort_calls(const char *function, handle *self)
{
    (void)function;
    handle_close(self);
    handle_interrupt(self);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    ncclResult_t result = with_handle(__func__, comm, abort_calls);
    return handle_was_issued(comm) ? ncclSuccess : result;
}

/* ---- Its ranks ---- */

typedef struct {
    int rank, size, device;
} position;

static ncclResult_t query_position(const char *function, ncclComm_t comm, position *found)
{
    handle *self;
    TRY(handle_acquire(function, comm, &self));
    ncclResult_t result = handle_await_jobs(function, self);
    if (result == ncclSuccess)
        *found =
            (position){tutti_rank(self->inner), tutti_size(self->inner), self->settings.device};
    handle_release(self);
    return result;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    REQUIRE(size);
    position found;
    TRY(query_position(__func__, comm, &found));
    *size = found.size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    REQUIRE(rank);
    position found;
    TRY(query_position(__func__, comm, &found));
    *rank = found.rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    REQUIRE(device);
    position found;
    TRY(query_position(__func__, comm, &found));
    *device = found.device;
    return ncclSuccess;
}

/* All capabilities are reported as absent, so that clients use only the collectives. */
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties)
{
    REQUIRE(properties);
    position found;
    TRY(query_position(__func__, comm, &found));
    size_t header = offsetof(ncclCommProperties_t, rank);
    if (properties->magic != NCCL_API_MAGIC ||
        properties->size < offsetof(ncclCommProperties_t, abilities))
        return REFUSE(ncclInvalidUsage, __func__,
                      "the properties must start from NCCL_COMM_PROPERTIES_INITIALIZER");
    memset((char *)properties + header, 0, properties->size - header);
    properties->rank = found.rank;
    properties->nRanks = found.size;
    properties->cudaDev = found.device;
    properties->nvmlDev = -1;
    if (properties->size >= sizeof *properties)
        properties->nLsaTeams = found.size;
    return ncclSuccess;
}

/* Ranks cannot access each other's memory directly, so each load/store team has one rank. */
static const ncclTeam_t alone = {.nRanks = 1, .rank = 0, .stride = 1};

ncclTeam_t ncclTeamWorld(ncclComm_t comm)
{
    position found = {0};
    query_position(__func__, comm, &found);
    return (ncclTeam_t){.nRanks = found.size, .rank = found.rank, .stride = 1};
}

ncclTeam_t ncclTeamRail(ncclComm_t comm)
{
    return ncclTeamWorld(comm);
}

ncclTeam_t ncclTeamLsa(ncclComm_t comm)
{
    (void)comm;
    return alone;
}

ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode)
{
    (void)mode;
    return ncclTeamLsa(comm);
}

ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm)
{
    return ncclTeamLsa(comm);
}

int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank)
{
    (void)comm;
    return (rank - team.rank) * team.stride;
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return ncclTeamWorld(comm).rank + ncclTeamRankToLsa(comm, team, rank);
}
