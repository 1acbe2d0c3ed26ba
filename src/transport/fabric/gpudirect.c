#include "transport/fabric/gpudirect.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/pci.h"
#include "transport/fabric/abi.h"
#include "transport/fabric/provider.h"

#define DEFAULT_LEVEL TT_P2P_PXB /* as in NCCL */
#define CAPABILITIES (FI_TAGGED | FI_SEND | FI_RECV | FI_RMA | FI_READ | FI_REMOTE_READ | FI_HMEM)

#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __typeof__(a) first_ = (a);                                                                \
        (a) = (b);                                                                                 \
        (b) = first_;                                                                              \
    } while (0)

void tt_gpudirect_disable(tt_gpudirect_state *state, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(state->obstacle, sizeof state->obstacle, format, arguments);
    va_end(arguments);
    state->is_enabled = false;
}

static int list_infos(const struct fi_info *plain, struct fi_info **infos)
{
    struct fi_info *hints = tt_fabric_hints(CAPABILITIES);
    if (!hints)
        return -FI_ENOMEM;
    hints->addr_format = plain->addr_format;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
    /* EFA refuses a dmabuf under an older API. */
    uint32_t wanted = TT_MAX(TT_FI_HEADERS, TT_FI_DMABUF_VERSION);
    int code =
        tt_libfabric.getinfo(TT_MIN(tt_libfabric.version(), wanted), NULL, NULL, 0, hints, infos);
    tt_libfabric.freeinfo(hints);
    return code;
}

/* Ranks without a GPU keep the plain one, and must be able to talk to this. */
static bool is_counterpart(const struct fi_info *info, const struct fi_info *plain,
                           size_t message_bytes)
{
    return (info->caps & FI_HMEM) && tt_fabric_provider_id(info) == tt_fabric_provider_id(plain) &&
           strcmp(info->fabric_attr->name, plain->fabric_attr->name) == 0 &&
           strcmp(info->domain_attr->name, plain->domain_attr->name) == 0 &&
           info->ep_attr->protocol == plain->ep_attr->protocol &&
           tt_fabric_tag_mask(info) == tt_fabric_tag_mask(plain) &&
           info->ep_attr->max_msg_size >= message_bytes;
}

/* Keeps what tt_fabric_choose has settled, such as which of the NIC's addresses to use. */
static struct fi_info *merge(const struct fi_info *found, const struct fi_info *plain)
{
    struct fi_info *info = tt_libfabric.dupinfo(found);
    struct fi_info *donor = tt_libfabric.dupinfo(plain);
    if (info && donor) {
        SWAP(info->src_addr, donor->src_addr);
        SWAP(info->src_addrlen, donor->src_addrlen);
        info->tx_attr->size = TT_MIN(info->tx_attr->size, plain->tx_attr->size);
        info->rx_attr->size = TT_MIN(info->rx_attr->size, plain->rx_attr->size);
        info->domain_attr->mr_mode &= plain->domain_attr->mr_mode | ~FI_MR_LOCAL;
    }
    tt_libfabric.freeinfo(donor ? donor : info);
    return donor ? info : NULL;
}

static struct fi_info *find_counterpart(tt_gpudirect_state *state, const struct fi_info *plain,
                                        size_t message_bytes)
{
    struct fi_info *infos = NULL;
    int code = list_infos(plain, &infos);
    const struct fi_info *found = infos;
    while (found && !is_counterpart(found, plain, message_bytes))
        found = found->next;
    struct fi_info *info = found ? merge(found, plain) : NULL;
    state->is_enabled = info != NULL;
    if (!found && (code == 0 || code == -FI_ENODATA))
        tt_gpudirect_disable(state,
                             "libfabric's %s offers no FI_HMEM on %s; it needs a build with CUDA, "
                             "and dmabuf or nvidia-peermem in the kernel",
                             plain->fabric_attr->prov_name, plain->domain_attr->name);
    else if (!info)
        tt_gpudirect_disable(state, "libfabric cannot be asked for FI_HMEM: %s",
                             tt_libfabric.strerror(found ? FI_ENOMEM : -code));
    tt_libfabric.freeinfo(infos);
    return info;
}

struct fi_info *tt_gpudirect_choose(tt_gpudirect_state *state, const tt_network_options *options,
                                    const struct fi_info *plain)
{
    tt_p2p_level level = (tt_p2p_level)options->settings->gdr_level;
    state->level = level == TT_P2P_AUTO ? DEFAULT_LEVEL : level;
    if (level == TT_P2P_OFF || level == TT_P2P_NVL)
        tt_gpudirect_disable(state, "TUTTI_GDR_LEVEL is %s", tt_p2p_level_name(level));
    else if (!tt_fabric_is_rdma(plain))
        tt_gpudirect_disable(state, "libfabric's %s has no RDMA", plain->fabric_attr->prov_name);
    else if (!options->near)
        tt_gpudirect_disable(state, "the rank had no GPU at init");
    else
        return find_counterpart(state, plain, options->message_bytes);
    return NULL;
}

/* With FI_HMEM, an endpoint of rxm calls cudaHostRegister whenever it needs more bounce buffers:
 * from any thread, which makes a context on GPU 0, and while a kernel waits for that thread. To rxm
 * and verbs, the bit otherwise matters only for sending GPU memory. Registration needs it on the
 * domain alone, and reads go straight to the NIC (1.17, 2.6). */
void tt_gpudirect_adjust(struct fi_info *info)
{
    if (info->ep_attr->protocol != FI_PROTO_RXM)
        return;
    info->caps &= ~FI_HMEM;
    info->tx_attr->caps &= ~FI_HMEM;
    info->rx_attr->caps &= ~FI_HMEM;
}

tutti_status tt_gpudirect_set_options(struct fid_ep *endpoint)
{
    /* Only EFA knows this option. The others have no way but peer-to-peer to serve a read. */
    int code = fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P,
                         &(int){FI_HMEM_P2P_REQUIRED}, sizeof(int));
    if (code != 0 && code != -FI_ENOPROTOOPT)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "it has no peer-to-peer access to GPUs (%s)",
                       tt_libfabric.strerror(-code));
    /* A refusal concerns copies of short messages, which never lie in GPU memory. */
    fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, &(bool){false},
              sizeof(bool));
    return TUTTI_OK;
}

static tt_pci_distance distance_to(const struct fi_info *info, const char *gpu)
{
    char nic[TT_FABRIC_PCI_NAME_BYTES];
    tt_fabric_pci_name(info, nic);
    return tt_pci_distance_between(nic, gpu);
}

const char *tt_gpudirect_obstacle(tt_gpudirect_state *state, const struct fi_info *info,
                                  const char *gpu)
{
    static const struct {
        tt_p2p_level level;
        const char *description;
    } paths[] = {[TT_PCI_ONE_SWITCH] = {TT_P2P_PIX, "a PCIe switch joins"},
                 [TT_PCI_SWITCHES] = {TT_P2P_PXB, "PCIe switches join"},
                 [TT_PCI_HOST_BRIDGE] = {TT_P2P_PHB, "a host bridge lies between"},
                 [TT_PCI_OTHER_NODE] = {TT_P2P_SYS, "different NUMA nodes hold"},
                 [TT_PCI_UNLISTED] = {TT_P2P_SYS, "sysfs shows no path between"}};
    if (!state->is_enabled)
        return state->obstacle;
    tt_pci_distance distance = distance_to(info, gpu);
    if (paths[distance].level <= state->level)
        return NULL;
    snprintf(state->obstacle, sizeof state->obstacle,
             "%s the GPU and %s, which takes TUTTI_GDR_LEVEL=%s, not %s",
             paths[distance].description, info->domain_attr->name,
             tt_p2p_level_name(paths[distance].level), tt_p2p_level_name(state->level));
    return state->obstacle;
}
