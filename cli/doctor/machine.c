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

static void survey_processors(machine *self)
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
    int cores = 0;
    for (int i = 0; i < cpus.count; i++)
        cores += i == 0 || cpus.at[i].core != cpus.at[i - 1].core;

    int version = tutti_version();
    sheet_begin("system", "host tutti kernel architecture memory_mib");
    sheet_text("%s", self->host);
    sheet_text("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    sheet_text("%s", system.release);
    sheet_text("%s", system.machine);
    sheet_number((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / MEBIBYTE, 0);
    sheet_end();
    sheet_begin("processors", "online allowed allowed_cores instruction_sets");
    sheet_number(self->processors, 0);
    sheet_number(cpus.count, 0);
    sheet_number(cores, 0);
    sheet_text("%s", sets);
    sheet_end();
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
    sheet_text("%s", name);
    sheet_text("%s", address);
    sheet_number(read_number(folder, "speed", 0) / 1000, 1);
    sheet_number(mtu, 0);
}

static void add_provider(void *context, const char *provider, const char *domain)
{
    (void)context;
    sheet_text("%s", provider);
    sheet_text("%s", domain);
}

static void survey_networks(machine *self)
{
    self->mtu = -1;
    sheet_begin("interfaces", "name address gbit_s mtu");
    if (tutti_inventory(TUTTI_RESOURCE_INTERFACES, add_interface, self) != TUTTI_OK)
        findings_add(FINDING_PROBLEM, "%s", tutti_last_error());
    sheet_end();
    sheet_begin("fabrics", "provider domain");
    if (tutti_inventory(TUTTI_RESOURCE_FABRICS, add_provider, NULL) != TUTTI_OK)
        findings_add(FINDING_NOTE, "no fabric: %s", tutti_last_error());
    sheet_end();
}

static double add_limit(const char *name, double value, const char *source)
{
    sheet_text("%s", name);
    sheet_number(value, value == (double)(long)value ? 0 : 1);
    sheet_text("%s", source);
    return value;
}

static double limit_of(int resource, double unit)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return -1;
    return (double)limit.rlim_cur / unit;
}

static void survey_limits(void)
{
    const char *group = "/sys/fs/cgroup";
    double quota = read_number(group, "cpu.max", 0);
    sheet_begin("limits", "name limit source");
    add_limit("open_files", limit_of(RLIMIT_NOFILE, 1), "ulimit -n");
    add_limit("processes", limit_of(RLIMIT_NPROC, 1), "ulimit -u");
    double locked = add_limit("locked_mib", limit_of(RLIMIT_MEMLOCK, MEBIBYTE), "ulimit -l");
    add_limit("address_space_mib", limit_of(RLIMIT_AS, MEBIBYTE), "ulimit -v");
    add_limit("file_size_mib", limit_of(RLIMIT_FSIZE, MEBIBYTE), "ulimit -f");
    add_limit("memory_mib", read_number(group, "memory.max", 0) / MEBIBYTE, "container");
    add_limit("processors", quota < 0 ? -1 : quota / read_number(group, "cpu.max", 1), "container");
    sheet_end();
    if (locked >= 0 && access("/dev/infiniband", F_OK) == 0)
        findings_add(FINDING_WARNING,
                     "RDMA cards need locked memory, which is limited to %.0f MiB (ulimit -l)",
                     locked);
}

static void survey_settings(void)
{
    sheet_begin("settings", "name value");
    const tutti_setting *setting;
    for (int i = 0; (setting = tutti_setting_info(i)); i++) {
        const char *value = getenv(setting->name);
        if (value && *value) {
            sheet_text("%s", setting->name);
            sheet_text("%s", setting->secret ? "(set, not shown)" : value);
        }
    }
    sheet_end();
}

static void add_secret(void *context, const char *source, const char *file)
{
    (void)context;
    sheet_text("%s", source);
    sheet_text("%s", *file ? file : "(none)");
    sheet_text("%s", !*file || access(file, F_OK) == 0 ? "ready" : "made on first need");
    sheet_text("%s", *file ? "jobs on several machines, under torchrun, plain srun or PyTorch"
                           : "every job");
}

static void survey_secret(void)
{
    sheet_begin("secret", "source file state binds");
    if (tutti_inventory(TUTTI_RESOURCE_SECRET, add_secret, NULL) != TUTTI_OK)
        findings_add(FINDING_WARNING, "a job that needs the key will fail: %s", tutti_last_error());
    sheet_end();
}

void machine_survey(machine *self)
{
    survey_processors(self);
    machine_survey_gpus(self);
    survey_networks(self);
    survey_limits();
    survey_settings();
    survey_secret();
}
