/* CPU quotas as made-up cgroup trees give them. */
#include "base/cores.h"

#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "support/check.h"

static char root[] = "/tmp/tutti-cores-XXXXXX";

static void write_file(const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static tt_cpu_quota quota_in(const char *cgroups)
{
    write_file("/proc/self/cgroup", cgroups);
    return tt_cpu_quota_read(root);
}

static void test_version_2(void)
{
    write_file("/sys/fs/cgroup/free/cpu.max", "max 100000\n");
    CHECK(quota_in("0::/free\n").cgroup == 0);

    write_file("/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    write_file("/sys/fs/cgroup/pod/a/cpu.max", "max 100000\n");
    write_file("/sys/fs/cgroup/pod/b:1/cpu.max", "400000 100000\n");
    write_file("/sys/fs/cgroup/pod/c/cpu.max", "5000 10000\n");
    tt_cpu_quota a = quota_in("0::/pod/a\n");
    tt_cpu_quota b = quota_in("0::/pod/b:1\n");
    tt_cpu_quota c = quota_in("0::/pod/c\n");
    CHECK(a.millicores == 2500 && b.millicores == 2500 && c.millicores == 500);
    CHECK(a.cgroup != 0 && a.cgroup == b.cgroup && a.cgroup != c.cgroup);

    write_file("/sys/fs/cgroup/cpu.max", "300000 100000\n");
    CHECK(quota_in("0::/\n").millicores == 3000);
}

static void test_version_1(void)
{
    write_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    write_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write_file("/sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "150000\n");
    write_file("/sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
    CHECK(quota_in("5:cpuset:/job\n4:cpu,cpuacct:/\n0::/\n").cgroup == 0);
    CHECK(quota_in("5:cpuset:/\n4:cpuacct,cpu:/job\n0::/\n").millicores == 1500);

    /* A container without a cgroup namespace has its own folder mounted as the root. */
    write_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
    CHECK(quota_in("4:cpu:/docker/0123\n").millicores == 2000);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

int main(void)
{
    CHECK(mkdtemp(root));
    CHECK(tt_cpu_quota_read(root).cgroup == 0);
    CHECK(quota_in("\n::\nno list\n7:cpu\n").cgroup == 0);
    test_version_1();
    test_version_2();
    CHECK(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    return 0;
}
