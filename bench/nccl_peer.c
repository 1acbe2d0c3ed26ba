#include "nccl_peer.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cuda.h"
#include "common/fail.h"
#include "library_copies.h"
#include "private_variables.h"

enum { NCCL_SUM = 0, NCCL_F32 = 7, NCCL_BF16 = 9 };

typedef struct {
    char bytes[128];
} nccl_id;

#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetVersion, int *)                                                                       \
    X(ncclGetUniqueId, nccl_id *)                                                                  \
    X(ncclCommInitRank, void **, int, nccl_id, int)                                                \
    X(ncclGroupStart, void)                                                                        \
    X(ncclGroupEnd, void)                                                                          \
    X(ncclSend, const void *, size_t, int, int, void *, void *)                                    \
    X(ncclRecv, void *, size_t, int, int, void *, void *)                                          \
    X(ncclAllReduce, const void *, void *, size_t, int, int, void *, void *)                       \
    X(ncclReduceScatter, const void *, void *, size_t, int, int, void *, void *)                   \
    X(ncclBroadcast, const void *, void *, size_t, int, int, void *, void *)                       \
    X(ncclAllGather, const void *, void *, size_t, int, void *, void *)                            \
    X(ncclAlltoAll, const void *, void *, size_t, int, void *, void *)

#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
typedef struct {
    NCCL_FUNCTIONS(DECLARE)
    const void *address; /* any within the copy */
} nccl_copy;

static nccl_copy *copies;
static int configuration_count, machine_count;
static bool is_drop_in; /* Tutti's, as a stand-in where there is no GPU */

static _Thread_local int own_machine;
static _Thread_local void *own_comms[NCCL_PEER_MAX_CONFIGURATIONS];
/* Of the selected configuration. */
static _Thread_local const nccl_copy *nccl;
static _Thread_local void *own_comm;

static tutti_status checked(int result)
{
    if (result != 0)
        FAIL_RUN("NCCL failed with error %d; NCCL_DEBUG=WARN shows why", result);
    return TUTTI_OK;
}

static void *find(void *handle, const char *name)
{
    void *function = dlsym(handle, name);
    if (!function)
        FAIL_RUN("cannot load NCCL: %s", dlerror());
    return function;
}

static void bind_copy(nccl_copy *copy, void *handle)
{
#define FIND(name, ...) *(void **)&copy->name = find(handle, #name);
    NCCL_FUNCTIONS(FIND)
    copy->address = find(handle, "ncclGetVersion");
}

static void configure(const nccl_copy *copy, const char *configuration)
{
    if (strcmp(configuration, NCCL_PEER_DEFAULT) == 0)
        return;
    char *list = strcpy(allocate(1, strlen(configuration) + 1), configuration);
    for (char *rest = list, *setting; (setting = strsep(&rest, ","));) {
        if (*setting == '=' || !strchr(setting, '='))
            FAIL_USAGE("--nccl-with has \"%s\", which is not NAME=VALUE", setting);
        private_variable_for_library(copy->address, setting);
    }
    free(list);
}

static void place(const nccl_copy *copy, int machine)
{
    char host[32];
    snprintf(host, sizeof host, "NCCL_HOSTID=machine%d", machine);
    private_variable_for_library(copy->address, host);
}

const char *nccl_peer_load(const char *library, const char *const *configurations, int count,
                           int machines)
{
    configuration_count = count;
    machine_count = machines;
    /* Connecting in a first call could deadlock with faster ranks' kernels, and gains no speed. */
    if (machines > 1)
        setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    void **handles = allocate((size_t)count * machines, sizeof *handles);
    copies = allocate((size_t)count * machines, sizeof *copies);
    library_load_copies(library, handles, count * machines);
    is_drop_in = dlsym(handles[0], "tutti_version") != NULL;
    if (machines > 1 && is_drop_in)
        report("%s is Tutti's drop-in, whose ranks stay on one machine", library);
    for (int i = 0; i < count * machines; i++) {
        bind_copy(&copies[i], handles[i]);
        configure(&copies[i], configurations[i / machines]);
        if (machines > 1 && !is_drop_in)
            place(&copies[i], i % machines);
    }
    free(handles);

    static char name[32];
    int version;
    checked(copies->ncclGetVersion(&version));
    snprintf(name, sizeof name, "NCCL %d.%d.%d", version / 10000, version / 100 % 100,
             version % 100);
    return name;
}

void nccl_peer_select(int configuration)
{
    nccl = &copies[configuration * machine_count + own_machine];
    own_comm = own_comms[configuration];
}

void nccl_peer_init(tutti_comm *control)
{
    int rank = tutti_rank(control);
    int ranks = tutti_size(control);
    own_machine = rank / (ranks / machine_count);
    for (int configuration = 0; configuration < configuration_count; configuration++) {
        nccl_peer_select(configuration);
        nccl_id id = {{0}};
        if (rank == 0)
            checked(nccl->ncclGetUniqueId(&id));
        require_ok(tutti_broadcast(control, &id, &id, sizeof id, TUTTI_U8, 0, TUTTI_HOST));
        checked(nccl->ncclCommInitRank(&own_comms[configuration], ranks, id, rank));
        if (machine_count > 1 && !is_drop_in &&
            !private_variable_was_read(nccl->address, "NCCL_HOSTID"))
            FAIL_RUN("NCCL did not read NCCL_HOSTID, so its ranks are on one machine");
        require_ok(tutti_barrier(control, TUTTI_HOST));
    }
}

void nccl_peer_report_unread(void)
{
    for (int i = 0; i < configuration_count; i++) {
        const char *unread = private_variable_unread(copies[i * machine_count].address);
        if (unread)
            report("NCCL never read %s", unread);
    }
}

static int type_of(const call *c)
{
    if ((c->type != TUTTI_F32 && c->type != TUTTI_BF16) || c->op != TUTTI_SUM)
        FAIL_USAGE("only sums of f32 and bf16 are raced against NCCL");
    return c->type == TUTTI_F32 ? NCCL_F32 : NCCL_BF16;
}

static tutti_status allreduce(const call *c)
{
    return checked(
        nccl->ncclAllReduce(c->in, c->out, c->count, type_of(c), NCCL_SUM, own_comm, c->stream));
}

static tutti_status reduce_scatter(const call *c)
{
    return checked(nccl->ncclReduceScatter(c->in, c->out, c->count, type_of(c), NCCL_SUM, own_comm,
                                           c->stream));
}

static tutti_status broadcast(const call *c)
{
    return checked(
        nccl->ncclBroadcast(c->in, c->out, c->count, type_of(c), 0, own_comm, c->stream));
}

static tutti_status allgather(const call *c)
{
    return checked(nccl->ncclAllGather(c->in, c->out, c->count, type_of(c), own_comm, c->stream));
}

static tutti_status alltoall(const call *c)
{
    return checked(nccl->ncclAlltoAll(c->in, c->out, c->count, type_of(c), own_comm, c->stream));
}

static tutti_status sends(const call *c)
{
    size_t part = c->count * tutti_dtype_size(c->type);
    checked(nccl->ncclGroupStart());
    for (int peer = 0; peer < c->ranks; peer++) {
        size_t at = (size_t)peer * part;
        checked(
            nccl->ncclSend((char *)c->in + at, c->count, type_of(c), peer, own_comm, c->stream));
        checked(
            nccl->ncclRecv((char *)c->out + at, c->count, type_of(c), peer, own_comm, c->stream));
    }
    return checked(nccl->ncclGroupEnd());
}

static tutti_status next(const call *c)
{
    int to = (c->rank + c->distance) % c->ranks;
    int from = (c->rank + c->ranks - c->distance) % c->ranks;
    checked(nccl->ncclGroupStart());
    checked(nccl->ncclSend(c->in, c->count, type_of(c), to, own_comm, c->stream));
    checked(nccl->ncclRecv(c->out, c->count, type_of(c), from, own_comm, c->stream));
    return checked(nccl->ncclGroupEnd());
}

/* NCCL connects two ranks at their first send, whatever NCCL_RUNTIME_CONNECT says. That allocates,
 * which may wait for the kernels of ranks that were faster, so one pair connects at a time. */
static void connect_at_distance(tutti_comm *control, const call *c, int distance)
{
    for (int from = 0; from < c->ranks; from++) {
        int to = (from + distance) % c->ranks;
        require_ok(tutti_barrier(control, TUTTI_HOST));
        if (c->rank == from)
            checked(nccl->ncclSend(c->in, 1, type_of(c), to, own_comm, c->stream));
        else if (c->rank == to)
            checked(nccl->ncclRecv(c->out, 1, type_of(c), from, own_comm, c->stream));
        cuda_stream_wait(c->stream);
    }
}

void nccl_peer_connect(tutti_comm *control, const char *name, const call *first)
{
    bool to_all = strcmp(name, "sends") == 0 || strcmp(name, "alltoall") == 0;
    for (int distance = 1; machine_count > 1 && distance < first->ranks; distance++)
        if (to_all || (strcmp(name, "next") == 0 && distance == first->distance))
            connect_at_distance(control, first, distance);
}

issue_fn *nccl_peer_operation(const char *name)
{
    static const operation known[] = {{"allreduce", allreduce},
                                      {"reduce_scatter", reduce_scatter},
                                      {"broadcast", broadcast},
                                      {"allgather", allgather},
                                      {"alltoall", alltoall},
                                      {"sends", sends},
                                      {"next", next}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(known[i].name, name) == 0)
            return known[i].issue;
    FAIL_USAGE("%s is not raced against NCCL", name);
}
