#include "comm/grow_steps.h"

#include "comm/comm.h"

tutti_comm *start_as_member(const rank_context *self, int members)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, members, NULL));
    return comm;
}

void check_grown(tutti_comm *grown)
{
    uint64_t parent[2] = {0, tutti_parent_calls(grown)};
    while (tutti_parent_rank(grown, (int)parent[0]) == (int)parent[0])
        parent[0]++;
    CHECK(parent[0] > 0 && parent[0] < (uint64_t)tutti_size(grown));
    for (int rank = (int)parent[0]; rank < tutti_size(grown); rank++)
        CHECK(tutti_parent_rank(grown, rank) == -1);
    uint64_t first[2];
    CHECK_OK(tutti_broadcast(grown, parent, first, 2, TUTTI_U64, 0, TUTTI_HOST));
    CHECK(first[0] == parent[0] && first[1] == parent[1]);
    CHECK_OK(checked_sum(grown, 1));
    CHECK_OK(checked_sum(grown, 50000));
}

tutti_comm *start_as_newcomer(const tutti_id *id)
{
    tutti_comm *comm;
    CHECK_OK(tutti_join(&comm, id, NULL));
    CHECK(tutti_parent_rank(comm, tutti_rank(comm)) == -1);
    check_grown(comm);
    return comm;
}

tutti_comm *grow_once(tutti_comm *comm, int max_size)
{
    tutti_comm *grown = NULL;
    while (!grown) {
        CHECK_OK(checked_sum(comm, 10));
        sleep_ms(1);
        CHECK_OK(tutti_grow(comm, max_size, &grown));
    }
    CHECK(tutti_rank(grown) == tutti_rank(comm));
    CHECK(tutti_parent_rank(grown, tutti_size(comm) - 1) == tutti_size(comm) - 1);
    CHECK(tutti_parent_rank(grown, tutti_size(comm)) == -1);
    CHECK_STATUS(tutti_barrier(comm, TUTTI_HOST), TUTTI_ERR_ABORTED);
    CHECK_CONTAINS(tutti_last_error(), "has grown");
    CHECK_OK(tutti_destroy(comm));
    check_grown(grown);
    return grown;
}

void await_newcomer(const tutti_comm *comm)
{
    tt_descriptor probe;
    CHECK_OK(tt_unix_open(&probe, SOCK_DGRAM));
    tt_unix_address marker = tt_job_marker(&comm->job);
    while (!tt_unix_connect(&probe, &marker))
        sleep_ms(1);
    tt_descriptor_close(&probe);
}

void call_newcomer(const tutti_comm *comm)
{
    static tt_descriptor caller;
    tt_unix_address address = tt_job_newcomer_socket(&comm->job, 0);
    CHECK_OK(tt_unix_open(&caller, SOCK_STREAM));
    CHECK(tt_unix_connect(&caller, &address));
}

void ask_in_vain_until(const rank_context *self, tutti_comm *comm, int flag)
{
    for (int done = 0; !done; sleep_ms(1)) {
        tutti_comm *grown;
        CHECK_OK(tutti_grow(comm, 0, &grown));
        CHECK(!grown);
        done = job_flag(self, flag);
        CHECK_OK(tutti_allreduce(comm, &done, &done, 1, TUTTI_I32, TUTTI_MAX, TUTTI_HOST));
    }
}
