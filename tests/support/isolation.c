#include "support/isolation.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "support/ranks.h"

bool write_file(const char *path, const char *text)
{
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    bool written = file >= 0 && write(file, text, strlen(text)) == (ssize_t)strlen(text);
    return file >= 0 && close(file) == 0 && written;
}

static bool become_root_of_own_namespace(void)
{
    char user[32];
    char group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/uid_map", user) &&
           write_file("/proc/self/setgroups", "deny") && write_file("/proc/self/gid_map", group);
}

bool raise_loopback(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int handle = socket(AF_INET, SOCK_DGRAM, 0);
    bool raised = handle >= 0 && ioctl(handle, SIOCSIFFLAGS, &request) == 0;
    return handle >= 0 && close(handle) == 0 && raised;
}

bool isolate(void)
{
    int spaces = CLONE_NEWNS | CLONE_NEWNET;
    return (unshare(spaces) == 0 || (become_root_of_own_namespace() && unshare(spaces) == 0)) &&
           mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("none", "/dev/shm", "tmpfs", 0, "size=4k") == 0 &&
           (!ranks_use_network() || raise_loopback());
}
