/* What tutti_init makes of launchers' variables, good and bad. */
#include "bootstrap/launch/launcher.h"
#include "support/common.h"

static void test_host_lists(void)
{
    static const char *const cases[][2] = {{"node1", "node1"},
                                           {"a,b", "a"},
                                           {"gpu[08-11,20],cpu1", "gpu08"},
                                           {"cpu1,gpu[1-2]", "cpu1"},
                                           {"r[3,5]-n[007-100].lab,x", "r3-n007.lab"},
                                           {"[1-4]", "1"},
                                           {"", NULL},
                                           {",a", NULL},
                                           {"a[", NULL},
                                           {"a[1-2", NULL},
                                           {"a[]", NULL},
                                           {"a[x]", NULL},
                                           {"a[1[2]]", NULL},
                                           {"a]", NULL}};
    char host[TT_HOST_BYTES];
    for (size_t i = 0; i < TT_COUNT_OF(cases); i++) {
        bool parsed = tt_srun_first_host(cases[i][0], host);
        if (parsed != (cases[i][1] != NULL) || (parsed && strcmp(host, cases[i][1]) != 0))
            FAIL("\"%s\" gave %s", cases[i][0], parsed ? host : "no host");
    }
    char endless[3 * TT_HOST_BYTES] = "";
    memset(endless, 'a', sizeof endless - 1);
    CHECK(!tt_srun_first_host(endless, host));
}

#define TORCH "RANK=1;WORLD_SIZE=2;MASTER_ADDR=localhost;MASTER_PORT=29500;"
#define SRUN                                                                                       \
    "SLURM_JOB_ID=5;SLURM_STEP_ID=0;SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=3;"                        \
    "SLURM_STEP_NUM_NODES=1;SLURM_STEP_NODELIST=localhost;"
#define OPEN_MPI "PMIX_NAMESPACE=7;PMIX_RANK=1;OMPI_COMM_WORLD_SIZE=4;OMPI_COMM_WORLD_LOCAL_SIZE=4;"
#define PALS "PALS_APID=7;PALS_NODEID=0;PALS_RANKID=1;PALS_LOCAL_RANKID=1;PALS_LOCAL_SIZE=2;"
#define FLUX "FLUX_TASK_RANK=5;FLUX_JOB_SIZE=8;FLUX_TASK_LOCAL_ID=1;"

typedef struct {
    const char *assignments;
    int size;            /* 0 if it is refused */
    const char *message; /* then */
} environment;

static const environment environments[] = {
    {"", 1},
    {TORCH, 2},
    {TORCH "RANK= 1 ;MASTER_ADDR= [::1] ", 2},
    {SRUN, 3},
    {OPEN_MPI, 4},
    {SRUN TORCH, 2},
    {SRUN OPEN_MPI, 4},
    {SRUN "WORLD_SIZE=3;MASTER_ADDR=localhost", 3},
    {SRUN "PMI_RANK=1;PMI_SIZE=5;PMI_FD=99;PMI_JOBID=5.0", 3},
    {SRUN "SLURM_STEP_ID=4294967290", 1},
    {"SLURM_JOB_ID=5;SLURM_PROCID=0;SLURM_NTASKS=8", 1},
    {"RANK=3", 1},
    {"WORLD_SIZE=1", 1},
    {TORCH "RANK=2", 0, "RANK is \"2\", but must be a whole number from 0 to 1"},
    {TORCH "RANK=1x", 0, "RANK is \"1x\""},
    {TORCH "WORLD_SIZE=0", 0, "WORLD_SIZE is \"0\""},
    {TORCH "WORLD_SIZE=99999999999999999999", 0, "WORLD_SIZE is"},
    {TORCH "MASTER_PORT=65536", 0, "MASTER_PORT is"},
    {TORCH "MASTER_ADDR=a b", 0, "MASTER_ADDR is \"a b\""},
    {TORCH "MASTER_ADDR= ", 0, "MASTER_ADDR is not set"},
    {SRUN "SLURM_STEP_NODELIST=n[1-", 0, "SLURM_STEP_NODELIST is \"n[1-\""},
    {SRUN "SLURM_PROCID=-1", 0, "SLURM_PROCID is"},
    {OPEN_MPI "PMIX_RANK=4", 0, "PMIX_RANK is"},
    {"OMPI_COMM_WORLD_SIZE=2", 0, "PMIX_NAMESPACE is not set"},
    {"PMI_SIZE=2", 0, "PMI_RANK is not set"},
    {"PMI_RANK=0;PMI_SIZE=2", 0, "let PMI_FD and PMI_SIZE reach"},
    {"PMI_RANK=1", 0, "to run alone, unset PMI_RANK"},
    {"PMIX_RANK=1", 0, "to run alone, unset PMIX_RANK"},
    {PALS, 0, "Cray PALS started this process"},
    {PALS "PMI_RANK=1;PMI_SIZE=2", 0, "--pmi=pmix, or set RANK"},
    {PALS "PMI_RANK=0;PMI_SIZE=1", 1},
    {PALS TORCH, 2},
    {PALS SRUN, 3},
    {"ALPS_APP_PE=0", 0, "aprun started"},
    {FLUX, 0, "-o pmi=simple"},
    {FLUX "FLUX_JOB_SIZE=1", 1},
    {"JSM_NAMESPACE_RANK=0;JSM_NAMESPACE_SIZE=2", 0, "jsrun started"},
    {"MV2_COMM_WORLD_RANK=0;MV2_COMM_WORLD_SIZE=2", 0, "MVAPICH"},
    {"HOROVOD_RANK=0;HOROVOD_SIZE=2", 0, "horovodrun started"},
    {"OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=2", 0, "Open MPI started"},
    {"PMI_RANK=0;PMI_SIZE=2;PMI_FD=x", 0, "PMI_FD is \"x\""},
    {"PMI_RANK=0;PMI_SIZE=2;PMI_FD=99", 0, "PMI_FD is 99, but"},
    {"PMI_ID=0;PMI_PORT=localhost:1", 0, "leave out -pmi-port"},
    {"TUTTI_RANK=0;TUTTI_SIZE=2", 0, "go together"},
    {"TUTTI_RANK=0;TUTTI_SIZE=2;TUTTI_ID=12", 0, "hex digits"}};

static void put_all(char *assignments)
{
    for (char *one = strtok(assignments, ";"); one; one = strtok(NULL, ";"))
        CHECK(putenv(one) == 0);
}

static void check(const rank_context *self)
{
    const environment *given = self->argument;
    clearenv();
    static char assignments[1024];
    snprintf(assignments, sizeof assignments, "TUTTI_IFACE=lo;%s", given->assignments);
    put_all(assignments);
    tt_settings settings;
    CHECK_OK(tt_settings_read(&settings));
    tt_bootstrap_args first;
    tt_bootstrap_args second;
    bool read = tt_launcher_read(&settings, &first) == TUTTI_OK;
    if ((read ? first.size : 0) != given->size)
        FAIL("%s gave size %d: %s", given->assignments, first.size, tutti_last_error());
    if (!read)
        CHECK_CONTAINS(tutti_last_error(), given->message);
    int size;
    if (read)
        CHECK((tutti_launcher(&size, NULL) || size == 1) && size == given->size);
    if (given->size < 2)
        return;
    CHECK(first.rank == 1 && !first.source);
    CHECK(first.handle.loopback_only && first.handle.root.port == 0);
    CHECK_OK(tt_launcher_read(&settings, &second));
    CHECK(memcmp(&first.handle.id, &second.handle.id, sizeof(tt_bootstrap_id)) != 0);
}

static void tells_the_local_rank(const rank_context *self)
{
    (void)self;
    clearenv();
    int rank;
    CHECK(!tutti_launcher(NULL, &rank) && rank == 0);
    static char assignments[] = TORCH;
    put_all(assignments);
    CHECK(tutti_launcher(NULL, &rank) && rank == -1);
    set_variable("LOCAL_RANK", "1");
    set_variable("SLURM_LOCALID", "7");
    set_variable("TORCHELASTIC_RUN_ID", "none");
    CHECK(strcmp(tutti_launcher(NULL, &rank), "torchrun") == 0 && rank == 1);
}

static void finds_the_native_local_rank(const rank_context *self)
{
    clearenv();
    static char assignments[256];
    snprintf(assignments, sizeof assignments, "%s", (const char *)self->argument);
    put_all(assignments);
    int rank;
    CHECK(tutti_launcher(NULL, &rank) && rank == 1);
}

int main(void)
{
    static const char *const natives[] = {
        FLUX "PMI_RANK=5;PMI_SIZE=8;PMI_FD=99", PALS, PALS "PMIX_NAMESPACE=7;PMIX_RANK=1",
        "JSM_NAMESPACE_RANK=3;JSM_NAMESPACE_LOCAL_RANK=1;PMIX_NAMESPACE=7;PMIX_RANK=3"};
    for (size_t i = 0; i < TT_COUNT_OF(natives); i++)
        ranks_run_with(&(rank_options){1, AS_PROCESSES, natives[i], .no_comm = true},
                       finds_the_native_local_rank);
    ranks_run_with(&(rank_options){1, AS_PROCESSES, .no_comm = true}, tells_the_local_rank);
    test_host_lists();
    for (size_t i = 0; i < TT_COUNT_OF(environments); i++)
        ranks_run_with(&(rank_options){1, AS_PROCESSES, &environments[i], .no_comm = true}, check);
    return 0;
}
