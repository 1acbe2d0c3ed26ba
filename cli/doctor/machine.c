#include "doctor/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/binding.h"
#include "common/fail.h"
#include "doctor/table.h"
#include "help/help.h"

#define MEBIBYTE (1 << 20)
#define LIST_BYTES 128

/* The index-th number on a file's first line, or -1 if it has none there, such as "max". */
static double read_number(const char *folder, const char *name, int index)
{
    char line[256];
    snprintf(line, sizeof line, "%s/%s", folder, name);
    FILE *file = fopen(line, "re");
    if (!file)
        return -1;
    char *at = fgets(line, sizeof line, file);
    fclose(file);
    double number = -1;
    for (char *end; at && index-- >= 0; at = end) {
        number = strtod(at, &end);
        if (end == at)
            return -1;
    }
    return number;
}

static void add_instruction_set(void *list, const char *name, const char *detail)
{
    (void)detail;
    size_t used = strlen(list);
    snprintf((char *)list + used, LIST_BYTES - used, "%s%s", used ? "," : "", name);
}

static void inspect_processors(machine *self)
{
    struct utsname system = {0};
    uname(&system);
    snprintf(self->host, sizeof self->host, "%s", system.nodename);
    char sets[LIST_BYTES] = "";
    require_ok(tutti_inventory(TUTTI_RESOURCE_INSTRUCTIONS, add_instruction_set, sets));
    snprintf(self->instructions, sizeof self->instructions, "%.*s", (int)strcspn(sets, ","), sets);
    self->processors = (int)sysconf(_SC_NPROCESSORS_ONLN);

    static cpu_list cpus;
    binding_read_cpus(&cpus);

    table_begin("system", "host tutti kernel architecture memory_mib");
    table_text("%s", self->host);
    table_text("%s", help_version());
    table_text("%s", system.release);
    table_text("%s", system.machine);
    table_number((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / MEBIBYTE, 0);
    table_end();
    table_begin("processors", "online allowed allowed_cores instruction_sets");
    table_number(self->processors, 0);
    table_number(cpus.count, 0);
    table_number(binding_count_cores(&cpus), 0);
    table_text("%s", sets);
    table_end();
}

static void add_interface(void *context, const char *name, const char *address)
{
    machine *self = context;
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/class/net/%.*s", (int)strcspn(name, ":"), name);
    double mtu = read_number(folder, "mtu", 0);
    if (!self->interface[0]) {
        snprintf(self->interface, sizeof self->interface, "%s", name);
        snprintf(self->address, sizeof self->address, "%s", address);
        self->mtu = (int)mtu;
    }
    table_text("%s", name);
    table_text("%s", address);
    table_number(read_number(folder, "speed", 0) / 1000, 1);
    table_number(mtu, 0);
}

static void add_provider(void *context, const char *provider, const char *domain)
{
    (void)context;
    table_text("%s", provider);
    table_text("%s", domain);
}

static void inspect_networks(machine *self)
{
    self->mtu = -1;
    table_begin("interfaces", "name address gbit_s mtu");
    if (tutti_inventory(TUTTI_RESOURCE_INTERFACES, add_interface, self) != TUTTI_OK)
        diagnostics_add(DIAGNOSTIC_PROBLEM, "%s", tutti_last_error());
    table_end();
    table_begin("fabrics", "provider domain");
    if (tutti_inventory(TUTTI_RESOURCE_FABRICS, add_provider, NULL) != TUTTI_OK)
        diagnostics_add(DIAGNOSTIC_NOTE, "no fabric: %s", tutti_last_error());
    table_end();
}

static double add_limit(const char *name, double value, const char *source)
{
    table_text("%s", name);
    table_number(value, value == (double)(long)value ? 0 : 1);
    table_text("%s", source);
    return value;
}

static double limit_of(int resource, double unit)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return -1;
    return (double)limit.rlim_cur / unit;
}

static void inspect_limits(void)
{
    const char *group = "/sys/fs/cgroup";
    double quota = read_number(group, "cpu.max", 0);
    table_begin("limits", "name limit source");
    add_limit("open_files", limit_of(RLIMIT_NOFILE, 1), "ulimit -n");
    add_limit("processes", limit_of(RLIMIT_NPROC, 1), "ulimit -u");
    double locked = add_limit("locked_mib", limit_of(RLIMIT_MEMLOCK, MEBIBYTE), "ulimit -l");
    add_limit("address_space_mib", limit_of(RLIMIT_AS, MEBIBYTE), "ulimit -v");
    add_limit("file_size_mib", limit_of(RLIMIT_FSIZE, MEBIBYTE), "ulimit -f");
    add_limit("memory_mib", read_number(group, "memory.max", 0) / MEBIBYTE, "container");
    add_limit("processors", quota < 0 ? -1 : quota / read_number(group, "cpu.max", 1), "container");
    table_end();
    if (locked >= 0 && access("/dev/infiniband", F_OK) == 0)
        diagnostics_add(DIAGNOSTIC_WARNING,
                        "RDMA NICs need locked memory, which is limited to %.0f MiB (ulimit -l)",
                        locked);
}

static void inspect_settings(void)
{
    table_begin("settings", "name value");
    const tutti_setting *setting;
    for (int i = 0; (setting = tutti_setting_info(i)); i++) {
        const char *value = getenv(setting->name);
        if (value && *value) {
            table_text("%s", setting->name);
            table_text("%s", setting->secret ? "(set, not shown)" : value);
        }
    }
    table_end();
}

static void add_secret(void *context, const char *source, const char *file)
{
    (void)context;
    table_text("%s", source);
    table_text("%s", *file ? file : "(none)");
    table_text("%s", !*file || access(file, F_OK) == 0 ? "ready" : "made on first need");
    table_text("%s", *file ? "jobs on several machines, under torchrun, plain srun or PyTorch"
                           : "every job");
}

static void inspect_secret(void)
{
    table_begin("secret", "source file state binds");
    if (tutti_inventory(TUTTI_RESOURCE_SECRET, add_secret, NULL) != TUTTI_OK)
        diagnostics_add(DIAGNOSTIC_WARNING, "a job that needs the key will fail: %s",
                        tutti_last_error());
    table_end();
}

void machine_inspect(machine *self)
{
    inspect_processors(self);
    machine_inspect_gpus(self);
    inspect_networks(self);
    inspect_limits();
    inspect_settings();
    inspect_secret();
}
