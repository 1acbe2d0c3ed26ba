/* Slurm's srun, without PMIx. A batch script has SLURM_PROCID too, but no step, and runs alone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/launch/launcher.h"

/* From here up, ids name steps that srun did not start, such as salloc's shell. */
#define FIRST_SPECIAL_STEP 0xfffffff0ULL

#define DIGITS "0123456789"

static bool is_ordinary_step(void)
{
    return strtoull(tt_variable("SLURM_STEP_ID"), NULL, 10) < FIRST_SPECIAL_STEP;
}

bool tt_srun_first_host(const char *list, char host[TT_HOST_BYTES])
{
    tt_text name = tt_text_start(host, TT_HOST_BYTES);
    for (;;) {
        size_t plain = strcspn(list, "[], \t\n");
        tt_text_add(&name, "%.*s", (int)TT_MIN(plain, TT_HOST_BYTES), list);
        list += plain;
        if (*list != '[')
            return *list != ']' && name.length > 0 && name.length < TT_HOST_BYTES;
        size_t first = strspn(++list, DIGITS);
        tt_text_add(&name, "%.*s", (int)TT_MIN(first, TT_HOST_BYTES), list);
        list += strspn(list, DIGITS ",-");
        if (first == 0 || *list++ != ']')
            return false;
    }
}

/* The first host need not have rank 0, nor be node 0: srun sorts the list of a heterogeneous step,
 * but numbers its nodes component by component. */
static bool runs_on(const char *first_host)
{
    const char *node = tt_variable("SLURMD_NODENAME");
    return node ? strcmp(node, first_host) == 0 : tt_variable_hint("SLURM_NODEID") == 0;
}

static tutti_status read_job(const tt_launch *launch, tt_bootstrap_args *args)
{
    TT_TRY(tt_variable_rank_and_size("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", args));
    tt_job_address address = {.host_variable = "SLURM_STEP_NODELIST",
                              .one_machine = tt_variable_hint("SLURM_STEP_NUM_NODES") == 1};
    const char *list = tt_variable("SLURM_STEP_NODELIST");
    if (!tt_srun_first_host(list, address.host))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "SLURM_STEP_NODELIST is \"%.100s\", but must be a list of hosts such as "
                       "gpu[08-11,20],cpu1",
                       list);
    address.starts_root = runs_on(address.host) && tt_variable_hint("SLURM_LOCALID") == 0;
    snprintf(address.job, sizeof address.job, "slurm %.20s.%.20s %s", tt_variable("SLURM_JOB_ID"),
             tt_variable("SLURM_STEP_ID"), address.host);
    return tt_derive_network_handle(launch, &address, args);
}

const tt_launcher tt_launcher_srun = {.name = "srun",
                                      .variables = {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID",
                                                    "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST"},
                                      .applies = is_ordinary_step,
                                      .rank = "SLURM_PROCID",
                                      .size = "SLURM_STEP_NUM_TASKS",
                                      .local_rank = "SLURM_LOCALID",
                                      .read = read_job};
