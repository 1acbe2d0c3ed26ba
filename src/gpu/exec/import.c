#include "gpu/exec/import.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "gpu/device/context.h"
#include "gpu/device/resource.h"
#include "gpu/exec/service.h"
#include "shm/import.h"
#include "shm/ipc.h"

#define PROBE_INTERVAL TT_SECOND

/* A queued request. A map request then becomes the record of its mapping. */
typedef struct import {
    struct import *next;
    tt_ipc_message request;
    tt_gpu_resources mapping;
    bool dropped; /* it was mapped under an IPC name that this process no longer has */
} import;

/* The processes whose buffers one graph may read by zero copy. */
typedef struct graph_peers {
    LIST_ENTRY(graph_peers) link;
    int count;
    uint64_t processes[];
} graph_peers;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held across a driver call */
static import *queue;
static bool dropping_all;
static LIST_HEAD(, graph_peers) graphs;

/* The service thread's. */
static import *imports;
static int64_t last_probe;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    queue = imports = NULL;
    LIST_INIT(&graphs);
    tt_import_set_gpu_handler(NULL);
}

TT_AT_FORK(NULL, NULL, forget_in_child)

static bool is_same_region(const tt_ipc_message *a, const tt_ipc_message *b)
{
    return a->sender == b->sender && a->region == b->region &&
           memcmp(a->device, b->device, sizeof a->device) == 0;
}

/* ---- The control thread ---- */

/* The sender repeats an unanswered request, so it can be dropped if calloc fails. */
static void enqueue(const tt_ipc_message *request)
{
    import **link = &queue;
    for (; *link; link = &(*link)->next)
        if ((*link)->request.type == request->type && is_same_region(&(*link)->request, request))
            return;
    *link = calloc(1, sizeof **link);
    if (*link)
        (*link)->request = *request;
}

static void take_request(const tt_ipc_message *request)
{
    pthread_mutex_lock(&lock);
    if (request)
        enqueue(request);
    else
        dropping_all = true;
    while (!request && queue) {
        import *stale = queue;
        queue = stale->next;
        free(stale);
    }
    pthread_mutex_unlock(&lock);
    tt_gpu_service_wake();
}

void tt_gpu_import_accept_requests(void)
{
    tt_import_set_gpu_handler(take_request);
}

/* ---- Graphs ---- */

static void release_from_graph(void *argument)
{
    graph_peers *ended = argument;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(ended, link);
    pthread_mutex_unlock(&lock);
    free(ended);
}

tutti_status tt_gpu_import_retain_in_graph(const tt_team *team, void *stream)
{
    graph_peers *added =
        malloc(sizeof *added + (size_t)team->local_size * sizeof *added->processes);
    if (!added)
        return TT_FAIL_SYSTEM("cannot keep track of a graph");
    added->count = team->local_size;
    for (int i = 0; i < added->count; i++)
        added->processes[i] = tt_team_process(team, tt_team_local_peer(team, i));
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&graphs, added, link);
    pthread_mutex_unlock(&lock);
    return tt_cuda_retain_in_graph(stream, release_from_graph, added);
}

static bool is_used_by_graph(uint64_t process)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (const graph_peers *each = LIST_FIRST(&graphs); each; each = LIST_NEXT(each, link))
        for (int i = 0; i < each->count; i++)
            found |= each->processes[i] == process;
    pthread_mutex_unlock(&lock);
    return found;
}

/* ---- The service thread ---- */

/* A dead process may have left a zero-copy address in a FIFO, which a later call here would read.
 * Graphs can use such addresses after both processes have destroyed their communicators. */
static bool is_orphaned(const import *mapped)
{
    uint64_t owner = mapped->request.sender;
    return (mapped->dropped ||
            (tt_process_has_ended(owner) && !tt_gpu_service_has_peer_in(owner))) &&
           !is_used_by_graph(owner);
}

/* Unmaps the region that `request` names, or all orphaned ones if that is NULL. */
static void unmap(const tt_ipc_message *request)
{
    for (import **link = &imports; *link;) {
        import *found = *link;
        if (request ? !is_same_region(&found->request, request) : !is_orphaned(found)) {
            link = &found->next;
            continue;
        }
        *link = found->next;
        tt_gpu_resource_retire(&found->mapping);
        free(found);
    }
}

static uintptr_t open_handle(import *added)
{
    const tt_gpu_context *context = tt_gpu_context_find(added->request.device);
    tt_cuda_scope scope;
    if (!context || tt_cuda_enter(context->handle, &scope) != TUTTI_OK)
        return 0;
    tt_gpu_resource mapping = {.context = context->handle, .kind = TT_CUDA_IMPORT};
    const tt_cuda_ipc_handle *handle = (const tt_cuda_ipc_handle *)added->request.handle;
    bool mapped =
        tt_cuda.cuIpcOpenMemHandle_v2(&mapping.object, *handle, TT_CUDA_IPC_ENABLE_PEER) == 0 &&
        tt_gpu_resource_keep(&added->mapping, mapping) == TUTTI_OK;
    tt_cuda_leave(&scope);
    return mapped ? (uintptr_t)mapping.object : 0;
}

/* Takes over the request. Gives 0 if the region cannot be mapped. */
static uintptr_t map(import *added)
{
    import *known = imports;
    while (known && !is_same_region(&known->request, &added->request))
        known = known->next;
    if (known)
        known->dropped = false;
    uintptr_t address = known ? known->request.address : open_handle(added);
    if (known || !address) {
        free(added);
        return address;
    }
    added->request.address = address;
    added->next = imports;
    imports = added;
    return address;
}

/* The owner is about to free the region, so it is unmapped before the answer if that is safe now.
 * Waiting until it is could deadlock: a kernel here may need the owner's next call. */
static tt_ipc_message handle_request(import *taken)
{
    tt_ipc_message answer = taken->request;
    if (answer.type == TT_IPC_MAP_GPU) {
        answer.address = map(taken);
        answer.type = TT_IPC_MAPPED;
    } else {
        unmap(&answer);
        free(taken);
        tt_gpu_resource_collect();
        answer.type = TT_IPC_UNMAPPED;
    }
    return answer;
}

bool tt_gpu_import_serve(void)
{
    bool any_dropped = false;
    pthread_mutex_lock(&lock);
    while (dropping_all || queue) {
        if (dropping_all) {
            for (import *each = imports; each; each = each->next)
                each->dropped = true;
            any_dropped = true;
            dropping_all = false;
            continue;
        }
        import *taken = queue;
        queue = taken->next;
        pthread_mutex_unlock(&lock);
        tt_ipc_message answer = handle_request(taken);
        pthread_mutex_lock(&lock);
        /* Otherwise the request was for an IPC name that this process no longer has. */
        if (!dropping_all)
            tt_ipc_send(answer.sender, answer, -1);
    }
    pthread_mutex_unlock(&lock);
    if (imports && (any_dropped || tt_now() - last_probe >= PROBE_INTERVAL)) {
        last_probe = tt_now();
        unmap(NULL);
    }
    return imports;
}
