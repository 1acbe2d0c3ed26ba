/* A collective that this rank does not run still takes a sequence number. Otherwise its next one
 * would be matched with the one that the other ranks did run. */
#include "api/call.h"
#include "base/outcome.h"

tutti_status tt_call_failed(tutti_comm *comm, tt_kind kind, tutti_status status)
{
    if (!comm || tt_comm_phase(comm) == TT_INHERITED)
        return status;
    tt_outcome outcome = {TUTTI_OK};
    tt_outcome_add(&outcome, status);
    tt_call_take_description(comm);
    if (tt_kind_is_collective(kind) && tt_comm_await_join(comm) == TUTTI_OK &&
        !tt_team_failed(&comm->team))
        tt_call_skip(comm, (tt_signature){.kind = (uint8_t)kind}, TT_SKIP_REFUSED);
    return tt_outcome_end(&outcome);
}

tutti_status tutti_skip(tutti_comm *comm, const char *operation)
{
    TT_REQUIRE(comm);
    TT_TRY(tt_group_check_comm(comm));
    tt_call_take_description(comm);
    tt_kind kind = tt_kind_named(operation);
    if (kind == TT_KIND_COUNT)
        return tt_call_skip(comm, (tt_signature){0}, TT_SKIP_UNNAMED);
    if (!tt_kind_is_collective(kind))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_skip: %s is not a collective", operation);
    return tt_call_skip(comm, (tt_signature){.kind = (uint8_t)kind}, TT_SKIP_ASKED);
}
