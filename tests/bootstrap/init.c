/* Making communicators. */
#include <math.h>

#include "support/common.h"

static void run_without_comm(int size, rank_mode mode, rank_body *body)
{
    ranks_run_with(&(rank_options){size, mode, .no_comm = true}, body);
}

static void alone_without_a_launcher(const rank_context *self)
{
    (void)self;
    tutti_comm *comm;
    CHECK_OK(tutti_init(&comm, NULL));
    CHECK(tutti_rank(comm) == 0 && tutti_size(comm) == 1 && tutti_local_rank(comm) == 0);
    check_usable(comm);
    CHECK(tutti_faulty_ranks(comm, NULL, 0) == 0);
    CHECK_OK(tutti_destroy(comm));
}

static void nonblocking(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.nonblocking = 1;
    tutti_comm *comm;
    bool last = self->rank == self->size - 1;
    if (last)
        ranks_barrier(self);
    tutti_status status = tutti_init_rank(&comm, self->id, self->rank, self->size, &config);
    CHECK(tutti_rank(comm) == self->rank && tutti_size(comm) == self->size);
    if (!last) {
        CHECK_STATUS(status, TUTTI_IN_PROGRESS);
        CHECK_STATUS(tutti_poll(comm), TUTTI_IN_PROGRESS);
        ranks_barrier(self);
    }
    while (self->rank % 2 == 0 && tutti_poll(comm) == TUTTI_IN_PROGRESS)
        sleep_microseconds(100);
    check_usable(comm);
    CHECK_OK(tutti_destroy(comm));
}

static void rank_0_comes_last(const rank_context *self)
{
    tutti_comm *comm;
    sleep_microseconds(5000L * (self->size - self->rank));
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    check_usable(comm);
    CHECK_OK(tutti_destroy(comm));
}

/* Two ranks in each process. */
static void threads_and_processes_mixed(const rank_context *self)
{
    tutti_comm *comms[2];
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_init_rank(&comms[i], self->id, self->rank + i * self->size, 2 * self->size,
                                 NULL));
    CHECK_OK(tutti_group_end());
    uint64_t random = 61;
    for (int round = 0; round < SCALED(80); round++) {
        case_spec spec = case_draw(&random, CASE_ALLGATHER_ALLOC, 2 * self->size, 500 * KIB);
        CHECK_OK(tutti_group_begin());
        op_case *first = case_start(comms[0], &spec, &memory_heap);
        op_case *second = case_start(comms[1], &spec, round % 2 ? &memory_heap : &memory_library);
        CHECK_OK(tutti_group_end());
        case_finish(first);
        case_finish(second);
    }
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_destroy(comms[i]));
}

static tutti_status init_alone_with(const void *config)
{
    tutti_comm *comm = NULL;
    tutti_status status = tutti_init(&comm, config);
    CHECK((comm != NULL) == (status == TUTTI_OK));
    CHECK_OK(tutti_destroy(comm));
    return status;
}

#define CHECK_BAD_FIELD(field, value)                                                              \
    do {                                                                                           \
        tutti_config bad = TUTTI_CONFIG_INIT;                                                      \
        bad.field = value;                                                                         \
        CHECK_REFUSED(init_alone_with(&bad), TUTTI_ERR_ARGUMENT, #field);                          \
    } while (0)

static void configs(const rank_context *self)
{
    (void)self;
    CHECK_BAD_FIELD(size, 0);
    CHECK_BAD_FIELD(device, -2);
    CHECK_BAD_FIELD(max_blocks, -1);
    CHECK_BAD_FIELD(timeout, -1);
    CHECK_BAD_FIELD(timeout, NAN);
    CHECK_BAD_FIELD(peer_timeout, -1);

    /* A program built with a later header works until it sets a field that is unknown here. */
    struct {
        tutti_config known;
        uint64_t added;
    } later = {TUTTI_CONFIG_INIT};
    CHECK_OK(init_alone_with(&later));
    later.known.size = sizeof later;
    CHECK_OK(init_alone_with(&later));
    later.added = 1;
    CHECK_REFUSED(init_alone_with(&later), TUTTI_ERR_UNSUPPORTED, "config");
    later.added = 0;
    later.known.reserved = 1;
    CHECK_REFUSED(init_alone_with(&later), TUTTI_ERR_UNSUPPORTED, "reserved");
}

static void bad_arguments(const rank_context *self)
{
    tutti_comm *comm;
    tutti_id blank = {{0}};
    CHECK_REFUSED(tutti_id_create(NULL), TUTTI_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED(tutti_init(NULL, NULL), TUTTI_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED(tutti_init_rank(&comm, NULL, 0, 2, NULL), TUTTI_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED(tutti_init_rank(&comm, &blank, 0, 2, NULL), TUTTI_ERR_ARGUMENT, "id");
    CHECK_REFUSED(tutti_init_rank(&comm, self->id, 2, 2, NULL), TUTTI_ERR_ARGUMENT, "rank");
    CHECK_REFUSED(tutti_init_rank(&comm, self->id, -1, 2, NULL), TUTTI_ERR_ARGUMENT, "-1");
    CHECK_REFUSED(tutti_init_rank(&comm, self->id, 0, 0, NULL), TUTTI_ERR_ARGUMENT, "size");
    CHECK_REFUSED(tutti_init_rank(&comm, self->id, 0, 65537, NULL), TUTTI_ERR_UNSUPPORTED,
                  "the most is 65536 ranks");
    CHECK(comm == NULL);
    CHECK(tutti_rank(NULL) == -1 && tutti_size(NULL) == -1 && tutti_local_rank(NULL) == -1);
}

static void test_names(void)
{
    CHECK(tutti_version() == TUTTI_VERSION);
    for (tutti_dtype type = 0; type < TYPE_COUNT; type++) {
        CHECK(tutti_dtype_size(type) == facts_of(type)->size);
        CHECK(strcmp(tutti_dtype_name(type), facts_of(type)->name) == 0);
    }
    CHECK(strcmp(tutti_op_name(TUTTI_SUM), "sum") == 0);
    CHECK(strcmp(tutti_status_name(TUTTI_ERR_PEER_LOST), "PEER_LOST") == 0);
    CHECK(!tutti_dtype_name(TYPE_COUNT) && !tutti_dtype_size(TYPE_COUNT));
    CHECK(!tutti_op_name(OP_COUNT) && !tutti_status_name(TUTTI_ERR_UNSUPPORTED + 1));
}

int main(void)
{
    test_names();
    run_without_comm(1, AS_PROCESSES, alone_without_a_launcher);
    run_without_comm(1, AS_PROCESSES, configs);
    run_without_comm(1, AS_PROCESSES, bad_arguments);
    for (rank_mode mode = AS_THREADS; mode <= AS_PROCESSES; mode++) {
        run_without_comm(4, mode, nonblocking);
        run_without_comm(4, mode, rank_0_comes_last);
    }
    run_without_comm(2, AS_PROCESSES, threads_and_processes_mixed);
    return 0;
}
