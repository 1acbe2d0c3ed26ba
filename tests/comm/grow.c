/* Newcomers are admitted when the members ask, and only then. */
#include "comm/grow_steps.h"
#include "support/resources.h"

enum { DONE, READY };

static void nobody_waits(const rank_context *self)
{
    for (int step = 0; step < 300; step++) {
        tutti_comm *grown = self->comm;
        CHECK_OK(tutti_grow(self->comm, 0, &grown));
        CHECK(!grown);
        if (step % 100 == 0)
            CHECK_OK(checked_sum(self->comm, 10));
    }
    char calls[8192];
    tutti_recent_calls(self->comm, self->rank, calls, sizeof calls);
    CHECK_CONTAINS(calls, "grow()");
}

/* On one machine, rank 1 makes all its asks before rank 0 makes any. */
static void asking_waits_for_nobody(const rank_context *self)
{
    if (self->rank == 0)
        job_wait_flag(self, DONE, 1);
    for (int step = 0; step < 10; step++)
        CHECK_OK(tutti_grow(self->comm, 0, &(tutti_comm *){NULL}));
    job_raise_flag(self, DONE);
    CHECK_OK(checked_sum(self->comm, 10));
}

static void one_rank_does_not_ask(const rank_context *self)
{
    tutti_status status =
        self->rank == 1 ? TUTTI_OK : tutti_grow(self->comm, 0, &(tutti_comm *){0});
    CHECK_STATUS(status ? status : checked_sum(self->comm, 10), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "grow()");
    CHECK(faulty_ranks(self->comm) == RANK(1));
}

static void bad_arguments(const rank_context *self)
{
    tutti_comm *made;
    CHECK_STATUS(tutti_grow(self->comm, -1, &made), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "max_size is -1");
    CHECK_STATUS(tutti_grow(self->comm, 0, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_grow(NULL, 0, &made), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_group_begin());
    CHECK_STATUS(tutti_grow(self->comm, 0, &made), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_group_end());
    CHECK_STATUS(tutti_join(&made, &(tutti_id){{1}}, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_join(&made, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "nothing names the job");
    tutti_id id;
    CHECK_OK(tutti_job_id(self->comm, &id));
    CHECK_STATUS(tutti_init_rank(&made, &id, 0, 2, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "for tutti_join");
    CHECK_OK(checked_sum(self->comm, 10));
}

/* Also the first ask that the job makes. */
static void the_next_ask_admits(const rank_context *self)
{
    int members = self->size - 1;
    tutti_comm *grown;
    if (self->rank == members) {
        grown = start_as_newcomer(self->id);
    } else {
        tutti_comm *comm = start_as_member(self, members);
        await_newcomer(comm);
        CHECK_OK(tutti_grow(comm, members, &grown));
        CHECK(!grown);
        CHECK_OK(tutti_set_name(comm, "trainers"));
        CHECK_OK(tutti_set_timeout(comm, 77));
        CHECK_OK(tutti_grow(comm, 0, &grown));
        CHECK(grown && tutti_timeout(grown) == 77 && tutti_name(grown, NULL, 0) == 8);
        CHECK_STATUS(tutti_shrink(comm, NULL, 0, &(tutti_comm *){NULL}), TUTTI_ERR_ARGUMENT);
        CHECK_OK(tutti_destroy(comm));
        check_grown(grown);
    }
    CHECK(tutti_rank(grown) == self->rank && tutti_size(grown) == self->size);
    CHECK_OK(tutti_destroy(grown));
}

/* The argument is how many may come at once. Nothing stays open afterwards. */
static void many_come(const rank_context *self)
{
    int descriptors = count_entries("/proc/self/fd");
    int batch = (int)job_argument(self);
    tutti_comm *comm = self->rank < 2 ? start_as_member(self, 2) : start_as_newcomer(self->id);
    while (tutti_size(comm) < self->size) {
        int max_size = tutti_size(comm) + batch;
        comm = grow_once(comm, max_size);
        CHECK(tutti_size(comm) <= max_size);
    }
    CHECK_OK(tutti_destroy(comm));
    if (self->mode == AS_PROCESSES && !ranks_use_network())
        CHECK(count_entries("/proc/self/fd") <= descriptors + 1); /* that of `tutti status` */
}

/* A part is a job of its own: rank 3 joins the whole, and rank 4 the part of ranks 1 and 2. */
static void parts_are_jobs(const rank_context *self)
{
    tutti_id *part_id = job_shared(self);
    if (self->rank >= 3) {
        job_wait_flag(self, READY, 1);
        tutti_comm *comm = start_as_newcomer(self->rank == 3 ? self->id : part_id);
        CHECK(tutti_size(comm) == (self->rank == 3 ? 4 : 3));
        CHECK_OK(tutti_destroy(comm));
        return;
    }
    tutti_comm *comm = start_as_member(self, 3);
    tutti_comm *part;
    CHECK_OK(tutti_split(comm, self->rank > 0 ? 0 : TUTTI_NO_COLOR, 0, &part, NULL));
    if (self->rank == 2) {
        CHECK_OK(tutti_job_id(part, part_id));
        job_raise_flag(self, READY);
    }
    await_newcomer(comm);
    CHECK_OK(checked_sum(comm, 1));
    if (part)
        CHECK_OK(tutti_destroy(grow_once(part, 0)));
    CHECK_OK(tutti_destroy(grow_once(comm, 0)));
}

static void join_in_the_background(const rank_context *self)
{
    tutti_comm *comm;
    if (self->rank == 0) {
        comm = start_as_member(self, 1);
        job_wait_flag(self, READY, 1);
        CHECK_OK(tutti_destroy(grow_once(comm, 0)));
        return;
    }
    tutti_config config = TUTTI_CONFIG_INIT;
    config.nonblocking = 1;
    CHECK_STATUS(tutti_join(&comm, self->id, &config), TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_abort(comm));
    CHECK_STATUS(tutti_sync(comm), TUTTI_ERR_ABORTED);
    CHECK_OK(tutti_destroy(comm));

    CHECK_STATUS(tutti_join(&comm, self->id, &config), TUTTI_IN_PROGRESS);
    CHECK(tutti_rank(comm) == -1 && tutti_size(comm) == -1 && tutti_parent_rank(comm, 0) == -1);
    CHECK_STATUS(tutti_poll(comm), TUTTI_IN_PROGRESS);
    job_raise_flag(self, READY);
    CHECK_OK(tutti_sync(comm));
    CHECK(tutti_rank(comm) == 1);
    check_grown(comm);
    CHECK_OK(tutti_destroy(comm));
}

/* Neither a first try that fails nor an earlier tutti_init changes which job the variables name. */
static void rejoin_by_variables(const rank_context *self)
{
    char id[2 * sizeof self->id->bytes + 1];
    for (size_t i = 0; i < sizeof self->id->bytes; i++)
        snprintf(id + 2 * i, 3, "%02x", self->id->bytes[i]);
    set_setting("TUTTI_ID", id);
    set_setting("TUTTI_SIZE", "2");
    set_setting("TUTTI_RANK", self->rank ? "1" : "0");
    tutti_comm *first, *comm;
    CHECK_OK(tutti_init(&first, NULL));
    CHECK_STATUS(tutti_shrink(first, (int[]){1}, 1, &comm),
                 self->rank ? TUTTI_ERR_ABORTED : TUTTI_OK);
    CHECK_OK(tutti_destroy(first));
    if (self->rank == 0) {
        job_wait_flag(self, READY, 1);
        CHECK_OK(tutti_destroy(grow_once(comm, 0)));
        return;
    }
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 0.05;
    CHECK_STATUS(tutti_join(&comm, NULL, &config), TUTTI_ERR_TIMEOUT);
    CHECK_OK(tutti_destroy(comm));
    job_raise_flag(self, READY);
    CHECK_OK(tutti_destroy(start_as_newcomer(NULL)));
}

static void no_job_runs(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 0.2;
    tutti_comm *comm;
    CHECK_STATUS(tutti_join(&comm, self->id, &config), TUTTI_ERR_TIMEOUT);
    CHECK_CONTAINS(tutti_last_error(), "to join a job");
    CHECK(tutti_faulty_ranks(comm, NULL, 0) == 0);
    CHECK_OK(tutti_destroy(comm));
}

/* It fails alone, and the members go on. */
static void newcomer_differs(const rank_context *self)
{
    static const char *const settings[][2] = {{"TUTTI_SECRET", "another"}, {"TUTTI_ORDER", "any"}};
    const char *const *setting = settings[job_argument(self)];
    tutti_comm *comm;
    if (self->rank == 2) {
        set_setting(setting[0], setting[1]);
        CHECK_STATUS(tutti_join(&comm, self->id, NULL), TUTTI_ERR_MISMATCH);
        CHECK_CONTAINS(tutti_last_error(), setting[0]);
        job_raise_flag(self, DONE);
    } else {
        comm = start_as_member(self, 2);
        ask_in_vain_until(self, comm, DONE);
    }
    CHECK_OK(tutti_destroy(comm));
}

static void limits_differ(const rank_context *self)
{
    tutti_comm *comm;
    if (self->rank == 2) {
        tutti_config config = TUTTI_CONFIG_INIT;
        config.nonblocking = 1;
        CHECK_STATUS(tutti_join(&comm, self->id, &config), TUTTI_IN_PROGRESS);
        job_wait_flag(self, DONE, 2);
        CHECK_STATUS(tutti_poll(comm), TUTTI_IN_PROGRESS);
    } else {
        comm = start_as_member(self, 2);
        await_newcomer(comm);
        CHECK_STATUS(tutti_grow(comm, 3 + self->rank, &(tutti_comm *){NULL}), TUTTI_ERR_MISMATCH);
        CHECK_CONTAINS(tutti_last_error(), "rank 1 has max_size 4");
        job_raise_flag(self, DONE);
    }
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    START_JOB(nobody_waits, 1);
    START_JOB(nobody_waits, 4);
    if (!ranks_use_network())
        START_JOB(asking_waits_for_nobody, 2);
    START_JOB(one_rank_does_not_ask, 3);
    START_JOB(bad_arguments, 2);
    for (int size = 2; size <= 5; size++)
        START_JOB(the_next_ask_admits, size, .no_comm = true);
    START_JOB(the_next_ask_admits, 4, .no_comm = true, .as_threads = true);
    START_JOB(many_come, 6, .no_comm = true, .argument = 1);
    START_JOB(many_come, 9, .no_comm = true, .argument = 4);
    START_JOB(many_come, 5, .no_comm = true, .argument = 2, .as_threads = true);
    START_JOB(parts_are_jobs, 5, .no_comm = true);
    START_JOB(join_in_the_background, 2, .no_comm = true);
    START_JOB(rejoin_by_variables, 2, .no_comm = true);
    START_JOB(no_job_runs, 1, .no_comm = true);
    START_JOB(newcomer_differs, 3, .no_comm = true, .argument = 0);
    START_JOB(newcomer_differs, 3, .no_comm = true, .argument = 1);
    START_JOB(limits_differ, 3, .no_comm = true);
    jobs_wait();
    return 0;
}
