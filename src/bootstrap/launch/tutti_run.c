/* `tutti run` hands each rank an id. */
#include "bootstrap/launch/launcher.h"

static tutti_status read_job(const tt_launch *launch, tt_bootstrap_args *args)
{
    args->rank = (int)launch->settings->rank;
    args->size = (int)launch->settings->size;
    args->from_tutti_run = true;
    tutti_id id;
    if (!tt_id_parse(tt_variable("TUTTI_ID"), &id))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "TUTTI_ID must be an id as %zu hex digits",
                       TT_ID_DIGITS);
    TT_TRY(tt_handle_from_id(&id, &args->handle));
    args->handle.id.low += launch->earlier_calls;
    return TUTTI_OK;
}

const tt_launcher tt_launcher_tutti_run = {.name = "tutti run",
                                           .variables = {"TUTTI_ID", "TUTTI_RANK", "TUTTI_SIZE"},
                                           .set_by_programs = true,
                                           .size = "TUTTI_SIZE",
                                           .local_rank = "TUTTI_RANK",
                                           .read = read_job};
