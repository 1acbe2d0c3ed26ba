/* Which of libfabric's domains a rank takes, with a stand-in for the library. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "support/check.h"
#include "support/hosts.h"
#include "support/sysfs.h"
#include "transport/fabric/provider.h"

#define RANKS 8
#define VERBS "verbs;ofi_rxm"

typedef struct {
    struct fi_info info;
    struct fi_tx_attr tx;
    struct fi_rx_attr rx;
    struct fi_ep_attr endpoint;
    struct fi_domain_attr domain;
    struct fi_fabric_attr fabric;
    struct fid_nic nic;
    struct fi_device_attr device;
    struct fi_bus_attr bus;
    union {
        struct sockaddr_in ip;
        uint64_t native[6]; /* a sockaddr_ib, which ends in the port */
    } address;
    char device_name[16];
    char domain_name[24];
    char label; /* what a test calls it */
} offer;

static offer offers[32];
static int offer_count;

static struct fi_info *link_up(offer *self)
{
    self->nic = (struct fid_nic){.device_attr = &self->device, .bus_attr = &self->bus};
    self->info = (struct fi_info){.src_addr = &self->address,
                                  .src_addrlen = sizeof self->address,
                                  .tx_attr = &self->tx,
                                  .rx_attr = &self->rx,
                                  .ep_attr = &self->endpoint,
                                  .domain_attr = &self->domain,
                                  .fabric_attr = &self->fabric,
                                  .nic = &self->nic};
    return &self->info;
}

static uint32_t version(void)
{
    return FI_VERSION(1, 17);
}

/* The last one that was added comes first. */
static int getinfo(uint32_t wanted, const char *node, const char *service, uint64_t flags,
                   const struct fi_info *hints, struct fi_info **infos)
{
    (void)wanted, (void)node, (void)service, (void)flags, (void)hints;
    *infos = &offers[offer_count - 1].info;
    return 0;
}

static struct fi_info *dupinfo(const struct fi_info *info)
{
    static offer hints;
    return info ? (struct fi_info *)info : link_up(&hints);
}

static void freeinfo(struct fi_info *info)
{
    (void)info;
}

static offer *add_offer(const char *provider, const char *prefix, int number, uint32_t format)
{
    offer *self = &offers[offer_count++];
    *self = (offer){.tx.size = 64,
                    .rx.size = 64,
                    .endpoint.max_msg_size = SIZE_MAX,
                    .domain.name = self->domain_name,
                    .fabric.prov_name = (char *)provider,
                    .device.name = self->device_name,
                    .label = (char)('0' + number)};
    snprintf(self->device_name, sizeof self->device_name, "%s%d", prefix, number);
    snprintf(self->domain_name, sizeof self->domain_name, "%s%d%s", prefix, number,
             strcmp(provider, "efa") ? "" : "-rdm");
    link_up(self)->addr_format = format;
    self->info.next = offer_count > 1 ? &self[-1].info : NULL;
    return self;
}

static offer *add_with_ip(const char *provider, const char *prefix, int number, int rail)
{
    offer *self = add_offer(provider, prefix, number, FI_SOCKADDR_IN);
    self->address.ip =
        (struct sockaddr_in){AF_INET, .sin_addr = {htonl(0x0a010001 + ((uint32_t)rail << 16))}};
    return self;
}

/* As verbs does, with and without IPoIB. Native addresses are called a to h, and tcp t. */
static void create_verbs_server(unsigned nics)
{
    sysfs_create_server(nics);
    offer_count = 0;
    add_with_ip("tcp", "rail", 0, 0)->label = 't';
    for (int slot = 0; slot < RANKS; slot++) {
        if (!(nics >> slot & 1))
            continue;
        add_with_ip(VERBS, "mlx5_", slot, slot);
        add_offer(VERBS, "mlx5_", slot, FI_SOCKADDR_IB)->label = (char)('a' + slot);
    }
}

/* Each rank is its machine's only one in the communicator. A - stands for a failure. */
static void check_choices(bool has_gpus, const char *hcas, const char *interfaces,
                          const char *expected)
{
    CHECK(setenv("TUTTI_HCA", hcas, 1) == 0 && setenv("TUTTI_IFACE", interfaces, 1) == 0);
    char labels[RANKS + 1] = "--------";
    for (int rank = 0; rank < RANKS; rank++) {
        tt_team team = {.local_size = 1, .first_local_rank = has_gpus ? 0 : rank};
        tt_network_options options = {.team = &team,
                                      .near = has_gpus ? sysfs_gpu_name(rank) : NULL};
        struct fi_info *chosen;
        if (tt_fabric_choose(&options, &chosen) == TUTTI_OK)
            labels[rank] = ((const offer *)chosen)->label;
    }
    CHECK_CONTAINS(labels, expected);
}

static void shapes(void)
{
    create_verbs_server(0xff);
    check_choices(true, "", "", "01234567");
    check_choices(false, "", "", "01234567");
    /* The HCA's place and speed count, and not those that its interface claims. */
    sysfs_write("10000", "class/net/rail3/speed");
    sysfs_write("100 Gb/sec (4X EDR)", "class/infiniband/mlx5_4/ports/1/rate");
    sysfs_write("Ethernet", "class/infiniband/mlx5_7/ports/1/link_layer");
    check_choices(true, "", "", "01235566");

    create_verbs_server(0x11);
    check_choices(true, "", "", "00004444");
    create_verbs_server(0x03);
    check_choices(true, "", "", "01010101");
}

static void filters(void)
{
    create_verbs_server(0xff);
    check_choices(true, "", "rail2,rail6", "22226666");
    check_choices(true, "*", "eth0", "01234567");
    check_choices(true, "=mlx5_1:1,mlx5_5", "rail2", "11115555");
    check_choices(true, "^mlx5_0", "", "11234567");
    check_choices(true, "^mlx5", "", "tttttttt");
    check_choices(true, "mlx5:2", "eth0", "--------");
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_HCA");
    check_choices(true, "mlx5", "lo", "--------");
    /* A native address has no interface that TUTTI_IFACE could leave out. */
    check_choices(true, "", "eth0", "abcdefgh");
}

static void two_ports(void)
{
    create_verbs_server(0x01);
    sysfs_add_hca(sysfs_nic_place(0), "mlx5_0", 2, 200, "InfiniBand");
    sysfs_add_interface(sysfs_nic_place(0), "rail1", 2, 200);
    add_with_ip(VERBS, "mlx5_", 0, 1)->label = '1';
    offer *native = add_offer(VERBS, "mlx5_", 0, FI_SOCKADDR_IB);
    native->address.native[5] = 2;
    native->label = 'b';
    check_choices(true, "", "", "01010101");
    check_choices(true, "mlx5_0:2", "", "11111111");
    check_choices(true, "^mlx5_0:2", "", "00000000");
    check_choices(true, "", "eth0", "abababab");
}

/* Here only the provider knows where the NICs are. */
static void efa(void)
{
    sysfs_create_server(0);
    offer_count = 0;
    for (int slot = 0; slot < RANKS; slot += 2) {
        const char *place = sysfs_nic_place(slot);
        sysfs_add_device(place, "0x1d0f", "0x020000", slot / 4);
        uint8_t bus = (uint8_t)strtol(strrchr(place, '/') + strlen("/0000:"), NULL, 16);
        add_offer("efa", "rdmap", slot, FI_ADDR_EFA)->bus =
            (struct fi_bus_attr){FI_BUS_PCI, .attr.pci.bus_id = bus};
    }
    check_choices(true, "", "eth0", "00224466");
    check_choices(true, "^=rdmap2", "", "00004466");
}

int main(void)
{
    tt_libfabric = (tt_libfabric_functions){version, getinfo, dupinfo, freeinfo};
    hosts_create(1);
    sysfs_plug_rails(1, RANKS, 16);
    hosts_enter(0);
    shapes();
    filters();
    two_ports();
    efa();
    sysfs_remove();
    return 0;
}
