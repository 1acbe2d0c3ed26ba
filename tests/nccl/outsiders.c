/* libnccl requires the user's key where the launcher's variables suggest that others can read its
 * id. Ranks 0 and 1 and the outsider each have their own host. */
#include <unistd.h>

#include "nccl/common.h"
#include "support/host_jobs.h"

#define OUTSIDER 2

enum { UNDER_TORCHRUN, UNDER_SRUN, WITH_SECRET };
enum { MADE, REFUSED };

static ncclUniqueId id_of_rank_0(const rank_context *self)
{
    ncclUniqueId *id = job_shared(self);
    if (self->rank == 0) {
        CHECK_SUCCESS(ncclGetUniqueId(id));
        job_raise_flag(self, MADE);
    }
    job_wait_flag(self, MADE, 1);
    return *id;
}

static void set_variables(const rank_context *self)
{
    static const char *const srun[] = {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID",
                                       "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST"};
    if (job_argument(self) == UNDER_TORCHRUN)
        job_set_place(self->rank > 0, 2, hosts_address(0));
    for (size_t i = 0; job_argument(self) == UNDER_SRUN && i < COUNT_OF(srun); i++)
        set_setting(srun[i], "2");
    if (job_argument(self) == WITH_SECRET && self->rank != OUTSIDER)
        set_setting("TUTTI_SECRET", "what only the ranks of this job know");
}

static void an_outsider_reads_the_id(const rank_context *self)
{
    hosts_enter(self->rank);
    set_variables(self);
    set_setting("XDG_CONFIG_HOME", self->rank == OUTSIDER ? "/tmp/outsider" : "/tmp/user");
    ncclUniqueId id = id_of_rank_0(self);
    ncclComm_t comm;
    if (self->rank == OUTSIDER) {
        CHECK(ncclCommInitRank(&comm, 2, id, 1) != ncclSuccess);
        CHECK_CONTAINS(ncclGetLastError(NULL), "TUTTI_SECRET");
        job_raise_flag(self, REFUSED);
        return;
    }
    if (self->rank == 1)
        job_wait_flag(self, REFUSED, 1);
    CHECK_SUCCESS(ncclCommInitRank(&comm, 2, id, self->rank));
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

/* A grow's id needs the key under any launcher, since it crosses the parent's connections. */
static void an_outsider_reads_the_id_of_a_grow(const rank_context *self)
{
    hosts_enter(self->rank);
    set_setting("XDG_CONFIG_HOME", self->rank == OUTSIDER ? "/tmp/outsider" : "/tmp/user");
    ncclUniqueId *id = job_shared(self);
    ncclComm_t comm = NULL, grown;
    if (self->rank == 0) {
        CHECK_SUCCESS(ncclCommInitAll(&comm, 1, NULL));
        CHECK_SUCCESS(ncclCommGetUniqueId(comm, id));
        job_raise_flag(self, MADE);
    }
    job_wait_flag(self, self->rank == 1 ? REFUSED : MADE, 1);
    ncclResult_t result = ncclCommGrow(comm, 2, id, comm ? -1 : 1, &grown, NULL);
    if (self->rank == OUTSIDER) {
        CHECK(result != ncclSuccess);
        CHECK_CONTAINS(ncclGetLastError(NULL), "TUTTI_SECRET");
        job_raise_flag(self, REFUSED);
        return;
    }
    CHECK_SUCCESS(result);
    CHECK(sum_of(1, grown) == 2);
    CHECK_SUCCESS(ncclCommDestroy(grown));
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

/* On one machine under torchrun, or on two without a launcher. */
static void no_key_is_needed(const rank_context *self)
{
    bool one_machine = job_argument(self);
    hosts_enter(one_machine ? 0 : self->rank);
    if (one_machine)
        job_set_place(self->rank, 2, hosts_address(0));
    set_setting("XDG_CONFIG_HOME", "/tmp/untouched");
    ncclUniqueId id = id_of_rank_0(self);
    sleep_ms(self->rank * 250L); /* rank 0 waits long enough to consider remote ranks */
    ncclComm_t comm;
    CHECK_SUCCESS(ncclCommInitRank(&comm, 2, id, self->rank));
    CHECK_SUCCESS(ncclCommDestroy(comm));
    CHECK(access("/tmp/untouched", F_OK) != 0);
}

int main(void)
{
    hosts_create(3);
    hosts_shell(0, "mount -t tmpfs none /tmp");
    set_setting("CUDA_VISIBLE_DEVICES", "");
    set_setting("TUTTI_TIMEOUT", "60");
    for (long way = UNDER_TORCHRUN; way <= WITH_SECRET; way++)
        RUN_JOB(an_outsider_reads_the_id, 3, .argument = way);
    RUN_JOB(an_outsider_reads_the_id_of_a_grow, 3);
    RUN_JOB(no_key_is_needed, 2, .argument = true);
    RUN_JOB(no_key_is_needed, 2, .argument = false);
    return 0;
}
