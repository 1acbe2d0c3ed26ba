#include "support/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "support/check.h"

typedef struct {
    int space;
    char path[48];
    char address[24];
} place;

static place places[1 + HOSTS_LIMIT];
static int host_count = -1;

static place *place_of(int host)
{
    CHECK(host >= HOSTS_SWITCH && host < host_count);
    return &places[1 + host];
}

void hosts_enter(int host)
{
    CHECK(setns(place_of(host)->space, CLONE_NEWNET) == 0);
}

const char *hosts_path(int host)
{
    return place_of(host)->path;
}

const char *hosts_address(int host)
{
    return place_of(host)->address;
}

static bool succeeds(int host, const char *command)
{
    char line[2200];
    snprintf(line, sizeof line, "PATH=$PATH:/usr/sbin:/sbin; %s", command);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        hosts_enter(host);
        execl("/bin/sh", "sh", "-ec", line, (char *)NULL);
        _exit(127);
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

void hosts_shell(int host, const char *format, ...)
{
    char command[2048];
    va_list arguments;
    va_start(arguments, format);
    CHECK(vsnprintf(command, sizeof command, format, arguments) < (int)sizeof command);
    va_end(arguments);
    if (!succeeds(host, command))
        FAIL("failed on host %d: %s", host, command);
}

static void write_file(const char *path, const char *text)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    CHECK(file >= 0 && write(file, text, strlen(text)) == (ssize_t)strlen(text));
    close(file);
}

static void isolate(void)
{
    char users[32], groups[32];
    snprintf(users, sizeof users, "0 %u 1", geteuid());
    snprintf(groups, sizeof groups, "0 %u 1", getegid());
    if (unshare(CLONE_NEWNET | CLONE_NEWNS) != 0) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS) != 0)
            SKIP("making network namespaces needs root, or user namespaces");
        if (access("/proc/self/setgroups", W_OK) != 0)
            SKIP("this user namespace has no privileges");
        write_file("/proc/self/setgroups", "deny");
        write_file("/proc/self/uid_map", users);
        write_file("/proc/self/gid_map", groups);
    }
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        SKIP("this process may not have mounts of its own");
    unsetenv("TUTTI_IFACE");
}

static void add_place(int host)
{
    place *self = place_of(host);
    CHECK(unshare(CLONE_NEWNET) == 0);
    self->space = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    CHECK(self->space >= 0);
    snprintf(self->path, sizeof self->path, "/proc/%d/fd/%d", (int)getpid(), self->space);
    snprintf(self->address, sizeof self->address, "10.77.0.%d", host + 1);
    if (access("/proc/sys/net/ipv6", F_OK) != 0)
        SKIP("this kernel has no IPv6");
    if (access("/proc/sys/net/ipv6/conf/default/accept_dad", W_OK) != 0)
        SKIP("network settings are read-only here");
    /* Addresses are to work at once. */
    write_file("/proc/sys/net/ipv6/conf/default/accept_dad", "0");
}

void hosts_create(int count)
{
    CHECK(count <= HOSTS_LIMIT);
    if (host_count < 0)
        isolate();
    for (int host = HOSTS_SWITCH; host < host_count; host++)
        close(place_of(host)->space);
    host_count = count;
    for (int host = HOSTS_SWITCH; host < count; host++)
        add_place(host);
    hosts_enter(HOSTS_SWITCH);
    if (!succeeds(HOSTS_SWITCH, "ip link set lo up; for b in br0 br1; do"
                                " ip link add $b up type bridge mcast_snooping 0; done"))
        SKIP("iproute2 is not installed, or this kernel has no bridges");
    for (int host = 0; host < count; host++) {
        hosts_shell(HOSTS_SWITCH,
                    "ip link add port%d index %d up master br0 type veth"
                    " peer name eth0 index 100 netns %s",
                    host, 200 + host, hosts_path(host));
        hosts_shell(host,
                    "printf '%%s\\n' 'link set lo up' 'link set eth0 up'"
                    " 'addr add %s/24 dev eth0' 'addr add fd77::%d/64 dev eth0 nodad' | ip -b -",
                    hosts_address(host), host + 1);
    }
    /* The kernel takes up to a second to act on a link's carrier. */
    for (int host = 0; host < count; host++)
        hosts_shell(host,
                    "for i in $(seq 500); do ip -o link show eth0 | grep -q 'state UP' &&"
                    " nsenter --net=%s bridge link show dev port%d | grep -q forwarding && exit;"
                    " sleep 0.01; done; exit 1",
                    hosts_path(HOSTS_SWITCH), host);
}

void hosts_partition(unsigned mask)
{
    char moves[HOSTS_LIMIT * 40] = "";
    for (int host = 0; host < host_count; host++)
        snprintf(moves + strlen(moves), sizeof moves - strlen(moves),
                 "link set port%d master br%u\n", host, mask >> host & 1);
    hosts_shell(HOSTS_SWITCH, "printf '%s' | ip -b -", moves);
}

void hosts_limit(int host, int megabits)
{
    const char *shaper = "root tbf burst 128kb latency 20ms rate";
    hosts_shell(host, "tc qdisc replace dev eth0 %s %dmbit", shaper, megabits);
    hosts_shell(HOSTS_SWITCH, "tc qdisc replace dev port%d %s %dmbit", host, shaper, megabits);
}

void hosts_replace_file(const char *path, const char *text)
{
    char name[] = "/tmp/tutti-hosts-XXXXXX";
    int file = mkstemp(name);
    CHECK(file >= 0);
    close(file);
    write_file(name, text);
    CHECK(mount(name, path, NULL, MS_BIND, NULL) == 0);
    CHECK(unlink(name) == 0);
}
