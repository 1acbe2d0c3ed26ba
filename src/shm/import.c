#include "shm/import.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/system.h"
#include "shm/ipc.h"

#define TICKS_BETWEEN_PROBES 40

struct tt_import {
    tt_import *next;
    uint64_t owner;
    uint64_t region;
    char *base;
    size_t bytes;
    int pins;
    bool is_revoked;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_import *imports;
static tt_import_gpu_handler *_Atomic gpu_handler; /* sequentially consistent: it is seldom used */

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    imports = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

void tt_import_set_gpu_handler(tt_import_gpu_handler *handler)
{
    atomic_store(&gpu_handler, handler);
}

const void *tt_import_pin(uint64_t owner, tt_region_offset offset, tt_import **pin)
{
    pthread_mutex_lock(&lock);
    tt_import **link = &imports;
    while (*link && ((*link)->owner != owner || (*link)->region != offset.serial))
        link = &(*link)->next;
    tt_import *found = *link && !(*link)->is_revoked ? *link : NULL;
    if (found) {
        found->pins++;
        /* To the front: the rest of this call's messages will want it too. */
        *link = found->next;
        found->next = imports;
        imports = found;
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
    tt_import *import = imports;
    while (import && !matches(import, request))
        import = import->next;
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
    import->next = imports;
    imports = import;
    pthread_mutex_unlock(&lock);
    return (uintptr_t)import->base;
}

static void sweep(void)
{
    tt_import *unused_imports = NULL;
    pthread_mutex_lock(&lock);
    for (tt_import **link = &imports; *link;) {
        tt_import *import = *link;
        if (import->is_revoked && import->pins == 0) {
            *link = import->next;
            import->next = unused_imports;
            unused_imports = import;
        } else {
            link = &import->next;
        }
    }
    pthread_mutex_unlock(&lock);
    while (unused_imports) {
        tt_import *import = unused_imports;
        unused_imports = import->next;
        munmap(import->base, import->bytes);
        free(import);
    }
}

/* A FIFO's pin may outlast the control thread. */
void tt_import_unpin(tt_import *pin)
{
    pthread_mutex_lock(&lock);
    bool unused = --pin->pins == 0 && pin->is_revoked;
    pthread_mutex_unlock(&lock);
    if (unused)
        sweep();
}

static void revoke_where(bool (*chosen)(const tt_import *, const tt_ipc_message *),
                         const tt_ipc_message *request)
{
    pthread_mutex_lock(&lock);
    for (tt_import *import = imports; import; import = import->next)
        import->is_revoked |= chosen(import, request);
    pthread_mutex_unlock(&lock);
    sweep();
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
