/* The statistics of a communicator, and the status of this machine's jobs. */
#include "api/call.h"
#include "stats/status.h"

tutti_status tutti_stats(tutti_comm *comm, tutti_stat_fn *visit, void *context)
{
    TT_REQUIRE(comm);
    TT_REQUIRE(visit);
    tt_phase phase = tt_comm_phase(comm);
    if (phase == TT_INHERITED)
        return tt_comm_report(comm);
    return phase == TT_READY ? tt_telemetry_visit(comm, visit, context) : TUTTI_OK;
}

tutti_status tutti_survey(tutti_sighting_fn *visit, void *context)
{
    TT_REQUIRE(visit);
    return tt_status_collect(visit, context);
}
