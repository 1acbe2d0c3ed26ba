/* `tutti run` hands each rank an id. */
#include "bootstrap/id.h"
#include "bootstrap/launch/launcher.h"

static tutti_status read_id(tutti_id *id)
{
    return tt_id_parse(tt_variable("TUTTI_ID"), id)
               ? TUTTI_OK
               : TT_FAIL(TUTTI_ERR_ARGUMENT, "TUTTI_ID must be an id as %zu hex digits",
                         TT_ID_DIGITS);
}

static tutti_status read_job(const tt_launch *launch, tt_bootstrap_args *args)
{
    args->rank = (int)launch->settings->rank;
    args->size = (int)launch->settings->size;
    args->from_tutti_run = true;
    tutti_id id;
    TT_TRY(read_id(&id));
    TT_TRY(tt_handle_from_id(&id, &args->handle));
    args->handle.id.low += launch->earlier_calls;
    args->handle.job.name.low += launch->earlier_calls;
    return TUTTI_OK;
}

tutti_status tt_tutti_run_find_job(const tt_launch *launch, tt_job_location *location)
{
    tutti_id id;
    TT_TRY(read_id(&id));
    TT_TRY(tt_job_from_id(&id, location));
    location->job.name.low += tt_id_is_of_job(&id) ? 0 : launch->earlier_calls;
    return TUTTI_OK;
}

const tt_launcher tt_launcher_tutti_run = {.name = "tutti run",
                                           .variables = {"TUTTI_ID", "TUTTI_RANK", "TUTTI_SIZE"},
                                           .set_by_programs = true,
                                           .size = "TUTTI_SIZE",
                                           .local_rank = "TUTTI_RANK",
                                           .read = read_job};
