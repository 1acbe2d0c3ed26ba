#include <stdlib.h>

#include "commands.h"
#include "common/fail.h"
#include "common/parse.h"
#include "doctor/cluster.h"
#include "doctor/self_test.h"
#include "doctor/table.h"

const char doctor_usage[] =
    "Usage: tutti doctor [OPTION...]\n"
    "Reports this machine's processors, GPUs, networks and limits, and runs a self-test.\n"
    "Under a launcher, it also measures the job's links and names the slow ones.\n"
    "The exit status is 1 if it finds a problem.\n"
    "\n"
    "  --json      print JSON, not tables\n"
    "  -h, --help  show this text\n";

static void examine_alone(void)
{
    machine here = {0};
    machine_inspect(&here);
    tutti_comm *comm;
    if (tutti_init(&comm, NULL) == TUTTI_OK)
        self_test_machine(&here);
    else
        diagnostics_add(DIAGNOSTIC_PROBLEM, "%s", tutti_last_error());
    tutti_destroy(comm);
}

static void examine_job(tutti_comm *comm, bool every_link)
{
    machine here = {0};
    if (tutti_local_rank(comm) == 0)
        machine_inspect(&here);
    if (self_test_job(comm))
        cluster_examine(comm, &here, every_link);
}

int doctor_command(int argc, char **argv)
{
    table_style style = parse_json_option(argc, argv, doctor_usage) ? TABLE_JSON : TABLE_COLUMNS;
    /* Report a stalled job instead of hanging with it. */
    setenv("TUTTI_TIMEOUT", "60", 0);
    int size = 1;
    tutti_comm *comm = NULL;
    if (tutti_launcher(&size, NULL) && size > 1)
        require_ok(tutti_init(&comm, NULL));
    /* Only rank 0 exits with an error, or the launcher might kill it before it has printed. */
    bool reports_results = tutti_rank(comm) <= 0;
    tables_open(reports_results ? style : TABLE_SILENT);
    if (comm)
        examine_job(comm, style == TABLE_JSON);
    else
        examine_alone();
    bool problems = diagnostics_print();
    tables_close();
    tutti_destroy(comm);
    return reports_results && problems;
}
