/* What a launcher's file provides, and what it may use. */
#ifndef TT_BOOTSTRAP_LAUNCH_LAUNCHER_H
#define TT_BOOTSTRAP_LAUNCH_LAUNCHER_H

#include <sys/types.h>

#include "bootstrap/launch/launch.h"

#define TT_LAUNCHER_VARIABLES 5

/* One call of tutti_init. */
typedef struct {
    const tt_settings *settings;
    uint64_t earlier_calls;
    pid_t launcher; /* the ancestor that set the launcher's variables, or 0 */
} tt_launch;

typedef struct {
    const char *name;
    /* The launcher is a candidate if all of these are set, and `applies` is NULL or returns
     * true. */
    const char *variables[TT_LAUNCHER_VARIABLES + 1];
    bool (*applies)(void);
    bool set_by_programs; /* a program may choose it by setting the variables for itself */
    const char *rank, *size, *local_rank; /* the variables that hold them, or NULL */
    /* Optional: asks the launcher for values that have no variable. It leaves unknown ones
     * unchanged. */
    void (*query)(pid_t launcher, int *size, int *local_rank);
    tutti_status (*read)(const tt_launch *launch,
                         tt_bootstrap_args *args); /* NULL if it is unsupported */
    const char *remedy; /* if unsupported: how to make it offer PMIx or PMI_FD, or NULL */
} tt_launcher;

extern const tt_launcher tt_launcher_tutti_run, tt_launcher_torchrun, tt_launcher_master_addr,
    tt_launcher_pmix, tt_launcher_srun_pmix, tt_launcher_pmi, tt_launcher_srun;

/* Ends with one that has no name. */
extern const tt_launcher tt_unsupported_launchers[];

/* ---- variable.c ---- */

/* NULL if it is unset or blank. */
const char *tt_variable(const char *name);

tutti_status tt_variable_number(const char *name, int least, int most, int *value);

/* -1 unless it is set to a whole number. `name` may be NULL. */
int tt_variable_hint(const char *name);

tutti_status tt_variable_rank_and_size(const char *rank_name, const char *size_name,
                                       tt_bootstrap_args *args);

#define TT_ID_DIGITS (2 * sizeof(tutti_id))

/* False unless `text` is just TT_ID_DIGITS hex digits. */
bool tt_id_parse(const char *text, tutti_id *id);
void tt_id_format(const tutti_id *id, char text[TT_ID_DIGITS + 1]);

/* ---- derived_handle.c ---- */

#define TT_JOB_NAME_BYTES 1024

/* For ranks that need only TT_SCOPE_SHM. */
void tt_derive_local_handle(const tt_launch *launch, const char *job, tt_bootstrap_args *args);

typedef struct {
    char job[TT_JOB_NAME_BYTES];
    char host[TT_HOST_BYTES];
    const char *host_variable;
    bool starts_root;
    bool one_machine;
} tt_job_address;

tutti_status tt_derive_network_handle(const tt_launch *launch, const tt_job_address *address,
                                      tt_bootstrap_args *args);

void tt_derive_job(const tt_launch *launch, const tt_job_address *address,
                   tt_job_location *location);

/* ---- For a newcomer: the job that TUTTI_ID names, or MASTER_ADDR and MASTER_PORT ---- */

tutti_status tt_tutti_run_find_job(const tt_launch *launch, tt_job_location *location);
tutti_status tt_torchrun_find_job(const tt_launch *launch, tt_job_location *location);

/* ---- srun.c ---- */

/* The first name in a list such as "gpu[08-11,20],cpu1". False if the list is malformed. */
bool tt_srun_first_host(const char *list, char host[TT_HOST_BYTES]);

#endif
