#undef _FORTIFY_SOURCE /* which makes `open` an inline function */
#include "support/pretend.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int cores;
static const char *cgroup;

void pretend_cores(int count)
{
    cores = count;
}

void pretend_cgroup(const char *folder)
{
    cgroup = folder;
}

__attribute__((visibility("default"))) int sched_getaffinity(pid_t pid, size_t cpusetsize,
                                                             cpu_set_t *cpuset)
{
    memset(cpuset, 0, cpusetsize);
    for (int core = 0; core < cores; core++)
        CPU_SET_S(core, cpusetsize, cpuset);
    return cores || syscall(SYS_sched_getaffinity, pid, cpusetsize, cpuset) > 0 ? 0 : -1;
}

static int open_cgroup_list(void)
{
    int file = memfd_create("cgroup", MFD_CLOEXEC);
    if (cgroup)
        dprintf(file, "0::/../../..%s\n", cgroup);
    lseek(file, 0, SEEK_SET);
    return file;
}

__attribute__((visibility("default"))) int open(const char *file, int oflag, ...)
{
    if (cores && strcmp(file, "/proc/self/cgroup") == 0)
        return open_cgroup_list();
    va_list arguments;
    va_start(arguments, oflag);
    bool creates = oflag & O_CREAT || (oflag & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return openat(AT_FDCWD, file, oflag, mode);
}
