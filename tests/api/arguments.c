/* A bad argument is refused with its cause, and nothing is sent. Only rank 1 makes these calls, and
 * the others skip as many collectives, so anything left behind would put the ranks out of step. */
#include "support/common.h"

#define RANKS 3
#define REFUSED(call, words) CHECK_REFUSED(call, TUTTI_ERR_ARGUMENT, words)
#define F32_SUM TUTTI_F32, TUTTI_SUM

static float in[64];
static float out[64];

static void missing_buffers(tutti_comm *comm)
{
    REFUSED(tutti_allreduce(NULL, in, out, 4, F32_SUM, TUTTI_HOST), "NULL");
    REFUSED(tutti_barrier(NULL, TUTTI_HOST), "NULL");
    REFUSED(tutti_allreduce(comm, NULL, out, 4, F32_SUM, TUTTI_HOST), "NULL");
    REFUSED(tutti_allreduce(comm, in, NULL, 4, F32_SUM, TUTTI_HOST), "NULL");
    REFUSED(tutti_reduce(comm, in, NULL, 4, F32_SUM, 1, TUTTI_HOST), "NULL");
    REFUSED(tutti_exscan(comm, in, NULL, 4, F32_SUM, TUTTI_HOST), "NULL");
    REFUSED(tutti_broadcast(comm, NULL, out, 4, TUTTI_F32, 1, TUTTI_HOST), "NULL");
    REFUSED(tutti_gather(comm, NULL, out, 4, TUTTI_F32, 0, TUTTI_HOST), "NULL");
    REFUSED(tutti_scatter(comm, in, NULL, 4, TUTTI_F32, 0, TUTTI_HOST), "NULL");
    REFUSED(tutti_send(comm, NULL, 4, TUTTI_F32, 0, TUTTI_HOST), "NULL");
    REFUSED(tutti_recv(comm, NULL, 4, TUTTI_F32, 0, TUTTI_HOST), "NULL");
    REFUSED(tutti_allgatherv(comm, in, out, NULL, NULL, TUTTI_F32, TUTTI_HOST), "NULL");
    REFUSED(tutti_allgather_alloc(comm, in, 4, NULL, NULL, TUTTI_F32, TUTTI_HOST), "NULL");
    REFUSED(tutti_allreduce_list(comm, NULL, 1, TUTTI_SUM, TUTTI_HOST), "NULL");
    REFUSED(tutti_split(comm, 0, 0, NULL, NULL), "NULL");
}

static void overlaps(tutti_comm *comm)
{
    size_t counts[RANKS] = {4, 4, 4};
    size_t crowded[RANKS] = {0, 3, 8};
    REFUSED(tutti_allreduce(comm, in, in + 3, 4, F32_SUM, TUTTI_HOST), "overlap");
    REFUSED(tutti_allreduce(comm, (char *)in + 1, in, 4, F32_SUM, TUTTI_HOST), "overlap");
    REFUSED(tutti_scan(comm, in, in + 3, 4, F32_SUM, TUTTI_HOST), "overlap");
    REFUSED(tutti_allgather(comm, in, in, 4, TUTTI_F32, TUTTI_HOST), "overlap");
    REFUSED(tutti_reduce_scatter(comm, in, in + 8, 4, F32_SUM, TUTTI_HOST), "overlap");
    REFUSED(tutti_alltoall(comm, in, in + 4, 4, TUTTI_F32, TUTTI_HOST), "overlap");
    REFUSED(tutti_broadcast(comm, in, in + 1, 4, TUTTI_F32, 1, TUTTI_HOST), "overlap");
    REFUSED(tutti_allgatherv(comm, in, in, counts, NULL, TUTTI_F32, TUTTI_HOST), "overlap");
    REFUSED(tutti_allgatherv(comm, in, out, counts, crowded, TUTTI_F32, TUTTI_HOST), "overlap");
}

static void ranks_out_of_range(tutti_comm *comm)
{
    tutti_comm *part;
    REFUSED(tutti_broadcast(comm, in, out, 4, TUTTI_F32, RANKS, TUTTI_HOST), "root");
    REFUSED(tutti_reduce(comm, in, out, 4, F32_SUM, -1, TUTTI_HOST), "root");
    REFUSED(tutti_gather(comm, in, out, 0, TUTTI_F32, 99, TUTTI_HOST), "99");
    REFUSED(tutti_send(comm, in, 4, TUTTI_F32, RANKS, TUTTI_HOST), "peer");
    REFUSED(tutti_recv(comm, out, 4, TUTTI_F32, -1, TUTTI_HOST), "peer");
    REFUSED(tutti_split(comm, -5, 0, &part, NULL), "-5");
}

/* Rank 1 is the root of those calls that give it counts. */
static void parts_at_a_root(tutti_comm *comm)
{
    size_t counts[RANKS] = {4, 4, 4};
    size_t crowded[RANKS] = {0, 3, 8};
    REFUSED(tutti_gatherv(comm, in, 4, out, NULL, NULL, TUTTI_F32, 1, TUTTI_HOST), "counts of out");
    REFUSED(tutti_gatherv(comm, in, 4, NULL, counts, NULL, TUTTI_F32, 1, TUTTI_HOST),
            "out is NULL");
    REFUSED(tutti_gatherv(comm, NULL, 4, NULL, NULL, NULL, TUTTI_F32, 0, TUTTI_HOST), "in is NULL");
    REFUSED(tutti_gatherv(comm, in, 4, out, counts, crowded, TUTTI_F32, 1, TUTTI_HOST), "overlap");
    REFUSED(tutti_gatherv(comm, in, SIZE_MAX / 4 + 2, NULL, NULL, NULL, TUTTI_F32, 0, TUTTI_HOST),
            "overflows");
    REFUSED(tutti_scatterv(comm, in, counts, NULL, in, 4, TUTTI_F32, 1, TUTTI_HOST), "overlap");
    REFUSED(tutti_scatterv(comm, in, counts, NULL, out, 4, TUTTI_F32, RANKS, TUTTI_HOST),
            "root is 3");
    REFUSED(tutti_scatterv(comm, in, counts, NULL, out, 0, TUTTI_F32, 1, TUTTI_HOST),
            "the root's count is 0, but counts[1] is 4");
}

static void overflows(tutti_comm *comm)
{
    size_t huge[RANKS] = {SIZE_MAX / 2, 1, SIZE_MAX / 2 + 2};
    size_t small[RANKS] = {1, 1, 1};
    size_t far[RANKS] = {0, 1, SIZE_MAX};
    REFUSED(tutti_allreduce(comm, in, in, SIZE_MAX / 4 + 2, F32_SUM, TUTTI_HOST), "count");
    REFUSED(tutti_alltoall(comm, in, in, SIZE_MAX / 3 + 1, TUTTI_U8, TUTTI_HOST), "count");
    REFUSED(tutti_send(comm, in, SIZE_MAX, TUTTI_F64, 0, TUTTI_HOST), "count");
    REFUSED(tutti_allgatherv(comm, in, out, huge, NULL, TUTTI_U8, TUTTI_HOST), "count");
    REFUSED(tutti_allgatherv(comm, in, out, small, far, TUTTI_U8, TUTTI_HOST), "offset");
}

static void types_and_operators(tutti_comm *comm)
{
    REFUSED(tutti_allreduce(comm, in, out, 4, TYPE_COUNT, TUTTI_SUM, TUTTI_HOST), "type");
    REFUSED(tutti_allgather(comm, in, out, 4, (tutti_dtype)-1, TUTTI_HOST), "type");
    REFUSED(tutti_allreduce(comm, in, out, 4, TUTTI_F32, 12345, TUTTI_HOST), "operator");
    REFUSED(tutti_allreduce(comm, in, out, 4, TUTTI_F32, TUTTI_BXOR, TUTTI_HOST), "integer");

    tutti_op op;
    REFUSED(tutti_op_create_premul_sum(&op, NULL, TUTTI_F32, TUTTI_MEMORY_HOST), "NULL");
    REFUSED(tutti_op_create_premul_sum(&op, in, TYPE_COUNT, TUTTI_MEMORY_HOST), "type");
    CHECK_OK(tutti_op_create_premul_sum(&op, in, TUTTI_F32, TUTTI_MEMORY_HOST));
    REFUSED(tutti_allreduce(comm, in, out, 4, TUTTI_F16, op, TUTTI_HOST), "f16");
    CHECK_OK(tutti_op_destroy(op));
    REFUSED(tutti_allreduce(comm, in, out, 4, TUTTI_F32, op, TUTTI_HOST), "operator");
    REFUSED(tutti_op_destroy(op), "operator");
    REFUSED(tutti_op_destroy(TUTTI_SUM), "operator");
}

/* The valid tensor must not be sent either. */
static void a_list_with_one_bad_tensor(tutti_comm *comm)
{
    tutti_tensor tensors[] = {{in, out, 4, TUTTI_F32}, {in + 8, NULL, 4, TUTTI_F32}};
    REFUSED(tutti_allreduce_list(comm, tensors, 2, TUTTI_SUM, TUTTI_HOST), "NULL");
}

static void calls_that_could_never_finish(tutti_comm *comm)
{
    void *gathered;
    size_t counts[RANKS];
    REFUSED(tutti_send(comm, in, 4, TUTTI_F32, 1, TUTTI_HOST), "group");
    REFUSED(tutti_recv(comm, out, 4, TUTTI_F32, 1, TUTTI_HOST), "group");
    CHECK_OK(tutti_group_begin());
    REFUSED(tutti_allgather_alloc(comm, in, 4, &gathered, counts, TUTTI_F32, TUTTI_HOST), "group");
    tutti_status status = tutti_group_end();
    CHECK(status == TUTTI_OK || status == TUTTI_ERR_ARGUMENT);
}

static void refusals(const rank_context *self)
{
    static const struct {
        void (*make)(tutti_comm *comm);
        int collectives;
    } batches[] = {{missing_buffers, 11},
                   {overlaps, 9},
                   {parts_at_a_root, 8},
                   {ranks_out_of_range, 4},
                   {overflows, 4},
                   {types_and_operators, 6},
                   {a_list_with_one_bad_tensor, 1},
                   {calls_that_could_never_finish, 1}};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        if (self->rank == 1)
            batches[i].make(self->comm);
        for (int skips = 0; self->rank != 1 && skips < batches[i].collectives; skips++)
            CHECK_OK(tutti_skip(self->comm, NULL));
        check_usable(self->comm);
    }
    /* The last error belongs to a thread. */
    CHECK((*tutti_last_error() != '\0') == (self->rank == 1));
}

int main(void)
{
    ranks_run_both(RANKS, refusals, NULL);
    return 0;
}
