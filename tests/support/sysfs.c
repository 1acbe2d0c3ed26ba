#include "support/sysfs.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "support/check.h"
#include "support/hosts.h"

#define SLOTS 8

static bool is_mounted;

void sysfs_remove(void)
{
    CHECK(!is_mounted || umount("/sys") == 0);
    is_mounted = false;
}

void sysfs_create(void)
{
    sysfs_remove();
    CHECK(mount("none", "/sys", "tmpfs", 0, NULL) == 0);
    is_mounted = true;
}

static void prepare_path(char path[PATH_MAX], const char *format, va_list arguments)
{
    int start = snprintf(path, PATH_MAX, "/sys/");
    vsnprintf(path + start, (size_t)(PATH_MAX - start), format, arguments);
    for (char *slash = path + start; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        CHECK(mkdir(path, 0755) == 0 || errno == EEXIST);
    }
}

void sysfs_write(const char *text, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    prepare_path(path, path_format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "we");
    CHECK(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

TT_PRINTF(2) static void link_to(const char *place, const char *path_format, ...)
{
    char path[PATH_MAX], target[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    prepare_path(path, path_format, arguments);
    va_end(arguments);
    snprintf(target, sizeof target, "/sys/devices/%s", place);
    CHECK(symlink(target, path) == 0 || errno == EEXIST);
}

static const char *number(int value, const char *unit)
{
    static char text[32];
    snprintf(text, sizeof text, "%d%s", value, unit);
    return text;
}

void sysfs_add_device(const char *place, const char *vendor, const char *class, int node)
{
    sysfs_write(vendor, "devices/%s/vendor", place);
    sysfs_write(class, "devices/%s/class", place);
    sysfs_write(number(node, ""), "devices/%s/numa_node", place);
    link_to(place, "bus/pci/devices%s", strrchr(place, '/'));
}

void sysfs_add_interface(const char *place, const char *name, int port, int gigabits)
{
    link_to(place, "class/net/%s/device", name);
    sysfs_write(number(port - 1, ""), "class/net/%s/dev_port", name);
    sysfs_write(number(1000 * gigabits, ""), "class/net/%s/speed", name);
}

void sysfs_add_hca(const char *place, const char *name, int port, int gigabits, const char *link)
{
    link_to(place, "class/infiniband/%s/device", name);
    sysfs_write("4: ACTIVE", "class/infiniband/%s/ports/%d/state", name, port);
    sysfs_write(link, "class/infiniband/%s/ports/%d/link_layer", name, port);
    sysfs_write(number(gigabits, " Gb/sec (4X)"), "class/infiniband/%s/ports/%d/rate", name, port);
}

/* A root port, a switch's upstream port, one of its downstream ports, and the device. */
static const char *place_under_switch(int slot, bool is_nic)
{
    static char place[128];
    int bus = 0x10 + 0x20 * (slot / 2), port = 2 * is_nic + slot % 2;
    snprintf(place, sizeof place,
             "pci0000:%02x/0000:%02x:01.0/0000:%02x:00.0/0000:%02x:%02x.0/0000:%02x:00.0", bus, bus,
             bus + 1, bus + 2, port, bus + 3 + port);
    return place;
}

const char *sysfs_gpu_name(int slot)
{
    return strrchr(place_under_switch(slot, false), '/') + 1;
}

const char *sysfs_nic_place(int slot)
{
    return place_under_switch(slot, true);
}

void sysfs_create_server(unsigned nics)
{
    sysfs_create();
    for (int slot = 0; slot < SLOTS; slot++) {
        sysfs_add_device(place_under_switch(slot, false), SYSFS_NVIDIA, SYSFS_GPU_CLASS, slot / 4);
        if (!(nics >> slot & 1))
            continue;
        char interface[16], hca[16];
        snprintf(interface, sizeof interface, "rail%d", slot);
        snprintf(hca, sizeof hca, "mlx5_%d", slot);
        sysfs_add_device(sysfs_nic_place(slot), "0x15b3", "0x020700", slot / 4);
        sysfs_add_interface(sysfs_nic_place(slot), interface, 1, 200);
        sysfs_add_hca(sysfs_nic_place(slot), hca, 1, 200, "InfiniBand");
    }
}

/* They are made last to first, so that the kernel's order is not the PCI tree's. Each answers ARP
 * only for its own address, as NICs on separate switches would. */
void sysfs_plug_rails(int hosts, int rails, int prefix)
{
    for (int host = 0; host < hosts; host++) {
        hosts_shell(
            HOSTS_SWITCH,
            "for n in $(seq %d -1 0); do echo link add plug%d-$n index $((%d + n)) up master br0"
            " type veth peer name rail$n index $((150 - n)) netns %s; done | ip -b -",
            rails - 1, host, 300 + 20 * host, hosts_path(host));
        hosts_shell(host,
                    "cd /proc/sys/net/ipv4/conf; echo 1 > all/arp_ignore; echo 2 > all/rp_filter;"
                    "for n in $(seq 0 %d); do echo link set rail$n up;"
                    " echo addr add 10.$((n + 1)).0.%d/%d dev rail$n; done | ip -b -;"
                    "until [ $(ip -o link | grep -c 'rail.*state UP') = %d ]; do sleep 0.01; done",
                    rails - 1, host + 1, prefix, rails);
    }
    hosts_shell(HOSTS_SWITCH,
                "until [ $(bridge link | grep -c 'plug.*forwarding') = %d ]; do sleep 0.01; done",
                hosts * rails);
}
