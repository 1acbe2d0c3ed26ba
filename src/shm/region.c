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
#define LAST_PATIENCE (512 * TT_MILLISECOND)

/* One other process's mapping of a region. */
typedef struct share {
    struct share *next;
    uint64_t region;
    uint64_t process;
    uint64_t own_name;        /* this process's name at the time; the mapping ends with it */
    unsigned char device[16]; /* zero for host memory */
    uintptr_t address;
    bool answered;
} share;

typedef struct tt_region {
    char *base;
    size_t bytes;
    uint64_t serial;
    tutti_memory where;
    int file; /* host memory that can be shared, else -1 */
    bool on_heap;
    tt_snapshot *snapshot; /* a caller's buffer that has a file, else NULL */
    int offers;            /* these two are for GPU memory; ... */
    int references;        /* ... all offers together hold one */
    unsigned char handle[TT_REGION_HANDLE_BYTES];
    share *shares;
    uint64_t shared_with_all; /* the `group` of importers that have all mapped it */
} region;

/* A request that its sender still waits on. */
typedef struct inquiry {
    struct inquiry *next;
    uint64_t process;
    tt_ipc_message message;
    bool answered;
} inquiry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t answers = PTHREAD_COND_INITIALIZER;
static void *regions; /* a search tree */
static inquiry *inquiries;
static share *undismissed; /* of freed regions, whose holders had no room for the message */
static uint64_t last_serial;
/* Processes that have let a request run out. They are asked, but not waited for, until they answer;
 * else a stopped one would cost a second for each buffer. A collision only costs that second. */
static uint64_t mute_processes[251];
static _Atomic size_t region_count; /* relaxed: a region's creation precedes any use of it */

static void lock_regions(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_regions(void)
{
    pthread_mutex_unlock(&lock);
}

static void free_shares(share **list)
{
    while (*list) {
        share *holder = *list;
        *list = holder->next;
        free(holder);
    }
}

/* Peers map the parent's memory, and must hear nothing of what becomes of the child's copy. */
static void disown(const void *node, VISIT visit, int depth)
{
    (void)visit;
    (void)depth;
    region *inherited = *(region *const *)node;
    free_shares(&inherited->shares);
    inherited->shared_with_all = 0;
    if (inherited->snapshot)
        inherited->file = -1;
    inherited->snapshot = NULL;
}

static void forget_in_child(void)
{
    twalk(regions, disown);
    free_shares(&undismissed);
    pthread_cond_init(&answers, NULL);
    inquiries = NULL;
    unlock_regions();
}

__attribute__((constructor(TT_FORK_REGIONS))) static void watch_forks(void)
{
    pthread_atfork(lock_regions, unlock_regions, forget_in_child);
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

static tutti_status insert(const region *model)
{
    region *added = malloc(sizeof *added);
    if (added) {
        *added = *model;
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
                   (void *)model->base);
}

static uint64_t *mute_entry(uint64_t process)
{
    return &mute_processes[process % TT_COUNT_OF(mute_processes)];
}

void tt_region_hear(const tt_ipc_message *answer)
{
    bool mapped = answer->type == TT_IPC_MAPPED;
    lock_regions();
    *mute_entry(answer->sender) = 0;
    for (inquiry *open = inquiries; open; open = open->next) {
        tt_ipc_message *asked = &open->message;
        if (open->process == answer->sender && asked->region == answer->region &&
            mapped == (asked->type != TT_IPC_UNMAP) &&
            memcmp(asked->device, answer->device, sizeof asked->device) == 0) {
            asked->address = answer->address;
            open->answered = true;
        }
    }
    pthread_cond_broadcast(&answers);
    unlock_regions();
}

static void send_until_answered(inquiry *open, int file, const _Atomic uint32_t *cancelled)
{
    uint64_t *mute = mute_entry(open->process);
    for (int64_t patience = TT_MILLISECOND; !open->answered; patience *= 2) {
        if (patience > LAST_PATIENCE)
            *mute = open->process;
        tt_delivery delivery = tt_ipc_send(open->process, open->message, file);
        if (delivery == TT_UNDELIVERABLE || *mute == open->process ||
            (cancelled && atomic_load(cancelled)))
            return;
        int64_t deadline = tt_now() + patience;
        while (!open->answered && tt_condition_wait_until(&answers, &lock, deadline))
            continue;
    }
}

/* Drops the lock while it waits, which `cancelled`, if it is given, cuts short. True if
 * the answer came. */
static bool ask(const region *about, share *holder, tt_ipc_type type,
                const _Atomic uint32_t *cancelled)
{
    inquiry open = {inquiries, holder->process, {.type = type, .region = about->serial}};
    memcpy(open.message.device, holder->device, sizeof holder->device);
    memcpy(open.message.handle, about->handle, sizeof about->handle);
    inquiries = &open;

    send_until_answered(&open, type == TT_IPC_MAP_HOST ? about->file : -1, cancelled);
    if (open.answered) {
        holder->answered = true;
        holder->address = open.message.address;
    }

    inquiry **link = &inquiries;
    while (*link != &open)
        link = &(*link)->next;
    *link = open.next;
    return open.answered;
}

/* Memory lives on for as long as a peer maps it, so nothing needs to wait for that to end. */
static void dismiss(share *holder)
{
    tt_ipc_message unmap = {.type = TT_IPC_UNMAP, .region = holder->region};
    memcpy(unmap.device, holder->device, sizeof unmap.device);
    if (tt_ipc_send(holder->process, unmap, -1) == TT_CONGESTED) {
        holder->next = undismissed;
        undismissed = holder;
    } else {
        free(holder);
    }
}

void tt_region_resend(void)
{
    lock_regions();
    share *rest = undismissed;
    undismissed = NULL;
    while (rest) {
        share *holder = rest;
        rest = holder->next;
        dismiss(holder);
    }
    unlock_regions();
}

static void unlist(region *gone)
{
    tdelete(gone, &regions, compare_ranges);
    atomic_fetch_sub_explicit(&region_count, 1, memory_order_relaxed);
}

static void end_shares(region *gone, bool waits)
{
    while (gone->shares) {
        share *holder = gone->shares;
        gone->shares = holder->next;
        if (waits && ask(gone, holder, TT_IPC_UNMAP, NULL))
            free(holder);
        else
            dismiss(holder);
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

static tutti_status add_host(const region *model, tutti_status status, void **base)
{
    if (status == TUTTI_OK) {
        lock_regions();
        status = insert(model);
        unlock_regions();
    }
    if (status == TUTTI_OK)
        *base = model->base;
    else
        release_host_memory(model);
    return status;
}

static tutti_status alloc_shared(size_t bytes, bool copy_on_fork, void **base)
{
    /* The kernel would accept any size, and kill the process once it touched too much. */
    size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    if (bytes > installed)
        return TT_FAIL(TUTTI_ERR_SYSTEM, "cannot allocate %zu bytes: this machine has %zu", bytes,
                       installed);
    region model = {.where = TUTTI_MEMORY_HOST};
    TT_TRY(tt_memory_file_create(TT_ROUND_UP(bytes, TT_PAGE), &model.file));
    void *mapped = NULL;
    tutti_status status = tt_memory_file_map(model.file, &mapped, &model.bytes);
    model.base = mapped;
    if (status == TUTTI_OK && copy_on_fork)
        status = tt_snapshot_register(mapped, model.bytes, model.file, &model.snapshot);
    return add_host(&model, status, base);
}

tutti_status tt_region_alloc_host(size_t bytes, void **base)
{
    return alloc_shared(bytes, false, base);
}

tutti_status tt_region_alloc_buffer(size_t bytes, void **base)
{
    if (bytes >= MIN_SHARED_BUFFER)
        return alloc_shared(bytes, true, base);
    region model = {.bytes = TT_ROUND_UP(bytes, TT_CACHE_LINE),
                    .where = TUTTI_MEMORY_HOST,
                    .file = -1,
                    .on_heap = true};
    model.base = aligned_alloc(TT_CACHE_LINE, model.bytes);
    return add_host(&model, model.base ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a buffer"),
                    base);
}

bool tt_region_free_host(void *base)
{
    lock_regions();
    region *found = find(base, 1, TUTTI_MEMORY_HOST);
    bool known = found && found->base == base;
    if (known) {
        unlist(found);
        end_shares(found, false);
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
    region model = {base,       bytes,       .where = TUTTI_MEMORY_GPU,
                    .file = -1, .offers = 1, .references = 1};
    memcpy(model.handle, handle, sizeof model.handle);
    lock_regions();
    region *found = find(base, bytes, TUTTI_MEMORY_GPU);
    if (found)
        found->offers++;
    tutti_status status = found ? TUTTI_OK : insert(&model);
    unlock_regions();
    return status;
}

tt_region *tt_region_unexport_gpu(void *base)
{
    lock_regions();
    region *found = find(base, 1, TUTTI_MEMORY_GPU);
    bool last = found && --found->offers == 0;
    if (last)
        unlist(found);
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
        end_shares(released, waits);
        free(released);
    }
    unlock_regions();
}

/* Listed before it is asked for: a peer that does not answer may yet map the region, and must be
 * told to unmap it. */
static share *share_like(region *shared, const share *wanted)
{
    for (share *holder = shared->shares; holder; holder = holder->next)
        if (holder->process == wanted->process && holder->own_name == wanted->own_name &&
            memcmp(holder->device, wanted->device, sizeof wanted->device) == 0)
            return holder;
    share *holder = malloc(sizeof *holder);
    if (holder) {
        *holder = *wanted;
        holder->next = shared->shares;
        shared->shares = holder;
    }
    return holder;
}

/* Where one of the importers has mapped the region, or 0. `device` is NULL for host memory. */
static uintptr_t base_at(region *shared, const tt_importers *importers, uint64_t process,
                         const unsigned char *device)
{
    share wanted = {.region = shared->serial, .process = process, .own_name = importers->self};
    if (device)
        memcpy(wanted.device, device, sizeof wanted.device);
    share *holder = share_like(shared, &wanted);
    if (holder && !holder->answered)
        ask(shared, holder, device ? TT_IPC_MAP_GPU : TT_IPC_MAP_HOST, importers->cancelled);
    return holder ? holder->address : 0;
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
                          tt_region_offset *place)
{
    if (atomic_load_explicit(&region_count, memory_order_relaxed) == 0)
        return false;
    lock_regions();
    region *found = find(address, bytes, TUTTI_MEMORY_HOST);
    bool shared = found && share_host(found, importers);
    if (shared)
        *place = (tt_region_offset){found->serial, (uint64_t)((const char *)address - found->base)};
    unlock_regions();
    return shared;
}
