/* Empty and refused collectives, and described ones, on each path that GPU calls take. */
#include "gpu/job.h"

#define COUNT 6

static const size_t wide[] = {2, 3};
static const size_t tall[] = {3, 2};

static tutti_status sum(const gpu_rank *self, int32_t *values, size_t count)
{
    return tutti_allreduce(self->comm, values, values, count, TUTTI_I32, TUTTI_SUM, self->stream);
}

static void expect_mismatch(gpu_rank *self, tutti_status issued, const char *words)
{
    CHECK(issued == TUTTI_OK || issued == TUTTI_ERR_MISMATCH);
    while (tutti_poll(self->comm) <= TUTTI_IN_PROGRESS)
        sleep_microseconds(2000);
    CHECK_STATUS(tutti_sync(self->comm), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), words);
    CHECK_OK(tutti_abort(self->comm));
    CUDA(cuStreamSynchronize, self->stream);
}

static int32_t *warm_up(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, COUNT, 1);
    CHECK_OK(sum(self, values, COUNT));
    gpu_expect_ints(self, values, COUNT, self->size);
    gpu_set_ints(self, values, COUNT, 1);
    gpu_barrier(self);
    return values;
}

static void first_call_is_empty(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, COUNT, 1);
    gpu_barrier(self);
    if (self->rank == 1)
        CHECK_OK(sum(self, values, 0));
    expect_mismatch(self, sum(self, values, COUNT), "rank 1 called allreduce(count=0");
}

static void last_call_is_refused(gpu_rank *self)
{
    int32_t *values = warm_up(self);
    if (self->rank == 1)
        CHECK_STATUS(sum(self, NULL, COUNT), TUTTI_ERR_ARGUMENT);
    expect_mismatch(self, self->rank == 1 ? TUTTI_OK : sum(self, values, COUNT),
                    "call 2 does not match: rank 1 called allreduce(refused)");
}

/* The root needs nobody, and the later calls are long enough to take other FIFOs. */
static void only_the_root_broadcasts(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, MIB, 0);
    CHECK_OK(sum(self, values, MIB));
    warm_up(self);
    tutti_status issued = tutti_broadcast(self->comm, values, values, self->rank == 0 ? COUNT : 0,
                                          TUTTI_I32, 0, self->stream);
    for (int call = 0; call < 2 && issued == TUTTI_OK; call++)
        issued = sum(self, values, MIB);
    expect_mismatch(self, issued, "call 3 does not match");
}

/* Two sums, with skips around them. Rank 0 groups them. */
static void sums_among_skips(const gpu_rank *self, int32_t *values)
{
    if (self->rank == 0)
        CHECK_OK(tutti_group_begin());
    for (int i = 0; i < 2; i++) {
        CHECK_OK(sum(self, values, 0));
        CHECK_OK(sum(self, values, COUNT));
    }
    CHECK_OK(tutti_skip(self->comm, "alltoallv"));
    if (self->rank == 0)
        CHECK_OK(tutti_group_end());
}

static void harmless_on_all(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, COUNT, 1);
    for (int round = 0; round < 2; round++)
        sums_among_skips(self, values);
    CHECK_OK(tutti_sync(self->comm));
    gpu_expect_ints(self, values, COUNT, self->size * self->size * self->size * self->size);
    tutti_comm *same;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &same));
    CHECK(tutti_parent_calls(same) == 10);
    CHECK_OK(tutti_destroy(same));
}

static void harmless_in_a_graph(gpu_rank *self)
{
    int32_t *values = warm_up(self);
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    sums_among_skips(self, values);
    void *graph = gpu_end_capture(self->stream);
    gpu_barrier(self);
    for (int replay = 0; replay < 2; replay++) {
        CUDA(cuGraphLaunch, graph, self->stream);
        CHECK_OK(sum(self, values, 0));
    }
    CHECK_OK(tutti_sync(self->comm));
    gpu_expect_ints(self, values, COUNT, self->size * self->size * self->size * self->size);
}

/* Rank 1's replays would pair its first call with the others' second. */
static void empty_in_one_graph(gpu_rank *self)
{
    int32_t *values = warm_up(self);
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    CHECK_OK(sum(self, values, COUNT));
    CHECK_OK(sum(self, values, self->rank == 1 ? 0 : COUNT));
    void *graph = gpu_end_capture(self->stream);
    gpu_barrier(self);
    CUDA(cuGraphLaunch, graph, self->stream);
    expect_mismatch(self, TUTTI_OK, "rank 1 called allreduce(count=0");
}

static void shapes_differ(gpu_rank *self)
{
    int32_t *values = warm_up(self);
    CHECK_OK(
        tutti_describe(self->comm, self->rank == 0 ? NULL : "int32", wide, self->rank ? 1 : 2));
    CHECK_OK(sum(self, values, COUNT));
    gpu_expect_ints(self, values, COUNT, self->size);
    gpu_barrier(self);
    /* The first of three matches both others. */
    if (self->rank >= self->size - 2)
        CHECK_OK(tutti_describe(self->comm, "int32", self->rank == 1 ? tall : wide, 2));
    expect_mismatch(self, sum(self, values, COUNT), "on int32 of shape (3, 2)");
}

/* Destroying lets the stream go on, so it is the last chance to say that the sum is missing. */
static void only_destroy_can_tell(gpu_rank *self)
{
    tutti_comm *other;
    CHECK_OK(tutti_split(self->comm, 0, 0, &other, NULL));
    gpu_rank on_other = *self;
    on_other.comm = other;
    int32_t *values = warm_up(&on_other);
    tutti_status issued = sum(&on_other, values, self->rank == 1 ? 0 : COUNT);
    if (self->rank == 1)
        expect_mismatch(&on_other, issued, "rank 1 called allreduce(count=0");
    gpu_barrier(self);
    sleep_microseconds(200000); /* for the fault to reach other machines first */
    bool told = self->rank == 1 || issued != TUTTI_OK;
    CHECK_STATUS(tutti_destroy(other), told ? TUTTI_OK : TUTTI_ERR_MISMATCH);
    gpu_barrier(self);
    CUDA(cuStreamSynchronize, self->stream);
}

static void all(gpu_rank *self)
{
    static gpu_body *const bodies[] = {
        first_call_is_empty, only_the_root_broadcasts, last_call_is_refused, harmless_on_all,
        harmless_in_a_graph, empty_in_one_graph,       shapes_differ,        only_destroy_can_tell};
    GPU_RUN_FRESH_COMMS(self, bodies);
}

int main(void)
{
    const placement places[] = {
        {"3 threads", 1, 3},
        {"2 threads, staged", 1, 2, .path = "staged"},
        {"3 processes", 3, 1},
        {"proxy: 2 processes on 2 machines", 2, 1, .machines = "ab"},
    };
    GPU_RUN_EACH(places, all);
    return 0;
}
