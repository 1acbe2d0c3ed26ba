#include "init.h"

#include <stdio.h>
#include <string.h>

#include "cuda_loader.h"
#include "device.h"
#include "environment.h"
#include "group.h"

_Static_assert(sizeof(ncclUniqueId) == sizeof(tutti_id), "one id holds the other");

ncclResult_t init_read_config(const char *function, const ncclConfig_t *config, int device,
                              comm_settings *settings)
{
    enum { UNSET = NCCL_CONFIG_UNDEF_INT };
    ncclConfig_t known = {.blocking = UNSET, .minCTAs = UNSET, .maxCTAs = UNSET};
    if (config)
        memcpy(&known, config, config->size < sizeof known ? config->size : sizeof known);
    if (config && known.magic != NCCL_API_MAGIC)
        return REFUSE(ncclInvalidArgument, function,
                      "the config must start from NCCL_CONFIG_INITIALIZER");
    if (known.blocking != UNSET && known.blocking != 0 && known.blocking != 1)
        return REFUSE(ncclInvalidArgument, function, "config.blocking is %d, but must be 0 or 1",
                      known.blocking);
    if (known.maxCTAs != UNSET && (known.maxCTAs < 1 || known.maxCTAs < known.minCTAs))
        return REFUSE(ncclInvalidArgument, function,
                      "config.maxCTAs is %d, but must be at least 1, and at least minCTAs",
                      known.maxCTAs);
    *settings = (comm_settings){.device = device,
                                .max_blocks = known.maxCTAs == UNSET ? 0 : known.maxCTAs,
                                .blocking = known.blocking != 0};
    return environment_max_blocks(function, &settings->max_blocks);
}

void init_read_name(const ncclConfig_t *config, char name[TUTTI_MAX_NAME + 1])
{
    bool has_name = config && config->size >= sizeof *config && config->commName;
    snprintf(name, TUTTI_MAX_NAME + 1, "%s", has_name ? config->commName : "");
}

tutti_config init_tutti_config(comm_settings settings, const char *name)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.name = name;
    config.device = settings.device == NO_DEVICE ? TUTTI_DEVICE_CURRENT : settings.device;
    config.max_blocks = settings.max_blocks;
    return config;
}

/* Called by the id's creator and again by each rank, since an attacker may replace the id in
 * transit. */
static ncclResult_t protect_id(const char *function, tutti_id *id)
{
    return environment_exposes_ids() ? result_of(tutti_id_require_key(id), function) : ncclSuccess;
}

ncclResult_t init_create_id(const char *function, ncclUniqueId *id)
{
    TRY(environment_apply(function));
    tutti_id fresh;
    TRY(result_of(tutti_id_create(&fresh), function));
    TRY(protect_id(function, &fresh));
    memcpy(id, &fresh, sizeof fresh);
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    REQUIRE(id);
    return init_create_id(__func__, id);
}

ncclResult_t init_start(const char *function, handle *self, const ncclUniqueId *id, int rank,
                        int size, const char *name)
{
    tutti_config config = init_tutti_config(self->settings, name);
    config.nonblocking = 1;
    tutti_id same_id;
    memcpy(&same_id, id, sizeof same_id);
    TRY(protect_id(function, &same_id));
    tutti_comm *inner;
    tutti_status status = tutti_init_rank(&inner, &same_id, rank, size, &config);
    self->inner = inner;
    return status == TUTTI_IN_PROGRESS ? ncclSuccess : result_of(status, function);
}

static ncclResult_t init(const char *function, ncclComm_t *made, const ncclUniqueId *id, int rank,
                         int size, int device, const ncclConfig_t *config)
{
    if (!made)
        return REFUSE(ncclInvalidArgument, function, "the place for the communicator is NULL");
    /* Atomic, as another thread may be polling *made. Relaxed, as NULL publishes nothing. */
    __atomic_store_n(made, NULL, __ATOMIC_RELAXED);
    comm_settings settings;
    handle *self;
    TRY(environment_apply(function));
    TRY(init_read_config(function, config, device, &settings));
    TRY(handle_create(function, settings, &self));
    char name[TUTTI_MAX_NAME + 1];
    init_read_name(config, name);
    ncclResult_t result = init_start(function, self, id, rank, size, name);
    if (result != ncclSuccess) {
        handle_close(self);
        handle_release(self);
        return result;
    }
    /* Release: a thread that polls *made in order to abort must see the initialized handle. */
    __atomic_store_n(made, handle_to_comm(self), __ATOMIC_RELEASE);
    return group_add_init(function, self, NULL, made);
}

ncclResult_t init_on_current_device(const char *function, ncclComm_t *made, const ncclUniqueId *id,
                                    int rank, int size, const ncclConfig_t *config)
{
    return init(function, made, id, rank, size, device_current(), config);
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank)
{
    return group_record(init_on_current_device(__func__, made, &id, rank, size, NULL));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return group_record(init_on_current_device(__func__, made, &id, rank, size, config));
}

/* Every rank has the same ids in the same order, and Tutti needs only one. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *made, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    if (!ids || id_count < 1 || id_count > size)
        return group_record(REFUSE(ncclInvalidArgument, __func__,
                                   "it takes from 1 to %d ids, but got %d", size,
                                   ids ? id_count : 0));
    return group_record(init_on_current_device(__func__, made, ids, rank, size, config));
}

static ncclResult_t init_on_listed_device(const char *function, ncclComm_t *made,
                                          const ncclUniqueId *id, int rank, int size, int device)
{
    if (cuda_device_count() == 0)
        device = NO_DEVICE;
    else if (device < 0 || device >= cuda_device_count())
        return REFUSE(ncclInvalidArgument, function,
                      "rank %d is to use GPU %d, but this process sees %d", rank, device,
                      cuda_device_count());
    return init(function, made, id, rank, size, device, NULL);
}

ncclResult_t ncclCommInitAll(ncclComm_t *made, int size, const int *devices)
{
    REQUIRE(made);
    if (size < 0)
        return REFUSE(ncclInvalidArgument, __func__, "the number of ranks is %d", size);
    ncclUniqueId id;
    TRY(init_create_id(__func__, &id));
    TRY(ncclGroupStart());
    ncclResult_t result = ncclSuccess;
    int started = 0;
    while (started < size && result == ncclSuccess) {
        result = group_record(init_on_listed_device(__func__, &made[started], &id, started, size,
                                                    devices ? devices[started] : started));
        started += result == ncclSuccess;
    }
    result = first_failure(result, ncclGroupEnd());
    for (int rank = 0; result != ncclSuccess && rank < started; rank++) {
        ncclCommAbort(made[rank]);
        made[rank] = NULL;
    }
    return result;
}
