#include "environment.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "errors.h"

#define SPACES " \t\r\n"
#define SEPARATORS "," SPACES
#define INTERFACE_LIST_BYTES 1024

typedef struct {
    const char *name;
    const char *tutti_log; /* NULL keeps Tutti's default */
} debug_level;

static const debug_level levels[] = {
    {"VERSION", NULL}, {"WARN", "warn"}, {"INFO", "info"}, {"ABORT", "info"}, {"TRACE", "debug"}};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char bad_variable[256]; /* empty if all are good */

/* NULL if it is unset or blank. */
static const char *variable(const char *name)
{
    const char *text = getenv(name);
    while (text && isspace((unsigned char)*text))
        text++;
    return text && *text ? text : NULL;
}

/* With 1, which torchrun sets, PyTorch's watchdog aborts after a fault and then ends the process.
 * The abort releases the stream, so the program meanwhile goes on with a result that was never
 * computed. With 3 it only ends the process. PyTorch reads this before its first call to us. */
__attribute__((constructor)) static void keep_streams_held(void)
{
    const char *name = "TORCH_NCCL_ASYNC_ERROR_HANDLING";
    const char *mode = variable(name);
    if (mode && strcmp(mode, "1") == 0)
        setenv(name, "3", 1);
}

static const debug_level *read_level(void)
{
    const char *text = variable("NCCL_DEBUG");
    for (size_t i = 0; text && i < COUNT_OF(levels); i++)
        if (strncasecmp(text, levels[i].name, strlen(levels[i].name)) == 0)
            return &levels[i];
    return NULL;
}

bool environment_logs_errors(void)
{
    const debug_level *level = read_level();
    return level && level->tutti_log;
}

/* Any program with MASTER_ADDR may use PyTorch's store, whichever launcher started it. */
bool environment_exposes_ids(void)
{
    if (variable("MASTER_ADDR"))
        return true;
    const char *launcher = tutti_launcher(NULL, NULL);
    return launcher && strcmp(launcher, "srun") == 0;
}

static bool is_listed(const char *name, const char *list, bool exact)
{
    for (size_t length; *(list += strspn(list, SEPARATORS)); list += length) {
        length = strcspn(list, SEPARATORS);
        if (strncmp(name, list, length) == 0 && (!exact || name[length] == '\0'))
            return true;
    }
    return false;
}

/* NCCL's filter lists the names' beginnings. After = they are whole names, and ^ inverts it. */
static bool passes(const char *name, const char *filter)
{
    bool inverted = *filter == '^';
    bool exact = filter[inverted] == '=';
    return is_listed(name, filter + inverted + exact, exact) != inverted;
}

static void select_interfaces(const char *filter)
{
    char list[INTERFACE_LIST_BYTES] = "";
    size_t length = 0;
    struct ifaddrs *all = NULL;
    getifaddrs(&all);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
        if ((family == AF_INET || family == AF_INET6) && passes(one->ifa_name, filter) &&
            !is_listed(one->ifa_name, list, true) &&
            length + strlen(one->ifa_name) + 1 < sizeof list)
            length += (size_t)sprintf(list + length, "%s%s", length ? "," : "", one->ifa_name);
    }
    freeifaddrs(all);
    if (length > 0)
        setenv("TUTTI_IFACE", list, 1);
    else
        snprintf(bad_variable, sizeof bad_variable,
                 "NCCL_SOCKET_IFNAME selects no interface that has an address");
}

/* -1 unless the text is a whole number from 0 up. */
static long number_in(const char *text)
{
    char *end;
    long value = strtol(text, &end, 10);
    return value < 0 || end[strspn(end, SPACES)] ? -1 : value;
}

/* Tutti's name for the level, or NULL. */
static const char *level_of(const char *text)
{
    static const char *const numbered[] = {"off", "pix", "pxb", "phb", "sys"};
    /* NCCL also takes the names of paths that it does not document, or that lead to no GPU. */
    static const char *const named[][2] = {
        {"LOC", "off"}, {"NVL", "nvl"}, {"NVB", "nvl"}, {"C2C", "nvl"}, {"PIX", "pix"},
        {"PXB", "pxb"}, {"P2C", "pxb"}, {"PXN", "pxb"}, {"PHB", "phb"}, {"SYS", "sys"}};
    long number = number_in(text);
    if (number >= 0)
        return (size_t)number < COUNT_OF(numbered) ? numbered[number] : "sys";
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        size_t length = strlen(named[i][0]);
        if (strncasecmp(text, named[i][0], length) == 0 &&
            !text[length + strspn(text + length, SPACES)])
            return named[i][1];
    }
    return NULL;
}

static void forward_level(const char *name, const char *setting)
{
    const char *text = variable(name);
    if (!text || variable(setting))
        return;
    const char *level = level_of(text);
    if (level)
        setenv(setting, level, 1);
    else
        snprintf(bad_variable, sizeof bad_variable,
                 "%s is \"%.40s\", but must be LOC, NVL, PIX, PXB, PHB, SYS or a number from 0 up",
                 name, text);
}

static void forward_switch(const char *name, const char *setting, const char *value_if_on)
{
    const char *text = variable(name);
    if (!text || variable(setting))
        return;
    long number = number_in(text);
    if (number == 1)
        setenv(setting, value_if_on, 1);
    else if (number != 0)
        snprintf(bad_variable, sizeof bad_variable, "%s is \"%.40s\", but must be 0 or 1", name,
                 text);
}

static void forward_nics(void)
{
    const char *devices = variable("NCCL_IB_HCA");
    const char *filter = variable("NCCL_SOCKET_IFNAME");
    if (filter && !variable("TUTTI_IFACE")) {
        select_interfaces(filter);
        /* It is only about sockets, whereas TUTTI_IFACE alone would narrow RDMA too. */
        devices = devices ? devices : "*";
    }
    if (devices && !variable("TUTTI_HCA"))
        setenv("TUTTI_HCA", devices, 1);
}

/* Runs at first use, not at load time, since scripts set these variables after their imports. */
static void forward_variables(void)
{
    const debug_level *level = read_level();
    if (level)
        fprintf(stderr, "tutti: version %d.%d.%d stands in for NCCL %d.%d.%d\n",
                tutti_version() / 10000, tutti_version() / 100 % 100, tutti_version() % 100,
                NCCL_VERSION_CODE / 10000, NCCL_VERSION_CODE / 100 % 100, NCCL_VERSION_CODE % 100);
    if (level && level->tutti_log && !variable("TUTTI_LOG"))
        setenv("TUTTI_LOG", level->tutti_log, 1);
    forward_nics();
    forward_switch("NCCL_IB_DISABLE", "TUTTI_NETWORK", "tcp");
    forward_level("NCCL_NET_GDR_LEVEL", "TUTTI_GDR_LEVEL");
    /* The switch comes first, and so outranks the level. */
    forward_switch("NCCL_P2P_DISABLE", "TUTTI_P2P_LEVEL", "off");
    forward_level("NCCL_P2P_LEVEL", "TUTTI_P2P_LEVEL");
}

ncclResult_t environment_apply(const char *function)
{
    pthread_once(&once, forward_variables);
    return bad_variable[0] ? REFUSE(ncclInvalidUsage, function, "%s", bad_variable) : ncclSuccess;
}

ncclResult_t environment_max_blocks(const char *function, int *max_blocks)
{
    const char *text = variable("NCCL_MAX_CTAS");
    if (!text)
        return ncclSuccess;
    long value = number_in(text);
    if (value < 1 || value > INT_MAX)
        return REFUSE(ncclInvalidArgument, function,
                      "NCCL_MAX_CTAS is \"%.40s\", but must be a whole number from 1 up", text);
    *max_blocks = (int)value;
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version)
{
    REQUIRE(version);
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

void ncclResetDebugInit(void)
{
}

void ncclResetDebugInitInternal(void)
{
}
