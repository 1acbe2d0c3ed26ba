#include "boot/import.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/system.h"
#include "boot/control.h"

#define TICKS_BETWEEN_PROBES 40

struct tt_import {
    tt_import *next;
    uint64_t owner;
    uint64_t region;
    char *base;
    size_t bytes; /* 0 for GPU memory */
    unsigned char device[16];
    int pins;
    bool withdrawn;
};

/* Only the control thread adds and removes imports, so it may hold on to one without the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_import *imports;
static const tt_region_mapper *_Atomic gpu_mapper;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    imports = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

void tt_region_set_gpu_mapper(const tt_region_mapper *mapper)
{
    /* Sequentially consistent, like its loads: it publishes the loaded driver, and is rare. */
    atomic_store(&gpu_mapper, mapper);
}

const void *tt_import_pin(uint64_t owner, tt_region_place place, tt_import **pin)
{
    pthread_mutex_lock(&lock);
    tt_import **link = &imports;
    while (*link && ((*link)->owner != owner || (*link)->region != place.serial))
        link = &(*link)->next;
    tt_import *found = *link && !(*link)->withdrawn ? *link : NULL;
    if (found) {
        found->pins++;
        /* To the front: the rest of this call's messages will want it too. */
        *link = found->next;
        found->next = imports;
        imports = found;
    }
    pthread_mutex_unlock(&lock);
    *pin = found;
    return found ? found->base + place.offset : NULL;
}

void tt_import_unpin(tt_import *pin)
{
    pthread_mutex_lock(&lock);
    pin->pins--;
    pthread_mutex_unlock(&lock);
}

static void *map(const tt_message *request, int file, size_t *bytes)
{
    if (request->type == TT_MESSAGE_MAP_GPU) {
        const tt_region_mapper *mapper = atomic_load(&gpu_mapper);
        return mapper ? mapper->open(request->handle, request->device) : NULL;
    }
    void *base;
    if (tt_memory_file_map(file, &base, bytes) != TUTTI_OK) {
        tt_log(TT_LOG_INFO, -1, "a peer's buffer will be staged: %s", tutti_last_error());
        return NULL;
    }
    madvise(base, *bytes, MADV_DONTFORK);
    return base;
}

static bool is_named(const tt_import *import, const tt_message *request)
{
    return !request || (import->owner == request->sender && import->region == request->region &&
                        memcmp(import->device, request->device, sizeof import->device) == 0);
}

static uintptr_t add(const tt_message *request, int file)
{
    /* The request is repeated if an answer is slow or lost. */
    pthread_mutex_lock(&lock);
    tt_import *import = imports;
    while (import && !is_named(import, request))
        import = import->next;
    pthread_mutex_unlock(&lock);
    if (import)
        return (uintptr_t)import->base;

    import = calloc(1, sizeof *import);
    if (!import || !(import->base = map(request, file, &import->bytes))) {
        free(import);
        return 0;
    }
    import->owner = request->sender;
    import->region = request->region;
    memcpy(import->device, request->device, sizeof import->device);
    pthread_mutex_lock(&lock);
    import->next = imports;
    imports = import;
    pthread_mutex_unlock(&lock);
    return (uintptr_t)import->base;
}

static void sweep(void)
{
    tt_import *doomed = NULL;
    pthread_mutex_lock(&lock);
    for (tt_import **link = &imports; *link;) {
        tt_import *import = *link;
        if (import->withdrawn && import->pins == 0) {
            *link = import->next;
            import->next = doomed;
            doomed = import;
        } else {
            link = &import->next;
        }
    }
    pthread_mutex_unlock(&lock);
    while (doomed) {
        tt_import *import = doomed;
        doomed = import->next;
        if (import->bytes)
            munmap(import->base, import->bytes);
        else
            atomic_load(&gpu_mapper)->close(import->base, import->device);
        free(import);
    }
}

static void withdraw_where(bool (*chosen)(const tt_import *, const tt_message *),
                           const tt_message *request)
{
    pthread_mutex_lock(&lock);
    for (tt_import *import = imports; import; import = import->next)
        import->withdrawn |= chosen(import, request);
    pthread_mutex_unlock(&lock);
    sweep();
}

static bool is_orphaned(const tt_import *import, const tt_message *unused)
{
    (void)unused;
    return tt_control_has_ended(import->owner);
}

void tt_import_serve(const tt_message *request, int file)
{
    tt_message answer = *request;
    if (request->type == TT_MESSAGE_UNMAP) {
        withdraw_where(is_named, request);
        answer.type = TT_MESSAGE_UNMAPPED;
    } else if (request->type == TT_MESSAGE_MAP_HOST || request->type == TT_MESSAGE_MAP_GPU) {
        answer.address = add(request, file);
        answer.type = TT_MESSAGE_MAPPED;
    } else {
        return;
    }
    tt_control_send(request->sender, answer, -1);
}

void tt_import_tidy(void)
{
    static unsigned ticks;
    if (++ticks % TICKS_BETWEEN_PROBES == 0)
        withdraw_where(is_orphaned, NULL);
}

void tt_import_drop_all(void)
{
    withdraw_where(is_named, NULL);
}
