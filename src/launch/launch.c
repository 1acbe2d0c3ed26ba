/* Picks the launcher. Launchers nest and each leaves its variables behind, so the one that counts
 * is the one that set its own last. */
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"
#include "launch/ancestry.h"
#include "launch/launcher.h"

/* The order settles ties. They arise when a launcher forwards its own environment, or sets
 * another's variables as well. */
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

static const tt_launcher *choose(pid_t *process)
{
    const tt_launcher *chosen = NULL;
    int least = INT_MAX;
    for (size_t i = 0; i < TT_COUNT_OF(launchers); i++) {
        const tt_launcher *launcher = launchers[i];
        if (first_unset(launcher) || (launcher->applies && !launcher->applies()))
            continue;
        pid_t setter;
        int distance = tt_ancestry_generations(launcher->variables, &setter);
        /* An MPI that no mpirun started sets PMIx's variables for itself. */
        if (distance == 0 && !launcher->set_by_programs)
            distance = INT_MAX - 1;
        if (distance < least) {
            least = distance;
            chosen = launcher;
            *process = setter;
        }
    }
    return chosen;
}

/* Running alone under a launcher would train separate copies without a word. */
static tutti_status refuse_remnants(void)
{
    static const tt_launcher *const suspects[] = {&tt_launcher_master_addr, &tt_launcher_pmix,
                                                  &tt_launcher_pmi, &tt_launcher_srun};
    for (size_t i = 0; i < TT_COUNT_OF(suspects); i++) {
        const char *size = suspects[i]->size;
        const char *unset = first_unset(suspects[i]);
        if (tt_variable(size) && unset && tt_variable_hint(size) != 1)
            return TT_FAIL(TUTTI_ERR_ARGUMENT,
                           "%s is %.20s, but %s is not set, so tutti_init cannot find the other "
                           "ranks; to run alone, unset %s",
                           size, tt_variable(size), unset, size);
    }
    if (tt_variable("PMI_PORT") && tt_variable("PMI_ID"))
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "the launcher offers PMI_PORT, but tutti_init needs PMI_FD; leave out "
                       "-pmi-port, or use tutti_mpi.h");
    return TUTTI_OK;
}

tutti_status tt_launcher_read(const tt_settings *settings, tt_entry *entry)
{
    *entry = (tt_entry){.rank = 0, .size = 1};
    if (first_unset(&tt_launcher_tutti_run) &&
        (tt_variable("TUTTI_ID") || settings->rank >= 0 || settings->size >= 0))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "TUTTI_RANK, TUTTI_SIZE and TUTTI_ID go together, as `tutti run` sets them, "
                       "but not all three are set");
    tt_launch launch = {.settings = settings};
    const tt_launcher *launcher = choose(&launch.launcher);
    if (!launcher)
        return refuse_remnants();
    /* Relaxed: it only has to count. */
    static _Atomic uint64_t calls;
    launch.earlier_calls = atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
    TT_TRY(launcher->read(&launch, entry));
    tt_log(TT_LOG_INFO, entry->rank, "one of %d ranks started by %s", entry->size, launcher->name);
    return TUTTI_OK;
}

const char *tutti_launcher(int *size, int *local_rank)
{
    pid_t process;
    const tt_launcher *launcher = choose(&process);
    if (size)
        *size = launcher ? tt_variable_hint(launcher->size) : 1;
    if (local_rank)
        *local_rank = launcher ? tt_variable_hint(launcher->local_rank) : 0;
    return launcher ? launcher->name : NULL;
}

tt_reach tt_reach_of(const tt_settings *settings, bool one_machine)
{
    /* Named machines may be containers, of which a launcher knows nothing. */
    if (!one_machine || tt_variable("TUTTI_MACHINE"))
        return TT_REACH_NETWORK;
    return settings->transport > TT_TRANSPORT_SHM ? TT_REACH_LOOPBACK : TT_REACH_MEMORY;
}

tutti_status tt_reach_create_id(tt_reach reach, tutti_id *id)
{
    return reach == TT_REACH_MEMORY ? tt_id_create_in_memory(id)
                                    : tt_id_create(reach == TT_REACH_LOOPBACK, id);
}
