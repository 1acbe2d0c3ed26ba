/* Newcomers on machines where the job has no rank yet. Process r runs on host r. */
#include <signal.h>
#include <stdlib.h>

#include "comm/grow_steps.h"
#include "support/hosts.h"

#define MEMBERS 3

enum { READY, DONE };

static void set_number(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    set_setting(name, text);
}

/* As under torchrun. The port only names the job. A newcomer needs no rank. */
static tutti_status init_on_host(const rank_context *self, tutti_comm **comm)
{
    hosts_enter(self->rank);
    set_setting("MASTER_ADDR", hosts_address(0));
    set_number("MASTER_PORT", 1024 + job_pid(self, 0) % 60000);
    if (self->rank < MEMBERS) {
        set_number("RANK", self->rank);
        set_number("WORLD_SIZE", MEMBERS);
    } else {
        set_setting("TUTTI_JOIN", "yes");
    }
    return tutti_init(comm, NULL);
}

static tutti_comm *start(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(init_on_host(self, &comm));
    if (self->rank >= MEMBERS)
        check_grown(comm);
    return comm;
}

/* The argument is TUTTI_TLS. */
static void join_by_variables(const rank_context *self)
{
    set_number("TUTTI_TLS", (int)job_argument(self));
    ranks_barrier(self);
    tutti_comm *comm = start(self);
    while (tutti_size(comm) < self->size)
        comm = grow_once(comm, 0);
    CHECK_OK(tutti_destroy(comm));
}

/* The job began in shared memory, with no port at all. */
static void one_machine_becomes_two(const rank_context *self)
{
    tutti_id *id = job_shared(self);
    hosts_enter(self->rank);
    tutti_comm *comm;
    if (self->rank == 0) {
        CHECK_OK(tutti_init(&comm, NULL));
        CHECK_OK(tutti_job_id(comm, id));
        job_raise_flag(self, READY);
        comm = grow_once(comm, 0);
    } else {
        job_wait_flag(self, READY, 1);
        comm = start_as_newcomer(id);
    }
    CHECK(tutti_local_rank(comm) == 0 && tutti_size(comm) == 2);
    CHECK_OK(tutti_destroy(comm));
}

/* With argument 0 the newcomer is told of other hosts, and with 1 it gets a survivor's id. */
static void first_machine_is_lost(const rank_context *self)
{
    tutti_id *id = job_shared(self);
    ranks_barrier(self);
    tutti_comm *comm;
    if (self->rank == MEMBERS) {
        job_wait_flag(self, READY, 1);
        char hosts[128];
        snprintf(hosts, sizeof hosts, " %s, %s ,%s", hosts_address(0), hosts_address(1),
                 hosts_address(2));
        set_setting("TUTTI_JOIN_HOSTS", job_argument(self) ? NULL : hosts);
        hosts_enter(self->rank);
        comm = job_argument(self) ? start_as_newcomer(id) : start(self);
    } else {
        tutti_comm *first = start(self);
        job_raise_flag(self, DONE);
        job_wait_flag(self, DONE, MEMBERS);
        if (self->rank == 0)
            raise(SIGKILL);
        CHECK_OK(tutti_shrink(first, NULL, 0, &comm));
        CHECK_OK(tutti_destroy(first));
        if (self->rank == 2) {
            CHECK_OK(tutti_job_id(comm, id));
            job_raise_flag(self, READY);
        }
        comm = grow_once(comm, 0);
    }
    CHECK(tutti_size(comm) == MEMBERS && tutti_rank(comm) == self->rank - 1);
    CHECK_OK(tutti_destroy(comm));
}

/* It knows all the variables, but has another key, or does not encrypt. */
static void stranger_is_refused(const rank_context *self)
{
    ranks_barrier(self);
    tutti_comm *comm;
    if (self->rank == MEMBERS) {
        char folder[4096];
        snprintf(folder, sizeof folder, "%s/stranger", getenv("XDG_CONFIG_HOME"));
        set_setting(job_argument(self) ? "TUTTI_TLS" : "XDG_CONFIG_HOME",
                    job_argument(self) ? "1" : folder);
        CHECK_STATUS(init_on_host(self, &comm), TUTTI_ERR_MISMATCH);
        CHECK_CONTAINS(tutti_last_error(),
                       job_argument(self) ? "TUTTI_TLS" : "its key is not the job's");
        job_raise_flag(self, DONE);
    } else {
        comm = start(self);
        ask_in_vain_until(self, comm, DONE);
    }
    CHECK_OK(tutti_destroy(comm));
}

static void nobody_answers(const rank_context *self)
{
    hosts_enter(1);
    set_setting("TUTTI_JOIN_HOSTS", hosts_address(0));
    set_setting("TUTTI_TIMEOUT", "0.5");
    tutti_comm *comm;
    CHECK_STATUS(tutti_join(&comm, self->id, NULL), TUTTI_ERR_TIMEOUT);
    CHECK_CONTAINS(tutti_last_error(), hosts_address(0));
    CHECK_OK(tutti_destroy(comm));
    set_setting("TUTTI_JOIN_HOSTS", "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17");
    CHECK_STATUS(tutti_join(&comm, self->id, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "at most 16 hosts");
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    if (!getenv("XDG_CONFIG_HOME"))
        SKIP("it makes keys, so it needs XDG_CONFIG_HOME, which ctest sets");
    hosts_create(MEMBERS + 2);
    START_JOB(one_machine_becomes_two, 2, .no_comm = true);
    START_JOB(nobody_answers, 1, .no_comm = true);
    for (int argument = 0; argument < 2; argument++) {
        START_JOB(join_by_variables, MEMBERS + 2, .no_comm = true, .argument = argument);
        START_JOB(first_machine_is_lost, MEMBERS + 1, .no_comm = true, .argument = argument,
                  .killed = RANK(0));
        START_JOB(stranger_is_refused, MEMBERS + 1, .no_comm = true, .argument = argument);
    }
    jobs_wait();
    return 0;
}
