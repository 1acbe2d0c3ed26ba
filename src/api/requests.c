/* Testing and waiting for requests: those of groups, and those of sends and receives with tags. */
#include "api/call.h"
#include "comm/worker.h"

/* Far from overflowing in nanoseconds. */
#define MAX_SECONDS 1e9

tutti_status tutti_test(tutti_request *request)
{
    TT_REQUIRE(request);
    TT_TRY(tt_request_check_process(request));
    return request->is_tagged ? tt_tagged_test((tt_tagged_request *)request)
                              : tt_request_test(request);
}

tutti_status tutti_wait(tutti_request *request)
{
    TT_REQUIRE(request);
    TT_TRY(tt_request_check_process(request));
    if (!request->is_tagged)
        return tt_request_wait(request);
    tutti_status status = tt_tagged_wait((tt_tagged_request *)request, TT_DEFAULT_WAIT);
    tt_tagged_release((tt_tagged_request *)request);
    return status;
}

tutti_status tutti_cancel(tutti_request *request)
{
    TT_REQUIRE(request);
    TT_TRY(tt_request_check_process(request));
    if (request->is_tagged)
        tt_tagged_cancel((tt_tagged_request *)request);
    return TUTTI_OK;
}

/* 0 stands for no limit. */
static int64_t nanoseconds_of(double seconds)
{
    return seconds == 0 || seconds >= MAX_SECONDS ? 0 : TT_MAX((int64_t)(seconds * TT_SECOND), 1);
}

tutti_status tutti_wait_with(tutti_request *request, const tutti_wait_options *options)
{
    TT_REQUIRE(request);
    TT_REQUIRE(options);
    TT_TRY(tt_request_check_process(request));
    if (!request->is_tagged)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_wait_with: the request is a group's");
    if (options->size != sizeof *options || options->reserved != 0)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_wait_with: options->size must be %zu, and options->reserved 0",
                       sizeof *options);
    if (!(options->limit >= 0 && options->timeout >= 0))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_wait_with: the limit is %g and the timeout %g, but both must be "
                       "seconds, or 0",
                       options->limit, options->timeout);
    tt_wait_options checked = {nanoseconds_of(options->limit),
                               options->timeout == 0 ? TT_DEFAULT_TIMEOUT
                                                     : nanoseconds_of(options->timeout),
                               options->check, options->context, options->background != 0};
    return tt_tagged_wait((tt_tagged_request *)request, &checked);
}
