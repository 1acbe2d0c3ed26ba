/* Releasing a communicator's memory, and asking how much it has. */
#include "api/call.h"

static tutti_status check_change(const char *function, tutti_comm *comm, bool suspends)
{
    TT_TRY(tt_group_check_comm(comm));
    if (tt_group_is_open() || tt_group_holds(comm))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: a group is open; end it first", function);
    if (tt_gpu_is_suspended(comm->gpu) == suspends)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: the communicator is %s suspended", function,
                       suspends ? "already" : "not");
    tt_call_take_description(comm);
    tt_group_record_thread(comm);
    return TUTTI_OK;
}

tutti_status tutti_suspend(tutti_comm *comm)
{
    TT_REQUIRE(comm);
    TT_TRY(tt_call_end(comm, TT_BARRIER, check_change(__func__, comm, true)));
    return tt_comm_suspend(comm);
}

tutti_status tutti_resume(tutti_comm *comm)
{
    TT_REQUIRE(comm);
    TT_TRY(tt_call_end(comm, TT_BARRIER, check_change(__func__, comm, false)));
    return tt_comm_resume(comm);
}

tutti_status tutti_memory_stats(tutti_comm *comm, tutti_memory where, tutti_memory_usage *usage)
{
    TT_REQUIRE(comm);
    TT_REQUIRE(usage);
    if ((unsigned)where > TUTTI_MEMORY_GPU)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_memory_stats: where is %d, not a tutti_memory",
                       (int)where);
    if (usage->size < sizeof *usage)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_memory_stats: usage->size is %zu, but must be sizeof *usage",
                       usage->size);
    tt_phase phase = tt_comm_phase(comm);
    if (phase == TT_INHERITED)
        return tt_comm_report(comm);
    memset(&usage->size + 1, 0, usage->size - sizeof usage->size);
    if (phase == TT_READY && comm->gpu)
        tt_gpu_read_usage(comm->gpu, where, usage);
    return TUTTI_OK;
}
