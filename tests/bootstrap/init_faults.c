/* Ranks that disagree, never come or die while a communicator is being made. */
#include <signal.h>

#include "support/jobs.h"

enum { CONNECTED };

/* Rank 0 starts the bootstrap, and the others join while it waits. */
static tutti_status join_after_rank_0(const rank_context *self, int rank, int size,
                                      tutti_comm **comm)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.nonblocking = 1;
    if (self->rank != 0) {
        job_wait_flag(self, CONNECTED, 1);
        return tutti_init_rank(comm, self->id, rank, size, NULL);
    }
    CHECK_STATUS(tutti_init_rank(comm, self->id, rank, size, &config), TUTTI_IN_PROGRESS);
    sleep_ms(300);
    job_raise_flag(self, CONNECTED);
    return tutti_sync(*comm);
}

static void setting_differs(const rank_context *self)
{
    static const char *const settings[][3] = {
        {"TUTTI_ALGO", "ring", "TUTTI_ALGO must be the same on all ranks: rank 2 has ring, but "},
        {"TUTTI_ORDER", "any", "TUTTI_ORDER must be the same on all ranks: rank 2 has any, but "},
        {"TUTTI_TRANSPORT", "shm",
         "TUTTI_TRANSPORT must be the same on all ranks: rank 2 has shm"}};
    const char *const *setting = settings[job_argument(self)];
    if (self->rank == 2)
        set_setting(setting[0], setting[1]);
    tutti_comm *comm;
    CHECK_FAULT(comm, join_after_rank_0(self, self->rank, self->size, &comm), TUTTI_ERR_MISMATCH,
                RANK(0) | RANK(2), setting[2]);
    CHECK_OK(tutti_destroy(comm));
}

static void private_setting_differs(const rank_context *self)
{
    set_setting("TUTTI_PEER_TIMEOUT", self->rank ? "100" : "200");
    set_setting("TUTTI_ISA", self->rank ? "portable" : "auto");
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    CHECK_OK(checked_sum(comm, 1000));
    CHECK_OK(tutti_destroy(comm));
}

static void size_differs(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_FAULT(comm, join_after_rank_0(self, 5 * self->rank, self->rank ? 6 : 2, &comm),
                TUTTI_ERR_MISMATCH, RANK(0) | RANK(5),
                "the size must be the same on all ranks: rank 5 gave 6, but rank 0 gave 2");
    CHECK_OK(tutti_destroy(comm));
}

static void two_claim_one_rank(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_FAULT(comm, join_after_rank_0(self, self->rank ? 1 : 0, 3, &comm), TUTTI_ERR_MISMATCH,
                RANK(1), "both claim to be rank 1");
    CHECK_OK(tutti_destroy(comm));
}

static void ranks_are_absent(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 2;
    ranks_barrier(self);
    double start = seconds_now();
    tutti_comm *comm;
    CHECK_FAULT(comm, tutti_init_rank(&comm, self->id, 1 + 2 * self->rank, 4, &config),
                TUTTI_ERR_TIMEOUT, RANK(0) | RANK(2), "rank 0, rank 2 did not join");
    CHECK(seconds_now() - start > 1);
    CHECK_OK(tutti_destroy(comm));
}

static void rank_0_starts_last(const rank_context *self)
{
    set_setting("TUTTI_LOG", "warn");
    set_setting("TUTTI_WARN_AFTER", "0.5");
    ranks_barrier(self);
    /* Long enough for several warnings: on a busy machine, the first may find others absent too. */
    if (self->rank == 0)
        sleep_ms(4500);
    tutti_comm *comm;
    log_capture();
    tutti_status status = tutti_init_rank(&comm, self->id, self->rank, self->size, NULL);
    const char *log = log_release();
    CHECK_OK(status);
    if (self->rank != 0)
        CHECK_CONTAINS(log, " s: rank 0 did not join");
    CHECK_OK(checked_sum(comm, 10));
    CHECK_OK(tutti_destroy(comm));
}

/* The victim joins first or last; one more rank never joins. */
static void rank_dies_while_waiting(const rank_context *self)
{
    int victim = (int)job_argument(self);
    ranks_barrier(self);
    if (self->rank == victim)
        signal_self_after(SIGKILL, 1500000);
    tutti_comm *comm;
    CHECK_FAULT(comm, join_after_rank_0(self, self->rank, self->size + 1, &comm),
                TUTTI_ERR_PEER_LOST, RANK(victim), "its process ended during init");
    CHECK_OK(tutti_destroy(comm));
}

/* A rank that dies before it has connected looks like one that never started. */
static void rank_dies_at_random(const rank_context *self)
{
    uint64_t random = random_fork((uint64_t)job_argument(self), 0);
    int victim = (int)(job_argument(self) % self->size);
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 1.5;
    ranks_barrier(self);
    if (self->rank == victim)
        signal_self_after(SIGKILL, (long)random_below(&random, 3000));
    tutti_comm *comm;
    tutti_status status = tutti_init_rank(&comm, self->id, self->rank, self->size, &config);
    if (status == TUTTI_OK)
        status = sum_until_failure(comm);
    if (status == TUTTI_ERR_TIMEOUT)
        CHECK_FAULT(comm, status, TUTTI_ERR_TIMEOUT, RANK(victim), "did not join");
    else
        CHECK_FAULT(comm, status, TUTTI_ERR_PEER_LOST, RANK(victim), "was lost");
    CHECK_OK(tutti_destroy(comm));
}

static void root_is_stopped(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = self->rank ? 0.5 : 60;
    config.nonblocking = 1;
    if (self->rank == 1)
        job_wait_stopped(self, 0);
    tutti_comm *comm;
    CHECK_STATUS(tutti_init_rank(&comm, self->id, self->rank, 2, &config), TUTTI_IN_PROGRESS);
    if (self->rank == 0) {
        sleep_ms(500);
        raise(SIGSTOP);
    }
    char expected[64];
    bool local = ranks_share_memory(self, 0, 1);
    snprintf(expected, sizeof expected,
             local ? "(pid %d) does not answer" : "cannot reach rank 0 (pid %d on ",
             job_pid(self, 0));
    CHECK_FAULT(comm, tutti_sync(comm), TUTTI_ERR_TIMEOUT, local ? 0 : RANK(0), expected);
    job_signal_rank(self, 0, SIGKILL);
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    START_JOB(ranks_are_absent, 2, .no_comm = true);
    START_JOB(rank_0_starts_last, 3, .no_comm = true);
    START_JOB(rank_dies_while_waiting, 3, .no_comm = true, .argument = 0, .killed = RANK(0));
    START_JOB(rank_dies_while_waiting, 3, .no_comm = true, .argument = 2, .killed = RANK(2));
    START_JOB(root_is_stopped, 2, .no_comm = true, .killed = RANK(0));
    for (long seed = 0; seed < 8; seed++)
        START_JOB(rank_dies_at_random, 4, .no_comm = true, .argument = seed,
                  .killed = RANK(seed % 4));
    for (long setting = 0; setting < 3; setting++)
        START_JOB(setting_differs, 3, .no_comm = true, .argument = setting);
    START_JOB(private_setting_differs, 2, .no_comm = true);
    START_JOB(size_differs, 2, .no_comm = true);
    START_JOB(two_claim_one_rank, 3, .no_comm = true);
    jobs_wait();
    return 0;
}
