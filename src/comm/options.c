/* Turns a caller's config and the environment into a communicator's options. */
#include "comm/comm.h"
#include "net/hca_filter.h"

#define MAX_TIMEOUT_SECONDS 1e9

static tutti_status apply_timeout(const char *field, double seconds, int64_t *setting)
{
    if (!(seconds >= 0 && seconds <= MAX_TIMEOUT_SECONDS))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "config.%s is %g, but must be from 0 to %.0f seconds",
                       field, seconds, MAX_TIMEOUT_SECONDS);
    if (seconds > 0)
        *setting = TT_MAX((int64_t)(seconds * TT_SECOND), 1);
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
    for (size_t at = offsetof(tutti_config, reserved); at < given->size; at++)
        if (((const char *)given)[at] != 0)
            return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                           "config has a reserved field set, at byte %zu; this version of the "
                           "library does not know it",
                           at);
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
    tt_settings *settings = &options->settings;
    TT_TRY(tt_settings_read(settings));
    TT_TRY(tt_hca_filter_read(&(tt_hca_filter){0})); /* a mistake would otherwise just mean TCP */
    TT_TRY(apply_timeout("timeout", config.timeout, &settings->timeout));
    TT_TRY(apply_timeout("peer_timeout", config.peer_timeout, &settings->peer_timeout));
    TT_TRY(tt_arithmetic_select((tt_isa)settings->isa, &options->arithmetic));
    return tt_gpu_choose_device(config.device, &options->device);
}
