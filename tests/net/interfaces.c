/* Hosts find each other on awkward networks, or say what they tried. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>

#include "net/blocking.h"
#include "net/interface.h"
#include "net/ip.h"
#include "support/hosts.h"

#define BRIEFLY (700 * TT_MILLISECOND)
#define ADD_DEAD_END(name, address)                                                                \
    "ip link add " name " up type veth; ip link set veth0 name end-" name " up;"                   \
    "ip addr add " address " dev " name ";"                                                        \
    "until ip link show " name " | grep -q 'state UP'; do sleep 0.01; done;"

static server host;
static call outcome;

/* Dials prefer the address on which a host last answered, and know a host by its namespace's
 * number. The server's is kept for good, or the kernel may give its number to a later one. */
static void create_hosts(int count)
{
    hosts_create(count);
    CHECK(open(hosts_path(0), O_RDONLY | O_CLOEXEC) >= 0);
}

/* A port is open on the host of the thread that opens it, but dials are made by the control
 * thread. So the client's host is where that starts. */
static void open_on(int serving, int dialling, tt_service_options options, const char *selection)
{
    static server starter;
    hosts_enter(dialling);
    server_open(&starter, (tt_service_options){.loopback_only = true, .port = 9});
    hosts_enter(serving);
    CHECK(setenv("TUTTI_IFACE", selection, 1) == 0);
    server_open(&host, options);
    CHECK(unsetenv("TUTTI_IFACE") == 0);
    hosts_enter(dialling);
    server_close(&starter);
}

static void check_dialled_address(tt_contact contact, const char *expected)
{
    tt_socket *socket = call_expect(&outcome, (tt_dial_options){contact}, TT_DIAL_CONNECTED);
    CHECK_CONTAINS(tt_socket_peer(socket), expected);
    tt_socket_close(server_take(&host, NULL));
    tt_socket_close(socket);
}

static void check_dial_between_hosts(const char *expected)
{
    open_on(0, 1, (tt_service_options){0}, "");
    check_dialled_address(host.contact, expected);
    server_close(&host);
}

static void families(void)
{
    create_hosts(2);
    check_dial_between_hosts("10.77.0.1:");
    hosts_shell(1, "ip -4 addr flush dev eth0");
    check_dial_between_hosts("[fd77::1]:");
    hosts_shell(0, "ip -6 addr flush dev eth0 scope global");
    hosts_shell(1, ADD_DEAD_END("other0", "192.168.9.2/24"));
    check_dial_between_hosts("[fe80::");

    hosts_shell(0, "ip -6 addr flush dev eth0");
    open_on(0, 1, (tt_service_options){0}, "");
    call_expect(&outcome, (tt_dial_options){host.contact, .timeout = BRIEFLY}, TT_DIAL_SILENT);
    CHECK_CONTAINS(outcome.message, "tried 10.77.0.1:");
    CHECK_CONTAINS(outcome.message, "(Network is unreachable), 127.0.0.1:");
    CHECK_CONTAINS(outcome.message, "(skipped: another host's loopback)");
    server_close(&host);
}

static void put_first(tt_contact *contact, const char *address)
{
    memmove(contact->addresses + 1, contact->addresses, sizeof contact->addresses - sizeof(tt_ip));
    contact->count = TT_MIN(contact->count + 1, TT_CONTACT_ADDRESSES);
    CHECK(tt_ip_parse(address, contact->addresses));
}

static void misleading_addresses(void)
{
    create_hosts(3);
    for (int i = 0; i < 2; i++)
        hosts_shell(i, ADD_DEAD_END("docker0", "172.17.0.1/16"));
    open_on(0, 1, (tt_service_options){0}, "^fe80::/10");
    tt_contact contact = host.contact;
    put_first(&contact, "10.77.0.99"); /* nobody's */
    put_first(&contact, hosts_address(2));
    put_first(&contact, "172.17.0.1");

    /* Neither this host's docker0 nor a third host may answer for one that is cut off. */
    hosts_partition(1);
    call_expect(&outcome, (tt_dial_options){contact, .timeout = BRIEFLY}, TT_DIAL_SILENT);
    CHECK_CONTAINS(outcome.message, "(skipped: this host has the same address)");
    CHECK_CONTAINS(outcome.message, "(Connection refused), 10.77.0.99:");
    call_start(&outcome, (tt_dial_options){contact});
    hosts_partition(0);
    tt_socket_close(call_finish(&outcome, TT_DIAL_CONNECTED));
    tt_socket_close(server_take(&host, NULL));

    /* Once it has answered, the silent address need not be waited for. */
    server_close(&host);
    call_expect(&outcome, (tt_dial_options){contact}, TT_DIAL_REFUSED);
}

static void names(void)
{
    create_hosts(2);
    hosts_replace_file("/etc/hosts", "127.0.1.1 first\n10.77.0.1 first-outside\n");
    tt_contact inside, outside;
    CHECK_OK(tt_contact_resolve("first", 4100, 7, &inside));
    CHECK_OK(tt_contact_resolve("first-outside", 4100, 7, &outside));
    tt_service_options fixed = {.name = 7, .port = 4100};
    static const char *const selections[][2] = {
        {"", "127.0.0.1"}, {"eth0", "10.77.0.1"}, {"lo", "127.0.0.1"}};
    for (size_t i = 0; i < TT_COUNT_OF(selections); i++) {
        open_on(0, 0, fixed, selections[i][0]);
        CHECK(setenv("TUTTI_IFACE", selections[i][0], 1) == 0);
        check_dialled_address(inside, selections[i][1]);
        check_dialled_address(outside, selections[i][1]);
        check_dialled_address(host.contact, selections[i][1]);
        CHECK(unsetenv("TUTTI_IFACE") == 0);
        server_close(&host);
    }
    open_on(0, 1, fixed, "");
    check_dialled_address(outside, "10.77.0.1:4100");
    server_close(&host);
    CHECK(tt_contact_resolve("no-such-host.invalid", 4100, 7, &inside) != TUTTI_OK);
    CHECK_CONTAINS(tutti_last_error(), "cannot look up the host \"no-such-host.invalid\"");
}

static void check_listeners(const char *expected)
{
    hosts_shell(0,
                "found=$(ss -Hltn | awk '{print $4}' | sed 's/:[0-9]*$//' | LC_ALL=C sort | xargs);"
                "[ \"$found\" = '%s' ] || { echo \"listening on $found\"; false; }",
                expected);
    server_close(&host);
}

static void selections(void)
{
    create_hosts(2);
    hosts_shell(
        0, ADD_DEAD_END(
               "docker0",
               "172.17.0.1/16") "ip addr add 10.9.9.9/32 dev lo;"
                                "ip link add idle0 type bridge; ip addr add 10.5.0.1/24 dev idle0");
    open_on(0, 1, (tt_service_options){0}, "lo");
    call_expect(&outcome, (tt_dial_options){host.contact}, TT_DIAL_SILENT);
    check_listeners("127.0.0.1");
    open_on(0, 1, (tt_service_options){.loopback_only = true}, "eth0");
    check_listeners("127.0.0.1");
    open_on(0, 1, (tt_service_options){0}, "^docker,lo,fe80::/10");
    check_dialled_address(host.contact, "10.77.0.1");
    check_listeners("10.77.0.1 [fd77::1]");
    open_on(0, 1, (tt_service_options){0}, "fd77::/64");
    check_dialled_address(host.contact, "fd77::1");
    CHECK(setenv("TUTTI_IFACE", "lo", 1) == 0);
    call_expect(&outcome, (tt_dial_options){host.contact}, TT_DIAL_SILENT);
    CHECK_CONTAINS(outcome.message, "only loopback is selected");
    check_listeners("[fd77::1]");

    hosts_enter(0);
    CHECK(setenv("TUTTI_IFACE", "idle,ib", 1) == 0);
    CHECK_STATUS(tt_interfaces_select(false, NULL, &(tt_interfaces){0}), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_IFACE=idle,ib selects no interface");
    CHECK_CONTAINS(tutti_last_error(), "eth0 10.77.0.1/24");
    CHECK_CONTAINS(tutti_last_error(), "idle0 10.5.0.1/24 (down)");
    CHECK(unsetenv("TUTTI_IFACE") == 0);
}

static void check_order(const char *near, const char *expected)
{
    tt_interfaces found;
    CHECK_OK(tt_interfaces_select(false, &(tt_locality){near}, &found));
    char order[256] = "";
    for (int i = 0; i < found.count; i++)
        if (tt_ip_is_v4(&found.items[i].address))
            snprintf(order + strlen(order), sizeof order - strlen(order), "%s ",
                     found.items[i].name);
    CHECK_CONTAINS(order, expected);
}

/* Over a made-up sysfs, in which only ib1 is on this thread's node, whichever that is. */
static void nics_are_ranked(void)
{
    create_hosts(1);
    hosts_shell(0, ADD_DEAD_END("docker0", "172.17.0.1/16") ADD_DEAD_END("bond0", "10.1.0.1/24")
                       ADD_DEAD_END("ib1", "10.2.0.1/24"));
    cpu_set_t here;
    unsigned cpu, node;
    CHECK(getcpu(&cpu, &node) == 0);
    CPU_ZERO(&here);
    CPU_SET(cpu, &here);
    CHECK(sched_setaffinity(0, sizeof here, &here) == 0);
    CHECK(mount("none", "/sys", "tmpfs", 0, NULL) == 0);
    hosts_shell(0,
                "cd /sys; mkdir -p bus/pci/devices devices/a/switch/gpu;"
                "nic() { mkdir -p class/net/$1 devices/$2; echo $3 > devices/$2/numa_node;"
                " ln -s /sys/devices/$2 class/net/$1/device; };"
                "nic eth0 a/switch/slow 99; nic bond0/lower_ib0 a/switch/fast 99; nic ib1 b/c %u;"
                "echo 1000 > class/net/eth0/speed; echo 100000 > class/net/bond0/speed;"
                "echo 100000 > class/net/ib1/speed;"
                "ln -s /sys/devices/a/switch/gpu bus/pci/devices/0000:3b:00.0;"
                "n=devices/system/node/node%u; mkdir -p $n; echo %u > $n/cpulist",
                node, node, cpu);
    hosts_enter(0);
    check_order(NULL, "ib1 bond0 eth0 docker0 lo");
    check_order("00000000:3B:00.0", "bond0 ib1 eth0 docker0 lo");
    CHECK(umount("/sys") == 0);
}

/* As on a host of containers, each with an interface. */
static void many_addresses(void)
{
    create_hosts(2);
    hosts_shell(
        0, ADD_DEAD_END("pods",
                        "10.200.0.1/32") "for i in $(seq 2 100); do"
                                         " echo addr add 10.200.0.$i/32 dev pods; done | ip -b -");
    check_dial_between_hosts("10.77.0.1");
    open_on(0, 0, (tt_service_options){0}, "");
    check_dialled_address(host.contact, "127.0.0.1");
    server_close(&host);
}

int main(void)
{
    families();
    misleading_addresses();
    names();
    selections();
    nics_are_ranked();
    many_addresses();
    return 0;
}
