/* A job on several machines proves the user's key or TUTTI_SECRET, and one on one machine needs
 * neither. Each job has two ranks. The third process is the outsider, who has a key of its own. */
#include <stdlib.h>
#include <unistd.h>

#include "support/host_jobs.h"

#define OUTSIDER 2
#define SECRET "what only the ranks of this job know"

enum { READY, DONE };

/* A job's argument is a way to start, and any of the flags. */
enum { BY_TORCHRUN, BY_SRUN, BY_PUBLIC_ID, BY_ID, WAYS = 3 };
enum { WITH_SECRET = 4, WITH_TLS = 8, WITH_TCP = 16 };

static void use_config(const char *name)
{
    char folder[64];
    snprintf(folder, sizeof folder, "/tmp/%s", name);
    set_setting("XDG_CONFIG_HOME", folder);
}

static void prepare(const rank_context *self, int host)
{
    long how = job_argument(self);
    hosts_enter(host);
    use_config(self->rank == OUTSIDER ? "outsider" : "user");
    set_setting("TUTTI_SECRET", how & WITH_SECRET && self->rank != OUTSIDER ? SECRET : NULL);
    set_setting("TUTTI_TLS", how & WITH_TLS ? "1" : NULL);
    set_setting("TUTTI_TRANSPORT", how & WITH_TCP ? "tcp" : NULL);
}

static void set_srun_place(int rank)
{
    const char *number = rank ? "1" : "0";
    set_setting("SLURM_JOB_ID", "7");
    set_setting("SLURM_STEP_ID", "0");
    set_setting("SLURM_STEP_NUM_TASKS", "2");
    set_setting("SLURM_STEP_NODELIST", hosts_address(0));
    set_setting("SLURM_PROCID", number);
    set_setting("SLURM_NODEID", number);
    set_setting("SLURM_LOCALID", "0");
}

static tutti_status join(const rank_context *self, int rank, tutti_comm **comm)
{
    long way = job_argument(self) & WAYS;
    if (way == BY_TORCHRUN)
        job_set_place(rank, 2, hosts_address(0));
    if (way == BY_SRUN)
        set_srun_place(rank);
    if (way == BY_TORCHRUN || way == BY_SRUN)
        return tutti_init(comm, NULL);
    tutti_id id = *job_id(self);
    if (way == BY_PUBLIC_ID)
        CHECK_OK(tutti_id_require_key(&id));
    if (self->rank == 0)
        job_raise_flag(self, DONE);
    job_wait_flag(self, DONE, 1);
    return tutti_init_rank(comm, &id, rank, 2, NULL);
}

static void join_and_finish(const rank_context *self)
{
    tutti_comm *comm, *part, *survivors;
    CHECK_OK(join(self, self->rank, &comm));
    CHECK_OK(tutti_split(comm, 0, 0, &part, NULL));
    job_finish(part);
    CHECK_OK(tutti_shrink(comm, NULL, 0, &survivors));
    job_finish(survivors);
    CHECK_OK(tutti_destroy(comm));
}

static void be_refused(const rank_context *self, const char *words)
{
    tutti_comm *comm;
    CHECK_STATUS(join(self, 1, &comm), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_SECRET");
    CHECK_CONTAINS(tutti_last_error(), words);
    CHECK_OK(tutti_destroy(comm));
    job_raise_flag(self, READY);
}

static void join_after_the_outsider(const rank_context *self)
{
    if (self->rank == 1)
        job_wait_flag(self, READY, 1);
    log_capture();
    join_and_finish(self);
    const char *warning = strstr(log_release(), "turned away");
    CHECK(self->rank == 1 || (warning && !strstr(warning + 1, "turned away")));
}

static void an_outsider_takes_a_late_ranks_place(const rank_context *self)
{
    prepare(self, self->rank);
    if (self->rank != OUTSIDER)
        join_after_the_outsider(self);
    else if ((job_argument(self) & WAYS) == BY_ID)
        be_refused(self, "is not set here");
    else
        be_refused(self, "copy the file /tmp/outsider/tutti/key");
}

/* Without real root there is no other user to become, but a machine's name keeps it apart too. */
static void another_user_of_the_same_machine(const rank_context *self)
{
    prepare(self, 0);
    if (self->rank != OUTSIDER) {
        join_after_the_outsider(self);
        return;
    }
    if ((job_argument(self) & WAYS) == BY_TORCHRUN && seteuid(65534) == 0)
        use_config("nobody");
    else
        set_setting("TUTTI_MACHINE", "apart");
    be_refused(self, "its key is not the job's");
    CHECK(seteuid(0) == 0);
}

static void another_secret_on_the_same_machine(const rank_context *self)
{
    /* The process that makes the id, such as `tutti run`, need not have the secret of a job on one
     * machine. */
    hosts_enter(0);
    job_id(self);
    prepare(self, 0);
    if (self->rank == OUTSIDER) {
        hosts_shell(0, "until grep -q tutti-bootstrap /proc/self/net/unix; do sleep 0.01; done");
        be_refused(self, "not that of rank 0");
        return;
    }
    join_after_the_outsider(self);
}

static void a_job_on_one_machine(const rank_context *self)
{
    prepare(self, 0);
    use_config("untouched");
    if (self->rank == 1) {
        set_setting("XDG_CONFIG_HOME", NULL);
        set_setting("HOME", NULL);
        sleep_ms(250); /* time for rank 0 to look for other machines */
    }
    join_and_finish(self);
    CHECK(access("/tmp/untouched", F_OK) != 0);
}

static void expect_refusal_of(tutti_id id)
{
    tutti_comm *comm;
    CHECK_OK(tutti_id_require_key(&id));
    CHECK_STATUS(tutti_init_rank(&comm, &id, 1, 2, NULL), TUTTI_ERR_MISMATCH);
    CHECK_OK(tutti_destroy(comm));
}

/* The outsider offers an id of its own, which asks for no key; and rank 0's with other addresses.
 */
static void an_outsider_replaces_the_id(const rank_context *self)
{
    prepare(self, self->rank);
    tutti_id *ids = job_shared(self);
    if (self->rank != 1) {
        CHECK_OK(tutti_id_create(&ids[self->rank]));
        if (self->rank == 0)
            CHECK_OK(tutti_id_require_key(&ids[0]));
        job_raise_flag(self, READY);
        job_wait_flag(self, DONE, 1);
        return;
    }
    job_wait_flag(self, READY, 2);
    expect_refusal_of(ids[OUTSIDER]);
    static const unsigned char loopback[] = {127, 0, 0, 1}, relay[] = {10, 77, 0, OUTSIDER + 1};
    void *address = memmem(ids[0].bytes, sizeof ids[0].bytes, loopback, sizeof loopback);
    CHECK(address);
    memcpy(address, relay, sizeof relay);
    expect_refusal_of(ids[0]);
    job_raise_flag(self, DONE);
}

static void await_ports(int wanted)
{
    for (int ports[8]; job_open_ports(ports, 8) < wanted;)
        sleep_ms(10);
}

/* The outsider takes the job's port on rank 0's machine, so that rank 0 gets a spare one. */
static void an_outsider_poses_as_rank_0(const rank_context *self)
{
    prepare(self, 0);
    if (self->rank == OUTSIDER) {
        tutti_comm *comm;
        tutti_config config = TUTTI_CONFIG_INIT;
        config.nonblocking = 1;
        set_setting("TUTTI_SECRET", "a guess");
        job_set_place(0, 2, hosts_address(0));
        CHECK_STATUS(tutti_init(&comm, &config), TUTTI_IN_PROGRESS);
        await_ports(2); /* the job's, and its own */
        job_raise_flag(self, READY);
        job_wait_flag(self, DONE, 2);
        CHECK_STATUS(tutti_poll(comm), TUTTI_IN_PROGRESS);
        CHECK_OK(tutti_abort(comm));
        CHECK_OK(tutti_destroy(comm));
        return;
    }
    job_wait_flag(self, READY, 1);
    if (self->rank == 1)
        await_ports(3);
    job_finish(job_join_by_name(self->rank, self->rank, 2, hosts_address(0)));
    job_raise_flag(self, DONE);
}

static void the_files_text_is_the_same_secret(const rank_context *self)
{
    prepare(self, self->rank);
    if (self->rank == 1) {
        char text[64];
        FILE *file = fopen("/tmp/user/tutti/key", "re");
        CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
        set_setting("TUTTI_SECRET", text);
        use_config("untouched");
    }
    join_and_finish(self);
    CHECK(access("/tmp/untouched", F_OK) != 0);
}

static void a_rank_without_a_home(const rank_context *self)
{
    prepare(self, 1);
    set_setting("XDG_CONFIG_HOME", NULL);
    set_setting("HOME", NULL);
    tutti_comm *comm;
    CHECK_STATUS(join(self, 1, &comm), TUTTI_ERR_SYSTEM);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_SECRET");
    CHECK_OK(tutti_destroy(comm));
}

/* Rank 0 has yet to join when the other machine's rank fails. */
static void tls_on_one_side(const rank_context *self)
{
    prepare(self, self->rank);
    set_setting("TUTTI_TLS", self->rank ? "1" : "0");
    tutti_comm *comm;
    CHECK_STATUS(join(self, self->rank, &comm), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_TLS");
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    hosts_create(3);
    hosts_shell(0, "mount -t tmpfs none /tmp");
    set_setting("TUTTI_LOG", "warn");
    set_setting("TUTTI_TIMEOUT", "60");
    static const long outsiders[] = {BY_TORCHRUN,
                                     BY_SRUN | WITH_TLS,
                                     BY_PUBLIC_ID,
                                     BY_PUBLIC_ID | WITH_TCP,
                                     BY_PUBLIC_ID | WITH_SECRET,
                                     BY_ID | WITH_SECRET};
    for (size_t i = 0; i < COUNT_OF(outsiders); i++)
        RUN_JOB(an_outsider_takes_a_late_ranks_place, 3, .argument = outsiders[i]);
    for (long way = BY_TORCHRUN; way <= BY_ID; way++) {
        RUN_JOB(a_job_on_one_machine, 2, .argument = way);
        RUN_JOB(a_job_on_one_machine, 2, .argument = way | WITH_TCP);
    }
    RUN_JOB(another_user_of_the_same_machine, 3, .argument = BY_TORCHRUN);
    RUN_JOB(another_user_of_the_same_machine, 3, .argument = BY_PUBLIC_ID | WITH_TCP);
    RUN_JOB(another_secret_on_the_same_machine, 3, .argument = BY_ID | WITH_SECRET);
    RUN_JOB(an_outsider_replaces_the_id, 3);
    RUN_JOB(an_outsider_poses_as_rank_0, 3);
    RUN_JOB(the_files_text_is_the_same_secret, 2, .argument = BY_TORCHRUN);
    RUN_JOB(the_files_text_is_the_same_secret, 2, .argument = BY_PUBLIC_ID);
    RUN_JOB(a_rank_without_a_home, 1, .argument = BY_TORCHRUN);
    RUN_JOB(tls_on_one_side, 2, .argument = BY_TORCHRUN);
    return 0;
}
