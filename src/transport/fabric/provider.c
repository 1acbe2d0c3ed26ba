#include "transport/fabric/provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net/hca.h"
#include "net/ip.h"
#include "transport/fabric/fabric.h"

#define QUEUE_ENTRIES 256
#define RXM_QUEUE_ENTRIES 2048 /* its messages are shorter, so more are under way */
#define RXM_EAGER_BYTES 16384
#define RXM_HEADER_BYTES 64
#define LEAST_QUEUE_ENTRIES 4
#define LEAST_TAG_BITS 48
#define UNFIT INT64_MIN
#define IB_SCOPE_OFFSET 40 /* of sib_scope_id, in librdmacm's sockaddr_ib */

/* The modes are all those that this transport supports; a provider keeps the ones that it needs. No
 * ordering is asked for. */
struct fi_info *tt_fabric_hints(uint64_t capabilities)
{
    struct fi_info *hints = tt_libfabric.dupinfo(NULL);
    if (!hints)
        return NULL;
    hints->caps = capabilities;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    return hints;
}

static tutti_status list_infos(struct fi_info **infos)
{
    /* Asking for FI_REMOTE_COMM would hide tcp's own endpoints, and leave only rxm's over it. */
    struct fi_info *hints = tt_fabric_hints(FI_TAGGED);
    if (!hints)
        return tt_libfabric_check("fi_allocinfo", -FI_ENOMEM);
    uint32_t version =
        TT_MIN(tt_libfabric.version(), (uint32_t)FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
    *infos = NULL;
    int code = tt_libfabric.getinfo(version, NULL, NULL, 0, hints, infos);
    tt_libfabric.freeinfo(hints);
    return tt_libfabric_check("fi_getinfo", code == -FI_ENODATA ? 0 : code);
}

bool tt_fabric_is_rdma(const struct fi_info *info)
{
    static const char *const providers[] = {"verbs;ofi_rxm", "efa", "cxi"};
    for (size_t i = 0; i < TT_COUNT_OF(providers); i++)
        if (strcmp(info->fabric_attr->prov_name, providers[i]) == 0)
            return true;
    return false;
}

uint32_t tt_fabric_provider_id(const struct fi_info *info)
{
    tt_secret name = tt_secret_from_text(info->fabric_attr->prov_name);
    uint32_t provider_id;
    memcpy(&provider_id, name.bytes, sizeof provider_id);
    return (provider_id + 2 * info->addr_format) | 1;
}

uint64_t tt_fabric_tag_mask(const struct fi_info *info)
{
    uint64_t format = info->ep_attr->mem_tag_format;
    return format ? UINT64_MAX >> __builtin_clzll(format) : UINT64_MAX;
}

/* rxm sends a longer message in segments or by rendezvous, and a connection that closes in the
 * middle of either can crash the process. rxm_close_conn takes the list of half-received segmented
 * messages apart by the wrong link (1.17, 2.6). It also acknowledges a finished rendezvous on the
 * endpoint that it has just freed, and 1.17's tcp reports an unfinished one twice. */
size_t tt_fabric_piece_bytes(const struct fi_info *info)
{
    if (info->ep_attr->protocol != FI_PROTO_RXM)
        return SIZE_MAX;
    /* Old versions count the header too. rxm does not connect ends whose limits differ. */
    return RXM_EAGER_BYTES - (tt_libfabric.version() < FI_VERSION(1, 12) ? RXM_HEADER_BYTES : 0);
}

void tt_fabric_pci_name(const struct fi_info *info, char name[TT_FABRIC_PCI_NAME_BYTES])
{
    const struct fi_bus_attr *bus = info->nic ? info->nic->bus_attr : NULL;
    name[0] = '\0';
    if (bus && bus->bus_type == FI_BUS_PCI)
        snprintf(name, TT_FABRIC_PCI_NAME_BYTES, "%04x:%02x:%02x.%x", bus->attr.pci.domain_id,
                 bus->attr.pci.bus_id, bus->attr.pci.device_id, bus->attr.pci.function_id);
}

static bool locate(const struct fi_info *info, tt_nic *nic)
{
    char name[TT_FABRIC_PCI_NAME_BYTES];
    char path[64];
    tt_fabric_pci_name(info, name);
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s", name);
    return name[0] && tt_nic_locate(nic, path);
}

typedef struct {
    const tt_network_options *options;
    tt_locality near;
    tt_interfaces interfaces;
    tt_hca_selection hcas;
} criteria;

static tutti_status read_criteria(bool loopback_only, criteria *wanted)
{
    TT_TRY(tt_interfaces_select(loopback_only, &wanted->near, &wanted->interfaces));
    return tt_hca_select(loopback_only, &wanted->hcas);
}

static bool has_ip_address(const struct fi_info *info)
{
    return info->addr_format == FI_SOCKADDR || info->addr_format == FI_SOCKADDR_IN ||
           info->addr_format == FI_SOCKADDR_IN6;
}

/* NULL if its address is not among these, or is of no use to other machines. */
static const tt_interface *interface_of(const struct fi_info *info, const tt_interfaces *interfaces)
{
    tt_ip address;
    if (!tt_ip_from_socket(info->src_addr, &address) || tt_ip_is_link_local(&address))
        return NULL;
    for (int i = 0; i < interfaces->count; i++)
        if (tt_ip_equal(&interfaces->items[i].address, &address))
            return &interfaces->items[i];
    return NULL;
}

/* verbs keeps the port in the scope of a native address. The other providers' devices have one. */
static int native_port_of(const struct fi_info *info)
{
    uint64_t port = 0;
    if (info->addr_format == FI_SOCKADDR_IB && info->src_addrlen >= IB_SCOPE_OFFSET + sizeof port)
        memcpy(&port, (const char *)info->src_addr + IB_SCOPE_OFFSET, sizeof port);
    return port >= 1 && port <= UINT8_MAX ? (int)port : 1;
}

/* The same for all of a machine's ranks; nearness decides afterwards. */
static int64_t grade_of_rdma(const criteria *wanted, const struct fi_info *info, tt_nic *nic)
{
    const tt_interface *via =
        has_ip_address(info) ? interface_of(info, &wanted->hcas.interfaces) : NULL;
    if (has_ip_address(info) && !via)
        return UNFIT;
    /* A domain's name may have a suffix, such as EFA's "-rdm". */
    const struct fi_device_attr *device = info->nic ? info->nic->device_attr : NULL;
    const char *name = device && device->name ? device->name : info->domain_attr->name;
    int port = via ? tt_hca_port_of(name, via) : native_port_of(info);
    int64_t grade = tt_hca_grade(&wanted->hcas, name, port, via, nic);
    locate(info, nic);
    return grade == TT_HCA_UNUSABLE ? UNFIT : grade;
}

static bool is_capable(const criteria *wanted, const struct fi_info *info)
{
    uint64_t reach = (info->caps | info->domain_attr->caps) & (FI_LOCAL_COMM | FI_REMOTE_COMM);
    return reach != FI_LOCAL_COMM &&
           info->ep_attr->max_msg_size >= wanted->options->message_bytes &&
           tt_fabric_tag_mask(info) >> (LEAST_TAG_BITS - 1) != 0 &&
           TT_MIN(info->tx_attr->size, info->rx_attr->size) >= LEAST_QUEUE_ENTRIES;
}

static int64_t score_of(const criteria *wanted, const struct fi_info *info)
{
    tt_nic nic;
    if (!is_capable(wanted, info))
        return UNFIT;
    if (tt_fabric_is_rdma(info))
        return grade_of_rdma(wanted, info, &nic);
    if (has_ip_address(info)) {
        const tt_interface *item = interface_of(info, &wanted->interfaces);
        return item ? 2 * item->score + tt_ip_is_v4(&item->address) : UNFIT;
    }
    if (wanted->interfaces.loopback_only)
        return UNFIT;
    return locate(info, &nic) ? tt_nic_nearness(&nic, &wanted->near) : 0;
}

static bool same_provider(const struct fi_info *a, const struct fi_info *b)
{
    return strcmp(a->fabric_attr->prov_name, b->fabric_attr->prov_name) == 0;
}

/* libfabric lists its best providers first, and for each NIC its best fi_info. */
static const struct fi_info *find_best(const criteria *wanted, const struct fi_info *infos)
{
    const struct fi_info *best = NULL;
    for (const struct fi_info *info = infos; info; info = info->next) {
        int64_t score = score_of(wanted, info);
        if (score != UNFIT && (!best || tt_fabric_is_rdma(info) > tt_fabric_is_rdma(best) ||
                               (same_provider(info, best) && score > score_of(wanted, best))))
            best = info;
    }
    return best;
}

static int64_t grade_if_alike(const criteria *wanted, const struct fi_info *info,
                              const struct fi_info *model, tt_nic *nic)
{
    bool alike = tt_fabric_provider_id(info) == tt_fabric_provider_id(model);
    return alike && is_capable(wanted, info) ? grade_of_rdma(wanted, info, nic) : UNFIT;
}

static const struct fi_info *spread_over_nics(const criteria *wanted, const struct fi_info *best)
{
    tt_nic_set equals = {0};
    tt_nic nic;
    for (const struct fi_info *info = best; info; info = info->next) {
        int64_t grade = grade_if_alike(wanted, info, best, &nic);
        if (grade != UNFIT)
            tt_nic_set_offer(&equals, &nic, grade);
    }
    if (equals.count < 2)
        return best;
    const tt_nic *own = tt_nic_set_choose(&equals, &wanted->near);
    for (const struct fi_info *info = best; info; info = info->next) {
        int64_t grade = grade_if_alike(wanted, info, best, &nic);
        if (grade != UNFIT && grade == equals.grade && tt_nic_equal(&nic, own))
            return info;
    }
    return best; /* the port has gone down meanwhile */
}

static tutti_status fail_listing(const criteria *wanted, const struct fi_info *infos)
{
    char buffer[TT_ERROR_BYTES / 2];
    tt_text text = tt_text_start(buffer, sizeof buffer);
    for (const struct fi_info *info = infos; info; info = info->next) {
        char item[128];
        snprintf(item, sizeof item, " %s on %s,", info->fabric_attr->prov_name,
                 info->domain_attr->name);
        if (!strstr(buffer, item))
            tt_text_add(&text, "%s", item);
    }
    const char *filter = getenv("FI_PROVIDER");
    return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                   "libfabric has no provider of tagged messages of %zu bytes on an interface that "
                   "TUTTI_IFACE and TUTTI_HCA allow; it offers%s and FI_PROVIDER is %.100s",
                   wanted->options->message_bytes, infos ? buffer : " none at all,",
                   filter ? filter : "not set");
}

static void adjust(struct fi_info *info)
{
    size_t entries = info->ep_attr->protocol == FI_PROTO_RXM ? RXM_QUEUE_ENTRIES : QUEUE_ENTRIES;
    info->tx_attr->size = TT_MIN(info->tx_attr->size, entries);
    info->rx_attr->size = TT_MIN(info->rx_attr->size, entries);
    /* EFA accepts registrations without needing them, and then turns its own cache of them off. */
    if (strcmp(info->fabric_attr->prov_name, "efa") == 0)
        info->domain_attr->mr_mode &= ~FI_MR_LOCAL;
}

tutti_status tt_fabric_choose(const tt_network_options *options, struct fi_info **chosen)
{
    criteria wanted = {options, {options->near, options->team->first_local_rank}};
    TT_TRY(read_criteria(options->team->loopback_only, &wanted));
    struct fi_info *infos;
    TT_TRY(list_infos(&infos));
    const struct fi_info *best = find_best(&wanted, infos);
    tutti_status status = best ? TUTTI_OK : fail_listing(&wanted, infos);
    *chosen = best ? tt_libfabric.dupinfo(tt_fabric_is_rdma(best) ? spread_over_nics(&wanted, best)
                                                                  : best)
                   : NULL;
    tt_libfabric.freeinfo(infos);
    if (!*chosen)
        return best ? tt_libfabric_check("fi_dupinfo", -FI_ENOMEM) : status;
    adjust(*chosen);
    return TUTTI_OK;
}

bool tt_fabric_has_rdma(const tt_network_options *options)
{
    if (tt_libfabric_load() != TUTTI_OK || !tt_libfabric_enter())
        return false;
    struct fi_info *info = NULL;
    tt_fabric_choose(options, &info);
    bool found = info && tt_fabric_is_rdma(info);
    tt_libfabric.freeinfo(info);
    tt_libfabric_leave();
    return found;
}

/* The first usable fi_info with the same provider and domain, or NULL. */
static const struct fi_info *first_alike(const criteria *wanted, const struct fi_info *infos,
                                         const struct fi_info *model)
{
    while (infos && (!same_provider(infos, model) ||
                     strcmp(infos->domain_attr->name, model->domain_attr->name) != 0 ||
                     score_of(wanted, infos) == UNFIT))
        infos = infos->next;
    return infos;
}

tutti_status tt_fabric_list(tt_fabric_visitor *visit, void *context)
{
    criteria wanted = {&(tt_network_options){0}};
    TT_TRY(read_criteria(false, &wanted));
    TT_TRY(tt_libfabric_load());
    if (!tt_libfabric_enter())
        return TUTTI_OK;
    struct fi_info *infos = NULL;
    tutti_status status = list_infos(&infos);
    for (const struct fi_info *info = infos; info; info = info->next)
        if (first_alike(&wanted, infos, info) == info)
            visit(context, info->fabric_attr->prov_name, info->domain_attr->name);
    tt_libfabric.freeinfo(infos);
    tt_libfabric_leave();
    return status;
}
