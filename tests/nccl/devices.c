/* What depends on the GPU that a rank has. It runs on the simulated driver, which has three. */
#include "common/cuda.h"
#include "cuda_loader.h"
#include "nccl/common.h"

#define GPUS 3
#define COUNT 50000

static int device_of(ncclComm_t comm)
{
    int device;
    CHECK_SUCCESS(ncclCommCuDevice(comm, &device));
    return device;
}

static void one_thread_drives_all(const rank_context *self)
{
    (void)self;
    static int values[COUNT];
    int devices[] = {2, 0, 0};
    ncclComm_t comms[3], parts[3];
    void *buffers[3], *streams[3], *registration;
    CHECK_REFUSED(ncclCommInitAll(comms, 2, (int[]){0, GPUS}), ncclInvalidArgument, "GPU 3");
    CHECK(comms[0] == NULL);
    CHECK_SUCCESS(ncclCommInitAll(comms, 3, devices));
    cuda_select(1);
    ncclConfig_t config = config_with(1);
    config.maxCTAs = 1;
    CHECK_SUCCESS(ncclGroupStart());
    for (int rank = 0; rank < 3; rank++)
        CHECK_SUCCESS(ncclCommSplit(comms[rank], 0, 0, &parts[rank], &config));
    CHECK_SUCCESS(ncclGroupEnd());

    CHECK_SUCCESS(ncclGroupStart());
    for (int rank = 0; rank < 3; rank++) {
        CHECK(device_of(parts[rank]) == cuda_select(devices[rank]));
        streams[rank] = cuda_stream_create();
        CHECK_SUCCESS(ncclMemAlloc(&buffers[rank], sizeof values));
        CHECK_SUCCESS(ncclCommRegister(parts[rank], buffers[rank], sizeof values, &registration));
        values[COUNT - 1] = rank + 1;
        cuda_copy(buffers[rank], values, sizeof values, streams[rank]);
        CHECK_SUCCESS(ncclAllReduce(buffers[rank], buffers[rank], COUNT, ncclInt32, ncclSum,
                                    parts[rank], streams[rank]));
    }
    CHECK_SUCCESS(ncclGroupEnd());
    for (int rank = 0; rank < 3; rank++) {
        cuda_select(devices[rank]);
        cuda_copy(values, buffers[rank], sizeof values, streams[rank]);
        CHECK(values[COUNT - 1] == 6);
        CHECK_SUCCESS(ncclCommDestroy(parts[rank]));
        CHECK_SUCCESS(ncclCommDestroy(comms[rank]));
        CHECK(tutti_deregister(buffers[rank]) == TUTTI_ERR_ARGUMENT);
        CHECK_SUCCESS(ncclMemFree(buffers[rank]));
    }
}

static uint64_t memory_stat(ncclComm_t comm, ncclCommMemStat_t which)
{
    uint64_t value;
    CHECK_SUCCESS(ncclCommMemStats(comm, which, &value));
    return value;
}

static void sum_ones(const ncclComm_t comms[2], void *const buffers[2], void *const streams[2])
{
    int value = 1;
    CHECK_SUCCESS(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++) {
        cuda_select(rank);
        cuda_copy(buffers[rank], &value, sizeof value, streams[rank]);
        CHECK_SUCCESS(ncclAllReduce(buffers[rank], buffers[rank], COUNT, ncclInt32, ncclSum,
                                    comms[rank], streams[rank]));
    }
    CHECK_SUCCESS(ncclGroupEnd());
    for (int rank = 0; rank < 2; rank++) {
        cuda_select(rank);
        cuda_copy(&value, buffers[rank], sizeof value, streams[rank]);
        CHECK(value == 2);
    }
}

/* In a group, or else because the communicators are non-blocking. */
static void change_both(const ncclComm_t comms[2], bool blocking, bool suspends)
{
    if (blocking)
        CHECK_SUCCESS(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++) {
        CHECK(blocking || rank == 0 || state_of(comms[0]) == ncclInProgress);
        CHECK_RESULT(suspends ? ncclCommSuspend(comms[rank], NCCL_SUSPEND_MEM)
                              : ncclCommResume(comms[rank]),
                     blocking ? ncclSuccess : ncclInProgress);
    }
    if (blocking)
        CHECK_SUCCESS(ncclGroupEnd());
    for (int rank = 0; rank < 2; rank++) {
        CHECK(final_state_of(comms[rank]) == ncclSuccess);
        CHECK(memory_stat(comms[rank], ncclStatGpuMemSuspended) == suspends);
    }
}

static void one_thread_suspends_all(const rank_context *self)
{
    for (int blocking = 0; blocking < 2; blocking++) {
        ncclUniqueId id = shared_id(self);
        ncclConfig_t config = config_with(blocking);
        ncclComm_t comms[2];
        void *buffers[2], *streams[2];
        CHECK_SUCCESS(ncclGroupStart());
        for (int rank = 0; rank < 2; rank++) {
            cuda_select(rank);
            streams[rank] = cuda_stream_create();
            buffers[rank] = cuda_alloc(COUNT * sizeof(int));
            CHECK_SUCCESS(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config));
        }
        CHECK(ncclGroupEnd() % ncclInProgress == 0);
        sum_ones(comms, buffers, streams);
        uint64_t releasable = memory_stat(comms[0], ncclStatGpuMemSuspend);
        uint64_t kept = memory_stat(comms[0], ncclStatGpuMemPersist);
        CHECK(releasable >= 1 << 20 && kept > 0 && kept < 4096);

        change_both(comms, blocking, true);
        CHECK(memory_stat(comms[0], ncclStatGpuMemSuspend) == releasable);
        CHECK(memory_stat(comms[0], ncclStatGpuMemTotal) == releasable + kept);
        for (int rank = 0; rank < 2; rank++) {
            CHECK_REFUSED(ncclBcast(buffers[rank], 1, ncclInt8, 0, comms[rank], streams[rank]),
                          ncclInvalidUsage, "needs ncclCommResume");
            CHECK_REFUSED(ncclCommSuspend(comms[rank], NCCL_SUSPEND_MEM), ncclInvalidUsage,
                          "already suspended");
        }
        change_both(comms, blocking, false);
        sum_ones(comms, buffers, streams);
        change_both(comms, blocking, true);
        CHECK_SUCCESS(ncclCommDestroy(comms[0]));
        CHECK_SUCCESS(ncclCommAbort(comms[1]));
    }
}

/* Rank 0's second call stays on its stream, since rank 1 never makes one. */
static void abort_frees_the_stream(const rank_context *self)
{
    cuda_select(1);
    ncclConfig_t config = config_with(0);
    ncclComm_t comm;
    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, shared_id(self), self->rank, &config),
                 ncclInProgress);
    CHECK(device_of(comm) == 1);
    void *stream = cuda_stream_create();
    void *buffer = cuda_alloc(4);
    ncclCollConfig_t with_event = {sizeof with_event, NCCL_API_MAGIC};
    cudaEvent_t *event = &with_event.launchCompletionEvent;
    CHECK(CUDA_CALL(cuEventCreate, event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS);
    CHECK_SUCCESS(
        ncclAllReduceConfig(buffer, buffer, 1, ncclInt32, ncclSum, comm, stream, &with_event));
    cuda_stream_wait(stream);
    CHECK(CUDA_CALL(cuEventDestroy_v2, *event) == CUDA_SUCCESS);
    CHECK_REFUSED(ncclBcast(&config, 1, ncclInt8, 0, comm, stream), ncclInvalidArgument,
                  "not memory that GPU 1 can address");
    ranks_barrier(self);
    if (self->rank == 0) {
        CHECK_SUCCESS(ncclAllReduce(buffer, buffer, 1, ncclInt32, ncclSum, comm, stream));
        CHECK(state_of(comm) == ncclSuccess);
        CHECK_RESULT(ncclCommFinalize(comm), ncclInProgress);
        CHECK(state_of(comm) == ncclInProgress);
        CHECK_SUCCESS(ncclCommAbort(comm));
        cuda_stream_wait(stream);
    }
    ranks_barrier(self);
    if (self->rank == 1) {
        CHECK_REFUSED(state_of(comm), ncclRemoteError, "rank 0 aborted");
        CHECK_SUCCESS(ncclCommDestroy(comm));
    }
}

int main(void)
{
    run_ranks(1, AS_THREADS, one_thread_drives_all);
    run_ranks(1, AS_THREADS, one_thread_suspends_all);
    run_ranks(2, AS_PROCESSES, abort_frees_the_stream);
    return 0;
}
