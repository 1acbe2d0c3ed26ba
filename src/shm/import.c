#include "shm/import.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/system.h"
#include "shm/ipc.h"

#define TICKS_BETWEEN_PROBES 40

struct tt_import {
    LIST_ENTRY(tt_import) link;
    uint64_t owner;
    uint64_t region;
    char *base;
    size_t bytes;
    int pins;
    bool is_revoked;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tt_import) imports;
static tt_import_gpu_handler *_Atomic gpu_handler; /* sequentially consistent: it is seldom used */

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&imports);
}

TT_AT_FORK(NULL, NULL, forget_in_child)

void tt_import_set_gpu_handler(tt_import_gpu_handler *handler)
{
    atomic_store(&gpu_handler, handler);
}

static tt_import *find(uint64_t owner, uint64_t region)
{
    tt_import *import = LIST_FIRST(&imports);
    while (import && (import->owner != owner || import->region != region))
        import = LIST_NEXT(import, link);
    return import;
}

const void *tt_import_pin(uint64_t owner, tt_region_offset offset, tt_import **pin)
{
    pthread_mutex_lock(&lock);
    tt_import *found = find(owner, offset.serial);
    if (found && found->is_revoked)
        found = NULL;
    if (found) {
        found->pins++;
        /* To the front: the rest of this call's messages will want it too. */
        LIST_REMOVE(found, link);
        LIST_INSERT_HEAD(&imports, found, link);
    }
    pthread_mutex_unlock(&lock);
    *pin = found;
    return found ? found->base + offset.offset : NULL;
}

static void *map(int file, size_t *bytes)
{
    void *base;
    if (tt_memory_file_map(file, &base, bytes) != TUTTI_OK) {
        tt_log(TT_LOG_INFO, -1, "a peer's buffer will be staged: %s", tutti_last_error());
        return NULL;
    }
    madvise(base, *bytes, MADV_DONTFORK);
    return base;
}

static bool matches(const tt_import *import, const tt_ipc_message *request)
{
    return !request || (import->owner == request->sender && import->region == request->region);
}

static uintptr_t add(const tt_ipc_message *request, int file)
{
    /* The request is repeated if an answer is slow or lost. */
    pthread_mutex_lock(&lock);
    tt_import *import = find(request->sender, request->region);
    char *base = import ? import->base : NULL;
    pthread_mutex_unlock(&lock);
    if (base)
        return (uintptr_t)base;

    import = calloc(1, sizeof *import);
    if (!import || !(import->base = map(file, &import->bytes))) {
        free(import);
        return 0;
    }
    import->owner = request->sender;
    import->region = request->region;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&imports, import, link);
    pthread_mutex_unlock(&lock);
    return (uintptr_t)import->base;
}

/* Without the lock, since unmapping can take long. */
static void destroy(tt_import *import)
{
    munmap(import->base, import->bytes);
    free(import);
}

/* Unmaps it here, since a pin may outlast the control thread. */
void tt_import_unpin(tt_import *pin)
{
    pthread_mutex_lock(&lock);
    bool unused = --pin->pins == 0 && pin->is_revoked;
    if (unused)
        LIST_REMOVE(pin, link);
    pthread_mutex_unlock(&lock);
    if (unused)
        destroy(pin);
}

static void revoke_where(bool (*chosen)(const tt_import *, const tt_ipc_message *),
                         const tt_ipc_message *request)
{
    LIST_HEAD(, tt_import) unused = {NULL};
    pthread_mutex_lock(&lock);
    for (tt_import *import = LIST_FIRST(&imports), *next; import; import = next) {
        next = LIST_NEXT(import, link);
        import->is_revoked |= chosen(import, request);
        if (import->is_revoked && import->pins == 0) {
            LIST_REMOVE(import, link);
            LIST_INSERT_HEAD(&unused, import, link);
        }
    }
    pthread_mutex_unlock(&lock);
    for (tt_import *import = LIST_FIRST(&unused), *next; import; import = next) {
        next = LIST_NEXT(import, link);
        destroy(import);
    }
}

static bool is_orphaned(const tt_import *import, const tt_ipc_message *unused)
{
    (void)unused;
    return tt_process_has_ended(import->owner);
}

static bool is_about_gpu(const tt_ipc_message *request)
{
    static const unsigned char no_device[sizeof request->device];
    return request->type == TT_IPC_MAP_GPU ||
           (request->type == TT_IPC_UNMAP &&
            memcmp(request->device, no_device, sizeof no_device) != 0);
}

void tt_import_serve(const tt_ipc_message *request, int file)
{
    tt_import_gpu_handler *handler = atomic_load(&gpu_handler);
    if (handler && is_about_gpu(request)) {
        handler(request);
        return;
    }
    tt_ipc_message answer = *request;
    if (request->type == TT_IPC_UNMAP) {
        revoke_where(matches, request);
        answer.type = TT_IPC_UNMAPPED;
    } else if (request->type == TT_IPC_MAP_HOST || request->type == TT_IPC_MAP_GPU) {
        answer.address = request->type == TT_IPC_MAP_HOST ? add(request, file) : 0;
        answer.type = TT_IPC_MAPPED;
    } else {
        return;
    }
    tt_ipc_send(request->sender, answer, -1);
}

void tt_import_tick(void)
{
    static unsigned ticks;
    if (++ticks % TICKS_BETWEEN_PROBES == 0)
        revoke_where(is_orphaned, NULL);
}

void tt_import_drop_all(void)
{
    revoke_where(matches, NULL);
    tt_import_gpu_handler *handler = atomic_load(&gpu_handler);
    if (handler)
        handler(NULL);
}
