/* Picks the launcher. Launchers nest and each leaves its variables behind, so the one that counts
 * is the one that set its own last. */
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"
#include "bootstrap/launch/launcher.h"
#include "bootstrap/launch/procfs.h"

#define HINT "set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or use tutti_mpi.h"

/* The order breaks ties. They arise when a launcher forwards its own environment, or sets another's
 * variables as well. */
static const tt_launcher *const launchers[] = {
    &tt_launcher_tutti_run, &tt_launcher_torchrun,    &tt_launcher_srun_pmix, &tt_launcher_pmix,
    &tt_launcher_pmi,       &tt_launcher_master_addr, &tt_launcher_srun};

static const char *first_unset(const tt_launcher *launcher)
{
    const char *const *variable = launcher->variables;
    while (*variable && tt_variable(*variable))
        variable++;
    return *variable;
}

typedef struct {
    const tt_launcher *launcher; /* NULL if there is none */
    int distance;                /* in generations of processes; INT_MAX for none */
    pid_t process;
} candidate;

static candidate locate(const tt_launcher *launcher)
{
    if (first_unset(launcher) || (launcher->applies && !launcher->applies()))
        return (candidate){.distance = INT_MAX};
    candidate found = {launcher};
    found.distance = tt_procfs_env_depth(launcher->variables, &found.process);
    /* An MPI that no mpirun started sets PMIx's variables for itself. */
    if (found.distance == 0 && !launcher->set_by_programs)
        found.distance = INT_MAX - 1;
    return found;
}

static candidate nearer(candidate first, candidate second)
{
    return second.distance < first.distance ? second : first;
}

/* -1 if it is not known. Several unsupported launchers may or may not set PMI_SIZE, so theirs can
 * be left over from an outer job. */
static int size_of(const candidate *found)
{
    const tt_launcher *launcher = found->launcher;
    if (!launcher)
        return 1;
    pid_t setter;
    if (!launcher->read && launcher->size &&
        tt_procfs_env_depth((const char *[]){launcher->size, NULL}, &setter) > found->distance)
        return -1;
    return tt_variable_hint(launcher->size);
}

static candidate choose(void)
{
    candidate chosen = {.distance = INT_MAX};
    for (size_t i = 0; i < TT_COUNT_OF(launchers); i++)
        chosen = nearer(chosen, locate(launchers[i]));
    /* Scripts imitate the unsupported launchers' variables, so these count only if the process
     * would otherwise run alone. */
    if (size_of(&chosen) != 1)
        return chosen;
    for (const tt_launcher *other = tt_unsupported_launchers; other->name; other++) {
        candidate found = locate(other);
        if (size_of(&found) != 1)
            chosen = nearer(chosen, found);
    }
    return chosen;
}

/* Under a launcher, running as rank 0 of 1 would silently train separate copies. */
static tutti_status refuse_partial_variables(void)
{
    static const tt_launcher *const checked[] = {&tt_launcher_master_addr, &tt_launcher_pmix,
                                                 &tt_launcher_pmi, &tt_launcher_srun};
    for (size_t i = 0; i < TT_COUNT_OF(checked); i++) {
        const char *size = checked[i]->size;
        const char *unset = first_unset(checked[i]);
        if (tt_variable(size) && unset && tt_variable_hint(size) != 1)
            return TT_FAIL(TUTTI_ERR_ARGUMENT,
                           "%s is %.20s, but %s is not set, so tutti_init cannot find the other "
                           "ranks; " HINT "; to run alone, unset %s",
                           size, tt_variable(size), unset, size);
    }
    return TUTTI_OK;
}

tutti_status tt_launcher_read(const tt_settings *settings, tt_bootstrap_args *args)
{
    *args = (tt_bootstrap_args){.rank = 0, .size = 1};
    if (first_unset(&tt_launcher_tutti_run) &&
        (tt_variable("TUTTI_ID") || settings->rank >= 0 || settings->size >= 0))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "TUTTI_RANK, TUTTI_SIZE and TUTTI_ID go together, as `tutti run` sets them, "
                       "but not all three are set");
    candidate chosen = choose();
    const tt_launcher *launcher = chosen.launcher;
    if (!launcher)
        return refuse_partial_variables();
    if (!launcher->read)
        return TT_FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "%s started this process without PMIx or PMI_FD, so tutti_init cannot find the "
            "other ranks; %s%s" HINT "; to run alone, unset %s",
            launcher->name, launcher->remedy ? launcher->remedy : "",
            launcher->remedy ? ", or " : "", launcher->rank);
    tt_launch launch = {.settings = settings, .launcher = chosen.process};
    /* Relaxed: the counter publishes no other data. */
    static _Atomic uint64_t calls;
    launch.earlier_calls = atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
    TT_TRY(launcher->read(&launch, args));
    tt_log(TT_LOG_INFO, args->rank, "one of %d ranks started by %s", args->size, launcher->name);
    return TUTTI_OK;
}

tutti_status tt_launcher_find_job(const tt_settings *settings, uint64_t earlier_calls,
                                  tt_job_location *location)
{
    /* An id that `tutti run` set does not count inside another launcher. */
    bool has_id = tt_variable("TUTTI_ID") && (first_unset(&tt_launcher_tutti_run) ||
                                              choose().launcher == &tt_launcher_tutti_run);
    if (!has_id && !(tt_variable("MASTER_ADDR") && tt_variable("MASTER_PORT")))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "nothing names the job to join; pass its id, or set TUTTI_ID, or set "
                       "MASTER_ADDR and MASTER_PORT as its ranks have them");
    tt_launch launch = {settings, earlier_calls};
    return has_id ? tt_tutti_run_find_job(&launch, location)
                  : tt_torchrun_find_job(&launch, location);
}

/* Flux, for example, speaks PMI-1 but has its own variables for the size and the local rank. */
static void add_native_variables(const candidate *chosen, int *size, int *local_rank)
{
    int rank = tt_variable_hint(chosen->launcher->rank);
    for (const tt_launcher *other = tt_unsupported_launchers; other->name; other++) {
        candidate found = locate(other);
        if (found.distance != chosen->distance || tt_variable_hint(other->rank) != rank)
            continue;
        *size = *size < 0 ? size_of(&found) : *size;
        *local_rank = *local_rank < 0 ? tt_variable_hint(other->local_rank) : *local_rank;
    }
}

const char *tutti_launcher(int *size, int *local_rank)
{
    candidate chosen = choose();
    const tt_launcher *launcher = chosen.launcher;
    int ranks = size_of(&chosen);
    int local = launcher ? tt_variable_hint(launcher->local_rank) : 0;
    if (launcher && (ranks < 0 || local < 0))
        add_native_variables(&chosen, &ranks, &local);
    if (launcher && launcher->query && ((size && ranks < 0) || (local_rank && local < 0)))
        launcher->query(chosen.process, &ranks, &local);
    if (size)
        *size = ranks;
    if (local_rank)
        *local_rank = local;
    return launcher ? launcher->name : NULL;
}

tt_bootstrap_scope tt_bootstrap_scope_of(const tt_settings *settings, bool one_machine)
{
    /* TUTTI_MACHINE may name containers, of which a launcher knows nothing. */
    if (!one_machine || tt_variable("TUTTI_MACHINE"))
        return TT_SCOPE_NETWORK;
    bool wants_network =
        settings->transport == TT_TRANSPORT_TCP || settings->transport == TT_TRANSPORT_FABRIC;
    return wants_network ? TT_SCOPE_LOOPBACK : TT_SCOPE_SHM;
}
