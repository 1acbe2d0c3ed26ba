#include "net/hca.h"

#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "net/ip.h"

#define VERBS "/sys/class/infiniband/" /* RoCE and EFA too */
#define SLINGSHOT "/sys/class/cxi/"
#define PATH_BYTES (TT_HCA_NAME_BYTES + 64)
#define TEXT_BYTES 64

/* A grade's fields, the weightiest first. None depends on the rank, since all ranks must arrive at
 * the same kind of network and of address. */
#define ON_CHOSEN_INTERFACE (INT64_C(1) << 41)
#define NOT_ROCE (INT64_C(1) << 40)
#define PER_MEGABIT 4
#define BY_IPV4 2
#define BY_IPV6 1

tutti_status tt_hca_select(bool loopback_only, tt_hca_selection *selection)
{
    TT_TRY(tt_hca_filter_read(&selection->filter));
    TT_TRY(tt_interfaces_select(loopback_only, NULL, &selection->interfaces));
    if (!selection->filter.is_set || selection->interfaces.loopback_only)
        return TUTTI_OK;
    return tt_interfaces_unfiltered(&selection->interfaces);
}

/* Empty if there is no such file, as with Slingshot. */
static const char *read_port(const char *name, int port, const char *file, char text[TEXT_BYTES])
{
    return tt_file_read(text, TEXT_BYTES, VERBS "%s/ports/%d/%s", name, port, file) ? text : "";
}

static bool is_active(const char *name, int port)
{
    char text[TEXT_BYTES];
    const char *state = read_port(name, port, "state", text);
    return !*state || strstr(state, "ACTIVE");
}

static void describe(const char *name, int port, tt_nic *nic)
{
    char text[TEXT_BYTES];
    long gigabits = strtol(read_port(name, port, "rate", text), NULL, 10);
    *nic = (tt_nic){.port = port, .megabits = TT_MAX(1000 * gigabits, 1)};
    static const char *const classes[] = {VERBS, SLINGSHOT};
    for (size_t i = 0; i < TT_COUNT_OF(classes); i++) {
        char path[PATH_BYTES];
        snprintf(path, sizeof path, "%s%s/device", classes[i], name);
        if (tt_nic_locate(nic, path))
            return;
    }
    /* One in software has no place, but must still differ from the others. */
    snprintf(nic->device, sizeof nic->device, VERBS "%s", name);
}

int64_t tt_hca_grade(const tt_hca_selection *selection, const char *name, int port,
                     const tt_interface *via, tt_nic *nic)
{
    describe(name, port, nic);
    if (!tt_hca_filter_matches(&selection->filter, name, port) || !is_active(name, port) ||
        (!via && selection->interfaces.loopback_only))
        return TT_HCA_UNUSABLE;
    char text[TEXT_BYTES];
    int64_t grade = PER_MEGABIT * nic->megabits;
    if (!strstr(read_port(name, port, "link_layer", text), "Ethernet"))
        grade += NOT_ROCE;
    if (via)
        grade += (selection->interfaces.everything ? 0 : ON_CHOSEN_INTERFACE) +
                 (tt_ip_is_v4(&via->address) ? BY_IPV4 : BY_IPV6);
    return grade;
}

int tt_hca_port_of(const char *name, const tt_interface *interface)
{
    tt_nic nic;
    if (!tt_nic_of_interface(interface->name, &nic))
        return 1;
    /* Some drivers number interfaces across a card, though each has a device of its own. */
    char path[PATH_BYTES];
    snprintf(path, sizeof path, VERBS "%s/ports/%d", name, nic.port);
    return access(path, F_OK) == 0 ? nic.port : 1;
}

typedef struct {
    const tt_hca_selection *selection;
    tt_nic below[TT_MAX_INTERFACES]; /* by interface; zeros without a NIC or a usable address */
    tt_nic_set best;
    tt_text left_out; /* by TUTTI_HCA */
} inventory;

static void add_port(inventory *self, const char *name, int port)
{
    const tt_hca_selection *selection = self->selection;
    if (is_active(name, port) && !tt_hca_filter_matches(&selection->filter, name, port))
        tt_text_add(&self->left_out, " %s:%d", name, port);
    tt_nic nic;
    int64_t grade = tt_hca_grade(selection, name, port, NULL, &nic);
    if (grade == TT_HCA_UNUSABLE)
        return;
    tt_nic_set_offer(&self->best, &nic, grade);
    for (int i = 0; i < selection->interfaces.count; i++) {
        const tt_interface *via = &selection->interfaces.items[i];
        if (strcmp(self->below[i].device, nic.device) != 0 || tt_hca_port_of(name, via) != port)
            continue;
        grade = tt_hca_grade(selection, name, port, via, &nic);
        tt_nic_set_offer(&self->best, &nic, grade);
    }
}

/* What matches begins with a class's folder and a device's name, and may end in a port's number. */
static void add_ports(inventory *self, const char *pattern)
{
    glob_t paths = {0};
    glob(pattern, 0, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char *name = paths.gl_pathv[i] + strcspn(pattern, "*");
        const char *last = strrchr(name, '/');
        int port = last ? (int)strtol(last + 1, NULL, 10) : 1;
        name[strcspn(name, "/")] = '\0';
        add_port(self, name, port);
    }
    globfree(&paths);
}

tt_hca_summary tt_hca_summarize(const tt_hca_selection *selection)
{
    char left_out[512];
    inventory self = {selection, .left_out = tt_text_start(left_out, sizeof left_out)};
    for (int i = 0; i < selection->interfaces.count; i++)
        if (!tt_ip_is_link_local(&selection->interfaces.items[i].address))
            tt_nic_of_interface(selection->interfaces.items[i].name, &self.below[i]);
    add_ports(&self, VERBS "*/ports/*");
    add_ports(&self, SLINGSHOT "*");

    static atomic_flag warned = ATOMIC_FLAG_INIT;
    bool are_named = tt_hca_filter_names_devices(&selection->filter);
    /* Relaxed: the flag guards no data. */
    if (are_named && self.best.count == 0 && self.left_out.length > 0 &&
        !selection->interfaces.loopback_only &&
        !atomic_flag_test_and_set_explicit(&warned, memory_order_relaxed))
        tt_log(TT_LOG_WARN, -1,
               "TUTTI_HCA (or NCCL_IB_HCA) selects no active port, so RDMA is not used; this host "
               "has%s",
               left_out);
    /* Many Ethernet NICs offer RoCE on switches that were never set up for it. */
    return (tt_hca_summary){self.best.count,
                            self.best.count > 0 && (are_named || (self.best.grade & NOT_ROCE))};
}
