/* Turns a caller's config and the environment into a communicator's options, and changes those that
 * may change later. */
#include <stdio.h>

#include "comm/comm.h"
#include "net/hca_filter.h"
#include "stats/printable.h"

#define MAX_TIMEOUT_SECONDS 1e9

/* At least 1, since 0 would mean no limit. */
static int64_t nanoseconds_of(double seconds)
{
    return TT_MAX((int64_t)(seconds * TT_SECOND), 1);
}

static tutti_status apply_timeout(const char *field, double seconds, int64_t *setting)
{
    if (!(seconds >= 0 && seconds <= MAX_TIMEOUT_SECONDS))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "config.%s is %g, but must be from 0 to %.0f seconds",
                       field, seconds, MAX_TIMEOUT_SECONDS);
    if (seconds > 0)
        *setting = nanoseconds_of(seconds);
    return TUTTI_OK;
}

static tutti_status read_name(const char *text, tt_name *name)
{
    *name = (tt_name){""};
    size_t bytes = text ? strlen(text) : 0;
    if (bytes > TUTTI_MAX_NAME)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "the communicator's name has %zu bytes, but the most is %d", bytes,
                       TUTTI_MAX_NAME);
    snprintf(name->text, sizeof name->text, "%s", text ? text : "");
    tt_make_printable(name->text);
    return TUTTI_OK;
}

/* A shorter struct keeps the defaults; a longer one must not ask for anything unknown. */
static tutti_status widen_config(const tutti_config *given, tutti_config *config)
{
    if (given->size < sizeof given->size || given->size > TT_PAGE)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "config.size is %zu, not the struct's size; start from TUTTI_CONFIG_INIT",
                       given->size);
    memcpy(config, given, TT_MIN(given->size, sizeof *config));
    bool has_name = given->size >= sizeof *config;
    for (size_t at = offsetof(tutti_config, reserved); at < given->size; at++) {
        bool in_name = has_name && at >= offsetof(tutti_config, name) && at < sizeof *config;
        if (!in_name && ((const char *)given)[at] != 0)
            return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                           "config has a reserved field set, at byte %zu; this version of the "
                           "library does not know it",
                           at);
    }
    return TUTTI_OK;
}

tutti_status tt_options_read(const tutti_config *given, tt_options *options)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    if (given)
        TT_TRY(widen_config(given, &config));
    if (config.device < TUTTI_DEVICE_CURRENT)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "config.device is %d, but must be a device's index or TUTTI_DEVICE_CURRENT",
                       config.device);
    if (config.max_blocks < 0)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "config.max_blocks is %d, but cannot be negative",
                       config.max_blocks);
    *options =
        (tt_options){.max_blocks = config.max_blocks, .nonblocking = config.nonblocking != 0};
    TT_TRY(read_name(config.name, &options->name));
    tt_settings *settings = &options->settings;
    TT_TRY(tt_settings_read(settings));
    TT_TRY(tt_hca_filter_read(&(tt_hca_filter){0})); /* a mistake would otherwise just mean TCP */
    TT_TRY(apply_timeout("timeout", config.timeout, &settings->timeout));
    TT_TRY(apply_timeout("peer_timeout", config.peer_timeout, &settings->peer_timeout));
    TT_TRY(tt_arithmetic_select((tt_isa)settings->isa, &options->arithmetic));
    return tt_gpu_choose_device(config.device, &options->device);
}

tt_options tt_options_of(const tutti_comm *comm)
{
    tt_options options = comm->options;
    options.settings.timeout = tt_attributes_timeout(&comm->attributes);
    options.name = tt_attributes_name(&comm->attributes);
    return options;
}

tutti_status tt_comm_set_timeout(tutti_comm *comm, double seconds)
{
    if (!(seconds >= 0))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "the timeout is %g, but must be a number of seconds, or 0 for no limit",
                       seconds);
    bool has_limit = seconds > 0 && seconds <= MAX_TIMEOUT_SECONDS;
    tt_attributes_set_timeout(&comm->attributes, has_limit ? nanoseconds_of(seconds) : 0);
    return TUTTI_OK;
}

tutti_status tt_comm_set_name(tutti_comm *comm, const char *text)
{
    tt_name name;
    TT_TRY(read_name(text, &name));
    if (tt_comm_phase(comm) == TT_INHERITED)
        return tt_comm_report(comm);
    pthread_mutex_lock(&comm->join_lock);
    tt_attributes_set_name(&comm->attributes, &name);
    /* The joining thread owns the telemetry, and shows the name when it has finished. */
    if (tt_comm_phase(comm) != TT_JOINING)
        tt_telemetry_show_name(comm);
    pthread_mutex_unlock(&comm->join_lock);
    return TUTTI_OK;
}
