/* Memory that is registered once for many messages, and the registration of all other data. */
#include <stdlib.h>

#include "base/log.h"
#include "transport/fabric/abi.h"
#include "transport/fabric/state.h"

static bool contains(const tt_fabric_memory *memory, const void *data, size_t bytes)
{
    size_t offset = (uintptr_t)data - (uintptr_t)memory->start;
    return offset < memory->bytes && bytes <= memory->bytes - offset;
}

bool tt_fabric_is_on_gpu(const tt_network *network, const void *data)
{
    return contains(&network->gpu_memory, data, 0);
}

tt_rdma_source tt_fabric_source_of(const tt_network *network, const void *data)
{
    const tt_fabric_memory *memory = &network->gpu_memory;
    bool is_virtual = network->endpoint.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    return (tt_rdma_source){(uintptr_t)data - (is_virtual ? 0 : (uintptr_t)memory->start),
                            fi_mr_key(memory->region)};
}

static const tt_fabric_memory *find(const tt_network *network, const void *data, size_t bytes)
{
    if (contains(&network->gpu_memory, data, bytes))
        return &network->gpu_memory;
    const tt_fabric_memory *memory = network->host_memory;
    while (memory && !contains(memory, data, bytes))
        memory = memory->next;
    return memory;
}

static tutti_status find_or_register(tt_network *network, tt_operation *bulk, uint64_t access)
{
    const tt_fabric_memory *memory = find(network, bulk->data, bulk->frame.bytes);
    if (tt_fabric_is_on_gpu(network, bulk->data) && (!memory || access != FI_READ))
        return TT_FAIL(TUTTI_ERR_SYSTEM,
                       "a message of %u bytes from rank %d cannot be received at that place in GPU "
                       "memory",
                       bulk->frame.bytes, bulk->peer->rank);
    if (!memory)
        TT_TRY(tt_fabric_register(&network->endpoint, bulk->data, bulk->frame.bytes, access,
                                  &bulk->region));
    bulk->descriptor = tt_fabric_descriptor_of(memory ? memory->region : bulk->region);
    return TUTTI_OK;
}

bool tt_fabric_describe(tt_network *network, tt_operation *bulk, uint64_t access)
{
    tutti_status status = find_or_register(network, bulk, access);
    if (status != TUTTI_OK)
        tt_fabric_fail(network, status);
    return status == TUTTI_OK;
}

static tutti_status add_host_memory(tt_network *network, char *start, size_t bytes)
{
    tt_fabric_memory *memory = malloc(sizeof *memory);
    if (!memory)
        return TT_FAIL_SYSTEM("cannot allocate a registration for libfabric");
    *memory = (tt_fabric_memory){network->host_memory, start, bytes};
    tt_fi_mr_attr attributes = {{.mr_iov = &(struct iovec){start, bytes},
                                 .iov_count = 1,
                                 .access = FI_SEND | FI_RECV | FI_READ}};
    int code = tt_fabric_register_with(&network->endpoint, &attributes.known, 0, &memory->region);
    if (code != 0) {
        free(memory);
        return tt_fabric_fail_registration(bytes, code);
    }
    network->host_memory = memory;
    return TUTTI_OK;
}

static tutti_status register_gpu_memory(tt_network *network, const tt_network_memory *memory,
                                        struct fid_mr **region)
{
    tt_fabric_endpoint *endpoint = &network->endpoint;
    size_t bytes = memory->bytes + (memory->flush_page ? TT_PAGE : 0);
    struct fi_mr_dmabuf dmabuf = {.fd = memory->dmabuf, .len = bytes, .base_addr = memory->start};
    struct iovec range = {memory->start, bytes};
    tt_fi_mr_attr attributes = {{.mr_iov = (const struct iovec *)&dmabuf,
                                 .iov_count = 1,
                                 .access = FI_READ | FI_REMOTE_READ,
                                 .iface = FI_HMEM_CUDA,
                                 .device.cuda = memory->gpu}};
    int rank = network->team->rank;
    const char *nic = endpoint->info->domain_attr->name;
    const char *why_not = memory->dmabuf < 0 ? "CUDA gave none" : "it needs libfabric 1.20";
    if (memory->dmabuf >= 0 && endpoint->info->fabric_attr->api_version >= TT_FI_DMABUF_VERSION) {
        int code = tt_fabric_register_with(endpoint, &attributes.known, FI_MR_DMABUF, region);
        if (code == 0) {
            tt_log(TT_LOG_INFO, rank, "registered GPU memory with %s by dmabuf", nic);
            return TUTTI_OK;
        }
        why_not = tt_libfabric.strerror(-code);
    }
    attributes.known.mr_iov = &range;
    int code = tt_fabric_register_with(endpoint, &attributes.known, 0, region);
    if (code != 0)
        return TT_FAIL(TUTTI_ERR_SYSTEM,
                       "libfabric cannot register %zu bytes of GPU memory with %s, by address (%s) "
                       "or by dmabuf (%s)",
                       bytes, nic, tt_libfabric.strerror(-code), why_not);
    tt_log(TT_LOG_INFO, rank, "registered GPU memory with %s by address, not by dmabuf: %s", nic,
           why_not);
    return TUTTI_OK;
}

static tutti_status prepare_flushes(tt_network *network)
{
    tt_fabric_flush *flush = &network->flush;
    if (flush->self == FI_ADDR_NOTAVAIL &&
        fi_av_insert(network->endpoint.addresses, network->address.name, 1, &flush->self, 0,
                     NULL) != 1)
        return TT_FAIL(TUTTI_ERR_SYSTEM, "libfabric does not accept this rank's own address");
    if (find(network, &flush->sink, sizeof flush->sink))
        return TUTTI_OK;
    TT_TRY(add_host_memory(network, (char *)&flush->sink, sizeof flush->sink));
    flush->read.descriptor = tt_fabric_descriptor_of(network->host_memory->region);
    return TUTTI_OK;
}

static tutti_status add_gpu_memory(tt_network *network, const tt_network_memory *memory)
{
    const tt_gpudirect_state *gpudirect = &network->endpoint.gpudirect;
    if (!gpudirect->is_enabled)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "%s", gpudirect->obstacle);
    if (network->gpu_memory.region)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "an endpoint takes only one range of GPU memory");
    if (memory->flush_page)
        TT_TRY(prepare_flushes(network));
    struct fid_mr *region = NULL;
    TT_TRY(register_gpu_memory(network, memory, &region));
    network->gpu_memory = (tt_fabric_memory){NULL, memory->start, memory->bytes, region};
    network->flush.page = memory->flush_page;
    return TUTTI_OK;
}

tutti_status tt_fabric_add_memory(tt_network *network, const tt_network_memory *memory)
{
    if (!tt_libfabric_enter())
        return TT_FAIL(TUTTI_ERR_SYSTEM, "cannot use libfabric while the process exits");
    tutti_status status = memory->is_on_gpu
                              ? add_gpu_memory(network, memory)
                              : add_host_memory(network, memory->start, memory->bytes);
    tt_libfabric_leave();
    return status;
}

void tt_fabric_release_memory(tt_network *network)
{
    tt_fabric_release(&network->gpu_memory.region);
    for (tt_fabric_memory *memory; (memory = network->host_memory); free(memory)) {
        network->host_memory = memory->next;
        tt_fabric_release(&memory->region);
    }
}

bool tt_fabric_remove_memory(tt_network *network)
{
    if (!tt_libfabric_enter())
        return false;
    tt_fabric_release_memory(network);
    network->gpu_memory = (tt_fabric_memory){0};
    network->flush.page = NULL;
    tt_libfabric_leave();
    return true;
}
