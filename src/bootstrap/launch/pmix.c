/* Open MPI's mpirun, srun --mpi=pmix, and other PMIx launchers. A job that the environment shows to
 * be on one machine needs no PMIx library. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/system.h"
#include "bootstrap/launch/pmix_api.h"
#include "bootstrap/launch/procfs.h"
#include "bootstrap/launch/store.h"

#define LIBRARY "libpmix.so.2"
#define SLURM_PREFIX "slurm.pmix."

/* Guards `users`. The other variables do not change while it is above 0. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int users;
static tt_pmix pmix;
static tt_pmix_process self;

static bool bind_all(void *library)
{
    const tt_symbol functions[] = {{"PMIx_Init", &pmix.init},
                                   {"PMIx_Finalize", &pmix.finalize},
                                   {"PMIx_Put", &pmix.put},
                                   {"PMIx_Commit", &pmix.commit},
                                   {"PMIx_Fence", &pmix.fence},
                                   {"PMIx_Get", &pmix.get},
                                   {"PMIx_Error_string", &pmix.explain},
                                   {"PMIx_Get_version", &pmix.version}};
    return tt_symbols_bind(library, functions, TT_COUNT_OF(functions));
}

/* The launcher's own copy is the one that its MPI would load, and may be on no search path. */
static void *open_launchers_copy(pid_t launcher)
{
    char *path = getauxval(AT_SECURE) ? NULL : tt_procfs_find_library(launcher, LIBRARY);
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    free(path);
    return library;
}

/* `launcher` may be 0. The library stays loaded. */
static tutti_status load(pid_t launcher)
{
    if (bind_all(dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD)) ||
        bind_all(open_launchers_copy(launcher)) || bind_all(dlopen(LIBRARY, RTLD_NOW)))
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_SYSTEM,
                   "a PMIx launcher started this job, but " LIBRARY " cannot be loaded (%s); add "
                   "its folder to LD_LIBRARY_PATH, or use tutti_mpi.h or srun --mpi=none",
                   dlerror());
}

static tutti_status check(const char *function, int status)
{
    return status == 0 ? TUTTI_OK
                       : TT_FAIL(TUTTI_ERR_SYSTEM, "%s failed with %s, in %.40s", function,
                                 pmix.explain(status), pmix.version());
}

static void pmix_release(void)
{
    pthread_mutex_lock(&lock);
    if (--users == 0)
        pmix.finalize(NULL, 0);
    pthread_mutex_unlock(&lock);
}

/* After a finalize, PMIx 4 cannot start again, and PMIx 5's server may count this rank as lost,
 * which hangs the next fence. But Open MPI 5 cannot start while somebody else holds PMIx 5. */
static bool must_stay_until_exit(void)
{
    const char *version = pmix.version();
    void *open_mpi = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
    if (open_mpi)
        dlclose(open_mpi);
    return !open_mpi || strtol(version + strcspn(version, "0123456789"), NULL, 10) < 5;
}

static tutti_status start(pid_t launcher)
{
    TT_TRY(load(launcher));
    TT_TRY(check("PMIx_Init", pmix.init(&self, NULL, 0)));
    if (must_stay_until_exit()) {
        users++;
        tt_store_at_exit(pmix_release);
    }
    return TUTTI_OK;
}

static tutti_status pmix_acquire(pid_t launcher)
{
    pthread_mutex_lock(&lock);
    tutti_status status = users > 0 ? TUTTI_OK : start(launcher);
    users += status == TUTTI_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

/* The caller frees a string. */
static tutti_status get(uint32_t rank, const char *key, uint16_t type, tt_pmix_value *value)
{
    tt_pmix_process owner = self;
    owner.rank = rank;
    tt_pmix_value *found = NULL;
    TT_TRY(check("PMIx_Get", pmix.get(&owner, key, NULL, 0, &found)));
    *value = *found;
    free(found);
    return value->type == type ? TUTTI_OK
                               : TT_FAIL(TUTTI_ERR_SYSTEM, "PMIx holds %s as type %d, not %d", key,
                                         value->type, type);
}

static tutti_status exchange(int rank, const char *key, char text[TT_STORE_VALUE_BYTES])
{
    tt_pmix_value value = {.type = TT_PMIX_STRING, .string = text};
    if (rank == 0)
        TT_TRY(check("PMIx_Put", pmix.put(TT_PMIX_GLOBAL, key, &value)));
    TT_TRY(check("PMIx_Commit", pmix.commit()));
    tt_pmix_info collect = {TT_PMIX_COLLECT, .value = {.type = TT_PMIX_BOOL, .flag = true}};
    TT_TRY(check("PMIx_Fence", pmix.fence(NULL, 0, &collect, 1)));
    if (rank == 0)
        return TUTTI_OK;
    tt_pmix_value found;
    TT_TRY(get(0, key, TT_PMIX_STRING, &found));
    snprintf(text, TT_STORE_VALUE_BYTES, "%s", found.string);
    free(found.string);
    return TUTTI_OK;
}

static tutti_status broadcast(int rank, const char *key, char value[TT_STORE_VALUE_BYTES])
{
    tutti_status status = exchange(rank, key, value);
    pmix_release();
    return status;
}

static tutti_status ask_launcher(const tt_launch *launch, tt_bootstrap_args *args)
{
    tt_pmix_value size;
    tt_pmix_value local_size;
    TT_TRY(get(TT_PMIX_ALL_RANKS, TT_PMIX_JOB_SIZE, TT_PMIX_UINT32, &size));
    TT_TRY(get(TT_PMIX_ALL_RANKS, TT_PMIX_LOCAL_SIZE, TT_PMIX_UINT32, &local_size));
    args->rank = (int)self.rank;
    args->size = (int)size.number;
    if (args->size == 1)
        return TUTTI_OK;
    return tt_store_fetch("PMIx", broadcast,
                          tt_bootstrap_scope_of(launch->settings, local_size.number == size.number),
                          args);
}

/* `size` names the variable that holds the size of a job known to be on one machine, or is NULL. */
static tutti_status read_job(const tt_launch *launch, const char *size, tt_bootstrap_args *args)
{
    if (size && tt_bootstrap_scope_of(launch->settings, true) == TT_SCOPE_SHM) {
        /* Open MPI 4's job names are short enough to repeat, but its server has a port. */
        const char *server = tt_variable("PMIX_SERVER_URI2");
        char job[TT_JOB_NAME_BYTES];
        snprintf(job, sizeof job, "pmix %.256s %.512s", tt_variable("PMIX_NAMESPACE"),
                 server ? server : "");
        tt_derive_local_handle(launch, job, args);
        return tt_variable_rank_and_size("PMIX_RANK", size, args);
    }
    TT_TRY(pmix_acquire(launch->launcher));
    tutti_status status = ask_launcher(launch, args);
    if (!args->source)
        pmix_release();
    return status;
}

static tutti_status read_mpirun(const tt_launch *launch, tt_bootstrap_args *args)
{
    int size = tt_variable_hint(tt_launcher_pmix.size);
    bool one_machine = size > 0 && tt_variable_hint("OMPI_COMM_WORLD_LOCAL_SIZE") == size;
    return read_job(launch, one_machine ? tt_launcher_pmix.size : NULL, args);
}

static tutti_status read_srun(const tt_launch *launch, tt_bootstrap_args *args)
{
    bool one_machine = tt_variable_hint("SLURM_STEP_NUM_NODES") == 1;
    return read_job(launch, one_machine ? tt_launcher_srun_pmix.size : NULL, args);
}

/* prterun puts neither number in the environment. */
static void query(pid_t launcher, int *size, int *local_rank)
{
    if (pmix_acquire(launcher) != TUTTI_OK)
        return;
    tt_pmix_value value;
    if (get(TT_PMIX_ALL_RANKS, TT_PMIX_JOB_SIZE, TT_PMIX_UINT32, &value) == TUTTI_OK)
        *size = (int)value.number;
    if (get(self.rank, TT_PMIX_LOCAL_RANK, TT_PMIX_UINT16, &value) == TUTTI_OK)
        *local_rank = value.short_number;
    pmix_release();
}

static bool is_from_srun(void)
{
    return strncmp(tt_variable("PMIX_NAMESPACE"), SLURM_PREFIX, strlen(SLURM_PREFIX)) == 0;
}

const tt_launcher tt_launcher_srun_pmix = {.name = "srun --mpi=pmix",
                                           .variables = {"PMIX_NAMESPACE", "PMIX_RANK"},
                                           .applies = is_from_srun,
                                           .rank = "PMIX_RANK",
                                           .size = "SLURM_STEP_NUM_TASKS",
                                           .local_rank = "SLURM_LOCALID",
                                           .read = read_srun};

const tt_launcher tt_launcher_pmix = {.name = "a PMIx launcher",
                                      .variables = {"PMIX_NAMESPACE", "PMIX_RANK"},
                                      .rank = "PMIX_RANK",
                                      .size = "OMPI_COMM_WORLD_SIZE",
                                      .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
                                      .query = query,
                                      .read = read_mpirun};
