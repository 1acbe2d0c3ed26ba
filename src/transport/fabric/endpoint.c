#include "transport/fabric/endpoint.h"

#include <pthread.h>
#include <signal.h>

#define CLOSE(object)                                                                              \
    do {                                                                                           \
        if ((object) && fi_close(&(object)->fid) == 0)                                             \
            (object) = NULL;                                                                       \
    } while (0)

/* It has room for every operation that can be under way. EFA and Slingshot may have no descriptor.
 */
static tutti_status open_completions(tt_fabric_endpoint *endpoint)
{
    const struct fi_info *info = endpoint->info;
    struct fi_cq_attr wanted = {.size = info->tx_attr->size + info->rx_attr->size,
                                .format = FI_CQ_FORMAT_MSG,
                                .wait_obj = FI_WAIT_FD};
    if (fi_cq_open(endpoint->domain, &wanted, &endpoint->completions, NULL) != 0) {
        endpoint->completions = NULL;
        wanted.wait_obj = FI_WAIT_NONE;
        TT_FI_TRY(fi_cq_open, endpoint->domain, &wanted, &endpoint->completions, NULL);
    }
    if (wanted.wait_obj == FI_WAIT_NONE ||
        fi_control(&endpoint->completions->fid, FI_GETWAIT, &endpoint->wait_descriptor) != 0)
        endpoint->wait_descriptor = -1;
    return TUTTI_OK;
}

static tutti_status open_objects(tt_fabric_endpoint *endpoint)
{
    struct fi_info *info = endpoint->info;
    TT_TRY(tt_libfabric_check("fi_fabric",
                              tt_libfabric.fabric(info->fabric_attr, &endpoint->fabric, NULL)));
    TT_FI_TRY(fi_domain, endpoint->fabric, info, &endpoint->domain, NULL);
    struct fi_av_attr table = {.type = FI_AV_TABLE};
    TT_FI_TRY(fi_av_open, endpoint->domain, &table, &endpoint->addresses, NULL);
    TT_TRY(open_completions(endpoint));
    if (endpoint->gpudirect.is_enabled)
        tt_gpudirect_adjust(info);
    TT_FI_TRY(fi_endpoint, endpoint->domain, info, &endpoint->handle, NULL);
    TT_FI_TRY(fi_ep_bind, endpoint->handle, &endpoint->addresses->fid, 0);
    TT_FI_TRY(fi_ep_bind, endpoint->handle, &endpoint->completions->fid, FI_TRANSMIT | FI_RECV);
    /* No sooner: rxm 1.17 crashes if it closes an endpoint that has no address vector. */
    if (endpoint->gpudirect.is_enabled)
        TT_TRY(tt_gpudirect_set_options(endpoint->handle));
    TT_FI_TRY(fi_enable, endpoint->handle);
    endpoint->enabled = true;
    return TUTTI_OK;
}

static tutti_status open_best(tt_fabric_endpoint *endpoint, const tt_network_options *options)
{
    TT_TRY(tt_fabric_choose(options, &endpoint->info));
    tt_fabric_endpoint direct = {0};
    direct.info = tt_gpudirect_choose(&direct.gpudirect, options, endpoint->info);
    if (direct.info && open_objects(&direct) == TUTTI_OK) {
        tt_libfabric.freeinfo(endpoint->info);
        *endpoint = direct;
        return TUTTI_OK;
    }
    if (direct.info) {
        tt_gpudirect_disable(&direct.gpudirect, "%s cannot be opened with FI_HMEM: %s",
                             direct.info->domain_attr->name, tutti_last_error());
        tt_fabric_endpoint_close(&direct);
    }
    endpoint->gpudirect = direct.gpudirect;
    return open_objects(endpoint);
}

tutti_status tt_fabric_endpoint_open(tt_fabric_endpoint *endpoint,
                                     const tt_network_options *options)
{
    /* Threads that a provider starts must not take the program's signals. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    tutti_status status = open_best(endpoint, options);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

void tt_fabric_endpoint_halt(tt_fabric_endpoint *endpoint)
{
    if (endpoint->enabled)
        tt_leaked_sockets_find(&endpoint->leaked, endpoint->info, &endpoint->handle->fid);
    endpoint->enabled = false;
    CLOSE(endpoint->handle);
}

void tt_fabric_endpoint_close(tt_fabric_endpoint *endpoint)
{
    tt_fabric_endpoint_halt(endpoint);
    CLOSE(endpoint->completions);
    CLOSE(endpoint->addresses);
    CLOSE(endpoint->domain);
    CLOSE(endpoint->fabric);
    tt_leaked_sockets_close(&endpoint->leaked);
    tt_libfabric.freeinfo(endpoint->info);
}

/* Takes over a new region, and releases it if it cannot be used. */
static int enable_region(tt_fabric_endpoint *endpoint, struct fid_mr *made, struct fid_mr **region)
{
    int code = 0;
    if (endpoint->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        code = fi_mr_bind(made, &endpoint->handle->fid, 0);
        code = code == 0 ? fi_mr_enable(made) : code;
    }
    if (code != 0)
        tt_fabric_release(&made);
    *region = made;
    return code;
}

tutti_status tt_fabric_fail_registration(size_t bytes, int code)
{
    return TT_FAIL(TUTTI_ERR_SYSTEM,
                   "libfabric cannot register %zu bytes: %s; the limit on locked memory "
                   "(ulimit -l) may be too low",
                   bytes, tt_libfabric.strerror(-code));
}

tutti_status tt_fabric_register(tt_fabric_endpoint *endpoint, const void *data, size_t bytes,
                                uint64_t access, struct fid_mr **region)
{
    *region = NULL;
    if (!(endpoint->info->domain_attr->mr_mode & FI_MR_LOCAL))
        return TUTTI_OK;
    struct fid_mr *made;
    int code =
        fi_mr_reg(endpoint->domain, data, bytes, access, 0, endpoint->next_key++, 0, &made, NULL);
    code = code == 0 ? enable_region(endpoint, made, region) : code;
    return code == 0 ? TUTTI_OK : tt_fabric_fail_registration(bytes, code);
}

int tt_fabric_register_with(tt_fabric_endpoint *endpoint, struct fi_mr_attr *attributes,
                            uint64_t flags, struct fid_mr **region)
{
    struct fid_mr *made;
    attributes->requested_key = endpoint->next_key++;
    int code = fi_mr_regattr(endpoint->domain, attributes, flags, &made);
    return code == 0 ? enable_region(endpoint, made, region) : code;
}
