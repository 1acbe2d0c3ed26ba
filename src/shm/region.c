#include "shm/region.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/system.h"
#include "shm/import.h"
#include "shm/ipc.h"
#include "shm/snapshot.h"

#define MIN_SHARED_BUFFER ((size_t)16 << 10)
/* A request is repeated after 1 ms, 2 ms and so on, up to this. */
#define MAX_RETRY_TIMEOUT (512 * TT_MILLISECOND)

/* One other process's mapping of a region. */
typedef struct mapping {
    struct mapping *next;
    uint64_t region;
    uint64_t process;
    uint64_t own_name;        /* this process's name at the time; the mapping ends with it */
    unsigned char device[16]; /* zero for host memory */
    uintptr_t address;
    bool answered;
} mapping;

typedef struct tt_region {
    char *base;
    size_t bytes;
    uint64_t serial;
    tutti_memory where;
    int file; /* host memory that can be shared, else -1 */
    bool on_heap;
    tt_snapshot *snapshot; /* a caller's buffer that has a file, else NULL */
    int exports;           /* GPU memory only */
    int references;        /* GPU memory only; all exports together hold one */
    unsigned char handle[TT_REGION_HANDLE_BYTES];
    mapping *mappings;
    uint64_t shared_with_all; /* the `group` of importers that have all mapped it */
} region;

/* A request that its sender still waits on. */
typedef struct request {
    LIST_ENTRY(request) link;
    uint64_t process;
    tt_ipc_message message;
    bool answered;
} request;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_condition answers;
static void *regions; /* a search tree */
static LIST_HEAD(, request) requests;
static mapping *unsent_unmaps; /* of freed regions, where the peer's socket was full */
static uint64_t last_serial;
/* Processes for which a request has timed out. Until they answer, requests to them are not waited
 * for; otherwise a stopped one would cost a second for each buffer, as a collision here does. */
static uint64_t unresponsive[251];
static _Atomic size_t region_count; /* relaxed: a region's creation precedes any use of it */

static void lock_regions(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_regions(void)
{
    pthread_mutex_unlock(&lock);
}

static void free_mappings(mapping **list)
{
    while (*list) {
        mapping *peer = *list;
        *list = peer->next;
        free(peer);
    }
}

/* Peers map the parent's memory, so the child must not send them unmap requests. */
static void detach_in_child(const void *node, VISIT visit, int depth)
{
    (void)visit;
    (void)depth;
    region *inherited = *(region *const *)node;
    free_mappings(&inherited->mappings);
    inherited->shared_with_all = 0;
    if (inherited->snapshot)
        inherited->file = -1;
    inherited->snapshot = NULL;
}

static void forget_in_child(void)
{
    twalk(regions, detach_in_child);
    free_mappings(&unsent_unmaps);
    tt_condition_init(&answers);
    LIST_INIT(&requests);
    unlock_regions();
}

TT_AT_FORK(lock_regions, unlock_regions, forget_in_child, TT_FORK_REGIONS)

TT_AT_LOAD static void init_answers(void)
{
    tt_condition_init(&answers);
}

static int compare_ranges(const void *left, const void *right)
{
    const region *a = left;
    const region *b = right;
    if ((uintptr_t)a->base + a->bytes <= (uintptr_t)b->base)
        return -1;
    return (uintptr_t)b->base + b->bytes <= (uintptr_t)a->base;
}

static region *find(const void *address, size_t bytes, tutti_memory where)
{
    region key = {.base = (char *)address, .bytes = 1};
    region **node = tfind(&key, &regions, compare_ranges);
    if (!node || (*node)->where != where)
        return NULL;
    return (size_t)(key.base - (*node)->base) + bytes <= (*node)->bytes ? *node : NULL;
}

static tutti_status insert(const region *initial)
{
    region *added = malloc(sizeof *added);
    if (added) {
        *added = *initial;
        added->serial = ++last_serial;
    }
    region **node = added ? tsearch(added, &regions, compare_ranges) : NULL;
    if (node && *node == added) {
        atomic_fetch_add_explicit(&region_count, 1, memory_order_relaxed);
        return TUTTI_OK;
    }
    free(added);
    if (!node)
        return TT_FAIL_SYSTEM("cannot keep track of a buffer");
    return TT_FAIL(TUTTI_ERR_ARGUMENT,
                   "the buffer at %p overlaps one that was freed while still registered",
                   (void *)initial->base);
}

static uint64_t *unresponsive_entry(uint64_t process)
{
    return &unresponsive[process % TT_COUNT_OF(unresponsive)];
}

void tt_region_on_answer(const tt_ipc_message *answer)
{
    bool mapped = answer->type == TT_IPC_MAPPED;
    lock_regions();
    *unresponsive_entry(answer->sender) = 0;
    for (request *pending = LIST_FIRST(&requests); pending; pending = LIST_NEXT(pending, link)) {
        tt_ipc_message *asked = &pending->message;
        if (pending->process == answer->sender && asked->region == answer->region &&
            mapped == (asked->type != TT_IPC_UNMAP) &&
            memcmp(asked->device, answer->device, sizeof asked->device) == 0) {
            asked->address = answer->address;
            pending->answered = true;
        }
    }
    pthread_cond_broadcast(&answers.base);
    unlock_regions();
}

static void send_until_answered(request *pending, int file, const _Atomic uint32_t *cancelled)
{
    uint64_t *entry = unresponsive_entry(pending->process);
    for (int64_t timeout = TT_MILLISECOND; !pending->answered; timeout *= 2) {
        if (timeout > MAX_RETRY_TIMEOUT)
            *entry = pending->process;
        tt_send_result result = tt_ipc_send(pending->process, pending->message, file);
        if (result == TT_UNDELIVERABLE || *entry == pending->process ||
            (cancelled && atomic_load(cancelled)))
            return;
        int64_t deadline = tt_now() + timeout;
        while (!pending->answered && tt_condition_wait_until(&answers, &lock, deadline))
            continue;
    }
}

/* Sends a request and drops the lock while it waits. True if the answer came. */
static bool ask(const region *about, mapping *peer, tt_ipc_type type,
                const _Atomic uint32_t *cancelled)
{
    request pending = {.process = peer->process,
                       .message = {.type = type, .region = about->serial}};
    memcpy(pending.message.device, peer->device, sizeof peer->device);
    memcpy(pending.message.handle, about->handle, sizeof about->handle);
    LIST_INSERT_HEAD(&requests, &pending, link);

    send_until_answered(&pending, type == TT_IPC_MAP_HOST ? about->file : -1, cancelled);
    if (pending.answered) {
        peer->answered = true;
        peer->address = pending.message.address;
    }

    LIST_REMOVE(&pending, link);
    return pending.answered;
}

/* Memory lives on for as long as a peer maps it, so nothing needs to wait for that to end. */
static void send_unmap(mapping *peer)
{
    tt_ipc_message unmap = {.type = TT_IPC_UNMAP, .region = peer->region};
    memcpy(unmap.device, peer->device, sizeof unmap.device);
    if (tt_ipc_send(peer->process, unmap, -1) == TT_CONGESTED) {
        peer->next = unsent_unmaps;
        unsent_unmaps = peer;
    } else {
        free(peer);
    }
}

void tt_region_resend(void)
{
    lock_regions();
    mapping *rest = unsent_unmaps;
    unsent_unmaps = NULL;
    while (rest) {
        mapping *peer = rest;
        rest = peer->next;
        send_unmap(peer);
    }
    unlock_regions();
}

static void remove_region(region *gone)
{
    tdelete(gone, &regions, compare_ranges);
    atomic_fetch_sub_explicit(&region_count, 1, memory_order_relaxed);
}

static void end_mappings(region *gone, bool waits)
{
    while (gone->mappings) {
        mapping *peer = gone->mappings;
        gone->mappings = peer->next;
        if (waits && ask(gone, peer, TT_IPC_UNMAP, NULL))
            free(peer);
        else
            send_unmap(peer);
    }
}

static void release_host_memory(const region *memory)
{
    tt_snapshot_deregister(memory->snapshot);
    if (memory->on_heap)
        free(memory->base);
    else if (memory->base)
        munmap(memory->base, memory->bytes);
    if (memory->file >= 0)
        close(memory->file);
}

static tutti_status add_host(const region *initial, tutti_status status, void **base)
{
    if (status == TUTTI_OK) {
        lock_regions();
        status = insert(initial);
        unlock_regions();
    }
    if (status == TUTTI_OK)
        *base = initial->base;
    else
        release_host_memory(initial);
    return status;
}

static tutti_status alloc_shared(size_t bytes, bool copy_on_fork, void **base)
{
    /* The kernel would accept any size, and kill the process once it touched too much. */
    size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    if (bytes > installed)
        return TT_FAIL(TUTTI_ERR_SYSTEM, "cannot allocate %zu bytes: this machine has %zu", bytes,
                       installed);
    region initial = {.where = TUTTI_MEMORY_HOST};
    TT_TRY(tt_memory_file_create(TT_ROUND_UP(bytes, TT_PAGE), &initial.file));
    void *mapped = NULL;
    tutti_status status = tt_memory_file_map(initial.file, &mapped, &initial.bytes);
    initial.base = mapped;
    if (status == TUTTI_OK && copy_on_fork)
        status = tt_snapshot_register(mapped, initial.bytes, initial.file, &initial.snapshot);
    return add_host(&initial, status, base);
}

tutti_status tt_region_alloc_host(size_t bytes, void **base)
{
    return alloc_shared(bytes, false, base);
}

tutti_status tt_region_alloc_buffer(size_t bytes, void **base)
{
    if (bytes >= MIN_SHARED_BUFFER)
        return alloc_shared(bytes, true, base);
    region initial = {.bytes = TT_ROUND_UP(bytes, TT_CACHE_LINE),
                      .where = TUTTI_MEMORY_HOST,
                      .file = -1,
                      .on_heap = true};
    initial.base = aligned_alloc(TT_CACHE_LINE, initial.bytes);
    return add_host(&initial, initial.base ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a buffer"),
                    base);
}

bool tt_region_free_host(void *base)
{
    lock_regions();
    region *found = find(base, 1, TUTTI_MEMORY_HOST);
    bool known = found && found->base == base;
    if (known) {
        remove_region(found);
        end_mappings(found, false);
    }
    unlock_regions();
    if (known) {
        release_host_memory(found);
        free(found);
    }
    return known;
}

tutti_status tt_region_export_gpu(void *base, size_t bytes,
                                  const unsigned char handle[TT_REGION_HANDLE_BYTES])
{
    region initial = {base,       bytes,        .where = TUTTI_MEMORY_GPU,
                      .file = -1, .exports = 1, .references = 1};
    memcpy(initial.handle, handle, sizeof initial.handle);
    lock_regions();
    region *found = find(base, bytes, TUTTI_MEMORY_GPU);
    if (found)
        found->exports++;
    tutti_status status = found ? TUTTI_OK : insert(&initial);
    unlock_regions();
    return status;
}

tt_region *tt_region_unexport_gpu(void *base)
{
    lock_regions();
    region *found = find(base, 1, TUTTI_MEMORY_GPU);
    bool last = found && --found->exports == 0;
    if (last)
        remove_region(found);
    unlock_regions();
    return last ? found : NULL;
}

tt_region *tt_region_retain_gpu(const void *address)
{
    lock_regions();
    region *found = find(address, 1, TUTTI_MEMORY_GPU);
    if (found)
        found->references++;
    unlock_regions();
    return found;
}

void tt_region_release_gpu(tt_region *released, bool waits)
{
    lock_regions();
    if (--released->references == 0) {
        end_mappings(released, waits);
        free(released);
    }
    unlock_regions();
}

/* A mapping is listed before it is requested: a peer that does not answer may yet map the region,
 * and must then be told to unmap it. */
static mapping *find_or_add_mapping(region *shared, const mapping *wanted)
{
    for (mapping *peer = shared->mappings; peer; peer = peer->next)
        if (peer->process == wanted->process && peer->own_name == wanted->own_name &&
            memcmp(peer->device, wanted->device, sizeof wanted->device) == 0)
            return peer;
    mapping *peer = malloc(sizeof *peer);
    if (peer) {
        *peer = *wanted;
        peer->next = shared->mappings;
        shared->mappings = peer;
    }
    return peer;
}

/* Where one of the importers has mapped the region, or 0. `device` is NULL for host memory. */
static uintptr_t base_at(region *shared, const tt_importers *importers, uint64_t process,
                         const unsigned char *device)
{
    mapping wanted = {.region = shared->serial, .process = process, .own_name = importers->self};
    if (device)
        memcpy(wanted.device, device, sizeof wanted.device);
    mapping *peer = find_or_add_mapping(shared, &wanted);
    if (peer && !peer->answered)
        ask(shared, peer, device ? TT_IPC_MAP_GPU : TT_IPC_MAP_HOST, importers->cancelled);
    return peer ? peer->address : 0;
}

uintptr_t tt_region_share_gpu(const tt_importers *importer, const unsigned char device[16],
                              const void *address, size_t bytes)
{
    if (atomic_load_explicit(&region_count, memory_order_relaxed) == 0)
        return 0;
    lock_regions();
    region *found = find(address, bytes, TUTTI_MEMORY_GPU);
    uintptr_t base = found ? base_at(found, importer, importer->process(importer, 0), device) : 0;
    uintptr_t result = base ? base + (uintptr_t)((const char *)address - found->base) : 0;
    unlock_regions();
    return result;
}

static bool share_host(region *shared, const tt_importers *importers)
{
    if (importers->group != 0 && shared->shared_with_all == importers->group)
        return true;
    for (int index = 0; index < importers->count; index++) {
        uint64_t process = importers->process(importers, index);
        if (process != importers->self &&
            (shared->file < 0 || !base_at(shared, importers, process, NULL)))
            return false;
    }
    if (importers->group != 0)
        shared->shared_with_all = importers->group;
    return true;
}

bool tt_region_share_host(const tt_importers *importers, const void *address, size_t bytes,
                          tt_region_offset *offset)
{
    if (atomic_load_explicit(&region_count, memory_order_relaxed) == 0)
        return false;
    lock_regions();
    region *found = find(address, bytes, TUTTI_MEMORY_HOST);
    bool shared = found && share_host(found, importers);
    if (shared)
        *offset =
            (tt_region_offset){found->serial, (uint64_t)((const char *)address - found->base)};
    unlock_regions();
    return shared;
}
