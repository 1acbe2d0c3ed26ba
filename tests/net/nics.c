/* Which NIC a rank takes on machines of several shapes, and which RDMA devices count. */
#include <sched.h>
#include <stdlib.h>

#include "net/blocking.h"
#include "net/hca.h"
#include "support/hosts.h"
#include "support/sysfs.h"

#define RANKS 8

/* `expected` has the number of each rank's rail. Without `gpu_of`, the ranks have no GPUs. */
static void check_rails(const char *(*gpu_of)(int), const char *expected, int fastest)
{
    char rails[RANKS + 1] = "";
    for (int rank = 0; rank < RANKS; rank++) {
        tt_locality near = {gpu_of ? gpu_of(rank) : NULL, gpu_of ? 0 : rank};
        tt_interfaces found;
        CHECK_OK(tt_interfaces_select(false, &near, &found));
        CHECK_CONTAINS(found.items[0].name, "rail");
        CHECK(found.nics == fastest);
        rails[rank] = found.items[0].name[strlen("rail")];
    }
    CHECK_CONTAINS(rails, expected);
}

static void under_switches(void)
{
    sysfs_create_server(0xff);
    check_rails(sysfs_gpu_name, "01234567", 8);
    CHECK(setenv("TUTTI_IFACE", "^rail0,rail1,rail5", 1) == 0);
    check_rails(sysfs_gpu_name, "23234467", 5);
    CHECK(unsetenv("TUTTI_IFACE") == 0);

    /* A second address does not make two NICs of one, and a slower NIC is no equal. */
    hosts_shell(0, "ip addr add 10.1.7.7/16 dev rail0 label rail0:1");
    sysfs_write("25000", "class/net/rail7/speed");
    check_rails(sysfs_gpu_name, "01234566", 7);

    sysfs_create_server(0x11);
    check_rails(sysfs_gpu_name, "00004444", 2);
    sysfs_create_server(0x03);
    check_rails(sysfs_gpu_name, "01010101", 2);
    sysfs_create_server(0x05);
    check_rails(sysfs_gpu_name, "00220202", 2);
}

static const char *flat_place(int device)
{
    static char place[32];
    snprintf(place, sizeof place, "pci0000:00/0000:00:%02x.0", device);
    return place;
}

static const char *flat_gpu(int rank)
{
    return strrchr(flat_place(2 * rank + 2), '/') + 1;
}

/* The GPUs have a display and NVSwitches between them. */
static void create_virtual_machine(int nodes)
{
    sysfs_create();
    for (int i = 0; i < RANKS; i++) {
        int node = nodes ? i * nodes / RANKS : -1;
        sysfs_add_device(flat_place(2 * i + 1), i == 1 ? "0x1a03" : SYSFS_NVIDIA,
                         i == 1 ? "0x030000" : "0x068000", node);
        sysfs_add_device(flat_place(2 * i + 2), SYSFS_NVIDIA, SYSFS_GPU_CLASS, node);
    }
    for (int i = 0; i < 4; i++) {
        char name[16];
        snprintf(name, sizeof name, "rail%d", i);
        sysfs_add_device(flat_place(20 + i), "0x1d0f", "0x020000", nodes ? i * nodes / 4 : -1);
        sysfs_add_interface(flat_place(20 + i), name, 1, 0);
    }
}

static const char *unlisted_gpu(int rank)
{
    (void)rank;
    return "0000:ff:00.0";
}

static void in_flat_trees(void)
{
    create_virtual_machine(0);
    check_rails(flat_gpu, "01230123", 4);
    check_rails(unlisted_gpu, "00000000", 4);
    create_virtual_machine(2);
    check_rails(flat_gpu, "01012323", 4);
}

/* Rails 4 and 5 are on this thread's node, whichever that is. */
static void without_gpus(void)
{
    cpu_set_t before, here;
    unsigned core, node;
    CHECK(sched_getaffinity(0, sizeof before, &before) == 0 && getcpu(&core, &node) == 0);
    sysfs_create_server(0x33);
    char text[32];
    for (int slot = 0; slot < RANKS; slot++) {
        snprintf(text, sizeof text, "%u", slot < 4 ? node + 1 : node);
        sysfs_write(text, "devices/%s/numa_node", sysfs_nic_place(slot));
    }
    snprintf(text, sizeof text, "%u,2000-2003", core);
    sysfs_write(text, "devices/system/node/node%u/cpulist", node);
    if (CPU_COUNT(&before) > 1)
        check_rails(NULL, "01450145", 4);
    CPU_ZERO(&here);
    CPU_SET(core, &here);
    CHECK(sched_setaffinity(0, sizeof here, &here) == 0);
    check_rails(NULL, "45454545", 4);
    CHECK(sched_setaffinity(0, sizeof before, &before) == 0);
}

static void hca_language(void)
{
    static const struct {
        const char *name;
        int port;
    } ports[] = {{"mlx5_0", 1}, {"mlx5_1", 1}, {"mlx5_1", 2}, {"mlx5_10", 1}, {"rdmap16s27", 1}};
    static const char *const cases[][2] = {{"", "11111"},
                                           {"*", "11111"},
                                           {"mlx5", "11110"},
                                           {"mlx5_1", "01110"},
                                           {"=mlx5_1", "01100"},
                                           {"=mlx5_0:1,mlx5_1:1", "11000"},
                                           {"^mlx5_1:2", "11011"},
                                           {"^=mlx5_1,mlx5_4", "10011"},
                                           {"=mlx5_0::0:0,mlx5_1:2:0:1", "10100"},
                                           {" = MLX5_0 , mlx5_10,\r\n", "10010"},
                                           {"^mlx5_0,^rdma", "01110"},
                                           {"=mlx5_0,=mlx5_1*", "11110"}};
    tt_hca_filter filter;
    for (size_t i = 0; i < TT_COUNT_OF(cases); i++) {
        CHECK(setenv("TUTTI_HCA", cases[i][0], 1) == 0);
        CHECK_OK(tt_hca_filter_read(&filter));
        for (size_t at = 0; at < TT_COUNT_OF(ports); at++)
            if (tt_hca_filter_matches(&filter, ports[at].name, ports[at].port) !=
                (cases[i][1][at] == '1'))
                FAIL("\"%s\" is wrong about %s:%d", cases[i][0], ports[at].name, ports[at].port);
    }
    static const char *const bad[] = {"mlx5_0:one", "mlx5_0;mlx5_1", "\"mlx5\"",    ":1",
                                      "mlx5_[0-3]", "mlx5:1:1:1:1",  "mlx5,^mlx5_1"};
    for (size_t i = 0; i < TT_COUNT_OF(bad); i++) {
        CHECK(setenv("TUTTI_HCA", bad[i], 1) == 0);
        CHECK_STATUS(tt_hca_filter_read(&filter), TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), strchr(bad[i], ',') ? "^mlx5_1" : bad[i]);
    }
}

static void check_hcas(const char *hcas, const char *interfaces, int count, bool are_trusted)
{
    CHECK(setenv("TUTTI_HCA", hcas, 1) == 0 && setenv("TUTTI_IFACE", interfaces, 1) == 0);
    tt_hca_selection selection;
    CHECK_OK(tt_hca_select(false, &selection));
    tt_hca_summary found = tt_hca_summarize(&selection);
    if (found.count != count || found.are_trusted != are_trusted)
        FAIL("\"%s\" on \"%s\" gives %d, %d", hcas, interfaces, found.count, found.are_trusted);
    CHECK(unsetenv("TUTTI_HCA") == 0 && unsetenv("TUTTI_IFACE") == 0);
}

static void name_an_absent_hca(void)
{
    check_hcas("mlx4", "", 0, false);
}

static void hcas_are_counted(void)
{
    sysfs_create_server(0xff);
    check_hcas("", "", 8, true);
    check_hcas("", "rail1,rail2", 2, true);
    check_hcas("*", "rail1,rail2", 8, true);
    check_hcas("^mlx5_3", "eth0", 7, true);
    check_hcas("^mlx5", "", 0, false);
    check_hcas("mlx5", "lo", 0, false);
    CHECK_CONTAINS(stderr_of(name_an_absent_hca), "this host has mlx5_0:1 mlx5_1:1");
    sysfs_write("1: DOWN", "class/infiniband/mlx5_0/ports/1/state");
    sysfs_write("100 Gb/sec (4X EDR)", "class/infiniband/mlx5_1/ports/1/rate");
    sysfs_write("Ethernet", "class/infiniband/mlx5_2/ports/1/link_layer");
    check_hcas("", "", 5, true);

    for (int slot = 0; slot < RANKS; slot++)
        sysfs_write("Ethernet", "class/infiniband/mlx5_%d/ports/1/link_layer", slot);
    check_hcas("", "", 6, false);
    check_hcas("*", "", 6, false);
    check_hcas("^mlx5_7", "", 5, false);
    check_hcas("mlx5_6,mlx5_7", "", 2, true);

    sysfs_create();
    check_hcas("", "", 0, false);
    sysfs_write("", "class/cxi/cxi0/uevent");
    sysfs_write("", "class/cxi/cxi1/uevent");
    check_hcas("", "", 2, true);
    check_hcas("cxi1", "", 1, true);
}

/* From the rank in one slot of host 1 to that in another of host 0. */
static void check_dial(int from, int to, int expected_rail)
{
    static server starter, host;
    static call outcome;
    hosts_enter(1); /* where the control thread starts, and so dials */
    server_open(&starter, (tt_service_options){.near = {sysfs_gpu_name(from)}, .port = 9});
    hosts_enter(0);
    server_open(&host, (tt_service_options){.near = {sysfs_gpu_name(to)}});
    hosts_enter(1);
    tt_socket *dialled = call_expect(
        &outcome, (tt_dial_options){host.contact, .source = starter.contact.addresses[0]},
        TT_DIAL_CONNECTED);
    tt_socket *accepted = server_take(&host, NULL);
    char address[32];
    snprintf(address, sizeof address, "10.%d.0.1:", to + 1);
    CHECK_CONTAINS(tt_socket_peer(dialled), address);
    snprintf(address, sizeof address, "10.%d.0.2:", expected_rail + 1);
    CHECK_CONTAINS(tt_socket_peer(accepted), address);
    tt_socket_close(dialled);
    tt_socket_close(accepted);
    server_close(&host);
    server_close(&starter);
}

static void dials(void)
{
    sysfs_create_server(0xff);
    for (int slot = 0; slot < RANKS; slot++)
        check_dial(slot, slot, slot);
    check_dial(1, 6, 6);

    hosts_create(2);
    sysfs_plug_rails(2, RANKS, 12);
    hosts_shell(1, "for n in 3 5; do ip route add 10.0.0.0/12 dev rail$n table 10$n;"
                   " ip rule add from 10.$((n + 1)).0.2 table 10$n; done");
    check_dial(3, 3, 3);
    check_dial(5, 2, 5);
    /* A source that gets nowhere gives way to the kernel's choice. */
    hosts_shell(1, "ip rule add from 10.7.0.2 blackhole");
    check_dial(6, 6, 0);
}

int main(void)
{
    hca_language();
    hosts_create(2);
    sysfs_plug_rails(2, RANKS, 16);
    hosts_enter(0);
    under_switches();
    in_flat_trees();
    without_gpus();
    hcas_are_counted();
    dials();
    sysfs_remove();
    return 0;
}
