/* An error names the ranks behind a cut network link, and a partition never makes two jobs. */
#include <sys/wait.h>

#include "support/host_jobs.h"

#define PATIENCE_TEXT "3"
#define PATIENCE 3.0

enum { BUSY, RESTORED, LOSSY };

static int host_count;

static bool is_cut_off(const rank_context *self, int rank)
{
    return job_argument(self) >> rank % host_count & 1;
}

static uint64_t other_side(const rank_context *self)
{
    uint64_t ranks = 0;
    for (int rank = 0; rank < self->size - 1; rank++)
        if (is_cut_off(self, rank) != is_cut_off(self, self->rank))
            ranks |= RANK(rank);
    return ranks;
}

/* The last process is no rank: it cuts off the hosts in the job's argument, and gets NULL. */
static tutti_comm *join_and_be_cut(const rank_context *self)
{
    int size = self->size - 1;
    if (self->rank == size) {
        job_wait_flag(self, BUSY, size);
        hosts_partition((unsigned)job_argument(self));
        return NULL;
    }
    tutti_comm *comm = job_join_by_id(self, self->rank % host_count, size);
    CHECK_OK(job_exchange(comm));
    job_raise_flag(self, BUSY);
    return comm;
}

static void check_faulty_ranks(const rank_context *self, tutti_comm *comm)
{
    CHECK_STATUS(sum_until_failure(comm), TUTTI_ERR_PEER_LOST);
    uint64_t faulty = faulty_ranks(comm);
    if (faulty == 0 || (faulty & ~other_side(self)) || ranks_named_in(tutti_last_error()) != faulty)
        FAIL("rank %d names the set 0x%x: %s", self->rank, (unsigned)faulty, tutti_last_error());
}

static void the_other_side_is_named(const rank_context *self)
{
    set_setting("TUTTI_PEER_TIMEOUT", PATIENCE_TEXT);
    tutti_comm *comm = join_and_be_cut(self);
    double start = seconds_now();
    if (comm) {
        check_faulty_ranks(self, comm);
        CHECK(seconds_now() - start > PATIENCE / 2);
    }
    /* A rank that left now would give its neighbours another reason to fail. */
    ranks_barrier(self);
    CHECK_OK(tutti_destroy(comm));
}

static void a_short_cut_does_no_harm(const rank_context *self)
{
    tutti_comm *comm = join_and_be_cut(self);
    if (!comm) {
        sleep_ms(1000);
        hosts_partition(0);
        job_raise_flag(self, RESTORED);
        return;
    }
    for (int restored = 0; !restored;) {
        CHECK_OK(checked_sum(comm, 5000));
        restored = job_flag(self, RESTORED);
        CHECK_OK(tutti_allreduce(comm, &restored, &restored, 1, TUTTI_I32, TUTTI_MAX, TUTTI_HOST));
    }
    job_finish(comm);
}

/* While long packets are lost, each rank waits for the other, and their heartbeats say so. */
static void data_on_its_way_is_no_deadlock(const rank_context *self)
{
    if (self->rank == 2) {
        job_wait_flag(self, BUSY, 2);
        hosts_shell(HOSTS_SWITCH, "ip link set port1 mtu 1000");
        job_raise_flag(self, LOSSY);
        sleep_ms(2500);
        hosts_shell(HOSTS_SWITCH, "ip link set port1 mtu 1500");
        return;
    }
    tutti_comm *comm = job_join_by_id(self, self->rank, 2);
    CHECK_OK(job_exchange(comm));
    job_raise_flag(self, BUSY);
    job_wait_flag(self, LOSSY, 1);
    char question[1100] = {
        0}; /* one packet, since the kernel's batches of packets ignore the MTU */
    if (self->rank == 0) {
        CHECK_OK(tutti_send(comm, question, sizeof question, TUTTI_U8, 1, TUTTI_HOST));
        CHECK_OK(tutti_recv(comm, question, 1, TUTTI_U8, 1, TUTTI_HOST));
    } else {
        CHECK_OK(tutti_recv(comm, question, sizeof question, TUTTI_U8, 0, TUTTI_HOST));
        CHECK_OK(tutti_send(comm, question, 1, TUTTI_U8, 0, TUTTI_HOST));
    }
    job_finish(comm);
}

static void only_a_majority_goes_on(const rank_context *self)
{
    set_setting("TUTTI_PEER_TIMEOUT", PATIENCE_TEXT);
    int size = self->size - 1;
    tutti_comm *comm = join_and_be_cut(self);
    tutti_comm *survivors = NULL;
    if (comm) {
        check_faulty_ranks(self, comm);
        int side = size - __builtin_popcountll(other_side(self));
        CHECK_STATUS(tutti_shrink(comm, NULL, 0, &survivors),
                     2 * side > size ? TUTTI_OK : TUTTI_ERR_PEER_LOST);
        if (2 * side > size) {
            CHECK(tutti_size(survivors) == side);
            CHECK(tutti_parent_rank(survivors, tutti_rank(survivors)) == self->rank);
            CHECK_OK(job_exchange(survivors));
        } else {
            CHECK_CONTAINS(tutti_last_error(), "majority");
            CHECK_OK(tutti_destroy(survivors));
            survivors = NULL;
        }
    }
    /* Delayed messages from the lost ranks arrive now, and must not disturb the new job. */
    ranks_barrier(self);
    if (!comm) {
        hosts_partition(0);
        sleep_ms(500);
    }
    ranks_barrier(self);
    CHECK_OK(tutti_destroy(comm));
    if (survivors)
        job_finish(survivors);
}

/* The jobs mostly wait, so they run at once, each on a network of its own. */
static pid_t start(rank_body *body, int hosts, int ranks, long cut_hosts)
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0)
        return child;
    hosts_create(host_count = hosts);
    RUN_JOB(body, ranks + 1, .argument = cut_hosts);
    _exit(0);
}

int main(void)
{
    static const struct {
        rank_body *body;
        int hosts, ranks;
        long cut_hosts;
    } cases[] = {
        {the_other_side_is_named, 4, 4, RANK(2)},
        {the_other_side_is_named, 4, 4, RANK(0)},
        {the_other_side_is_named, 3, 6, RANK(1)},
        {a_short_cut_does_no_harm, 3, 4, RANK(0)},
        {data_on_its_way_is_no_deadlock, 2, 2, 0},
        {only_a_majority_goes_on, 5, 5, RANK(0) | RANK(3)},
        {only_a_majority_goes_on, 3, 6, RANK(2)},
        {only_a_majority_goes_on, 4, 4, RANK(1) | RANK(2)},
    };
    hosts_create(0);
    pid_t children[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        children[i] = start(cases[i].body, cases[i].hosts, cases[i].ranks, cases[i].cut_hosts);
    int failures = 0;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int status;
        CHECK(waitpid(children[i], &status, 0) == children[i]);
        if (status != 0)
            fprintf(stderr, "case %zu failed\n", i);
        failures += status != 0;
    }
    return failures > 0;
}
