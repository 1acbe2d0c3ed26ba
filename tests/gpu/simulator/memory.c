/* GPU memory is a memory file, which other processes open through /proc. As with CUDA, small
 * allocations share a file, and a peer's mapping keeps its file alive. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"
#include "gpu/simulator/simulator.h"

#define POOL_BYTES ((size_t)2 << 20)
#define POOL_GRAIN ((size_t)64 << 10)

typedef enum { PLAIN, POOLED, MANAGED, IMPORTED, PINNED, MAPPED } block_kind;

typedef struct block {
    struct block *next;
    char *base;
    size_t bytes;
    block_kind kind;
    int gpu;
    int file;
    size_t offset;   /* in the file */
    size_t pool;     /* small allocations with the same number share a file; 0 for others */
    unsigned denied; /* as in sim_region */
} block;

typedef struct {
    pid_t owner;
    int file;
    int gpu;
    size_t bytes;
    size_t offset;
} exported;

_Atomic uint64_t sim_memory_version;

static block *blocks;
static atomic_bool is_exhausted;
static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER; /* taken before sim_lock */

static block **link_to(const void *address)
{
    block **link = &blocks;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->base >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

/* Its base is NULL if there is none. */
static block block_at(const void *address)
{
    pthread_mutex_lock(&sim_lock);
    block *found = *link_to(address);
    block copy = found ? *found : (block){0};
    pthread_mutex_unlock(&sim_lock);
    return copy;
}

sim_memory sim_memory_of(const void *start, size_t bytes)
{
    block found = block_at(start);
    if (!found.base)
        return SIM_PAGEABLE;
    if ((size_t)((const char *)start - found.base) + bytes > found.bytes)
        return SIM_TORN;
    return found.kind == PINNED ? SIM_PINNED : SIM_ON_GPU;
}

sim_region sim_region_at(const void *address)
{
    sim_region region = {0, UINTPTR_MAX, SIM_HOST, true};
    pthread_mutex_lock(&sim_lock);
    for (const block *held = blocks; held && region.is_pageable; held = held->next) {
        uintptr_t start = (uintptr_t)held->base;
        uintptr_t end = start + held->bytes;
        if (end <= (uintptr_t)address)
            region.start = TT_MAX(region.start, end);
        else if (start > (uintptr_t)address)
            region.end = TT_MIN(region.end, start);
        else
            region = (sim_region){start, end, held->kind == PINNED ? SIM_HOST : held->gpu, false,
                                  held->denied};
    }
    pthread_mutex_unlock(&sim_lock);
    return region;
}

static void add(block model)
{
    block *added = sim_allocate(sizeof *added);
    pthread_mutex_lock(&sim_lock);
    *added = model;
    added->next = blocks;
    blocks = added;
    sim_memory_version++;
    pthread_mutex_unlock(&sim_lock);
}

/* ThreadSanitizer takes mmap for a write, and cannot see that another process orders it before the
 * kernels' reads. It ignores the raw system call. */
static int map(block model, void **memory)
{
    model.base = (char *)syscall(SYS_mmap, NULL, model.bytes, (long)(PROT_READ | PROT_WRITE),
                                 (long)MAP_SHARED, (long)model.file, model.offset);
    if (model.base == MAP_FAILED) {
        close(model.file);
        return TT_CUDA_OUT_OF_MEMORY;
    }
    add(model);
    *memory = model.base;
    return 0;
}

static bool has_room(const block *wanted)
{
    for (const block *held = blocks; held; held = held->next)
        if (held->pool == wanted->pool && held->offset < wanted->offset + wanted->bytes &&
            wanted->offset < held->offset + held->bytes)
            return false;
    return true;
}

/* Finds a place beside other small allocations, or else starts a new pool. */
static void place_in_pool(block *model)
{
    static size_t pools;
    pthread_mutex_lock(&sim_lock);
    for (const block *held = blocks; held && model->file < 0; held = held->next) {
        if (!held->pool || held->gpu != model->gpu)
            continue;
        block wanted = *model;
        wanted.pool = held->pool;
        while (!has_room(&wanted))
            wanted.offset += POOL_GRAIN;
        if (wanted.offset + wanted.bytes <= POOL_BYTES) {
            *model = wanted;
            model->file = fcntl(held->file, F_DUPFD_CLOEXEC, 0);
        }
    }
    if (model->file < 0)
        model->pool = ++pools;
    pthread_mutex_unlock(&sim_lock);
}

void sim_exhaust_memory(void)
{
    is_exhausted = true;
}

int sim_admit_allocation(size_t bytes)
{
    sim_await_frees();
    if (!sim_current())
        return SIM_INVALID_CONTEXT;
    if (sim_capture_forbids())
        return SIM_CAPTURE_FORBIDS;
    if (sim_current()->crashed)
        return SIM_LAUNCH_FAILED;
    if (bytes > SIM_MEMORY_BYTES || is_exhausted)
        return TT_CUDA_OUT_OF_MEMORY;
    sim_await_other_gpus();
    return 0;
}

static int allocate(void **memory, size_t bytes, block_kind kind)
{
    int refusal = sim_admit_allocation(bytes);
    if (refusal != 0)
        return refusal;
    block model = {NULL, NULL, bytes, kind, sim_current()->index, -1};
    pthread_mutex_lock(&allocating);
    if (kind == PLAIN && bytes <= POOL_BYTES / 2)
        place_in_pool(&model);
    if (model.file < 0)
        model.file = memfd_create("simulated GPU", MFD_CLOEXEC);
    bool made = ftruncate(model.file, (off_t)(model.pool ? POOL_BYTES : bytes)) == 0;
    int result = made ? map(model, memory) : TT_CUDA_OUT_OF_MEMORY;
    pthread_mutex_unlock(&allocating);
    if (result == 0)
        memset(*memory, 0xcd, TT_MIN(bytes, SIM_DIRTY_BYTES));
    return result;
}

static void remove_block(const void *memory)
{
    pthread_mutex_lock(&sim_lock);
    block **link = link_to(memory);
    block *gone = *link;
    *link = gone ? gone->next : NULL;
    sim_memory_version++;
    pthread_mutex_unlock(&sim_lock);
    free(gone);
}

static bool is_mapping(const void *start, size_t bytes)
{
    block found = block_at(start);
    return found.base == start && found.bytes == bytes && found.kind == MAPPED;
}

void sim_add_mapping(void *start, size_t bytes, int gpu)
{
    add((block){NULL, start, bytes, MAPPED, gpu, -1, .denied = ~0U});
}

bool sim_allow_mapping(void *start, size_t bytes, int gpu)
{
    if (!is_mapping(start, bytes) || !sim_can_map(gpu, block_at(start).gpu))
        return false;
    pthread_mutex_lock(&sim_lock);
    block *found = *link_to(start);
    if (found)
        found->denied &= ~(1U << gpu);
    sim_memory_version++;
    pthread_mutex_unlock(&sim_lock);
    return true;
}

bool sim_remove_mapping(void *start, size_t bytes)
{
    bool exists = is_mapping(start, bytes);
    if (exists)
        remove_block(start);
    return exists;
}

static int release(void *memory, block_kind kind)
{
    block found = block_at(memory);
    if (found.base != memory || found.kind != kind)
        return SIM_INVALID_VALUE;
    sim_drain(sim_current());
    remove_block(memory);
    if (kind != PINNED) {
        syscall(SYS_munmap, found.base, found.bytes);
        close(found.file);
    }
    return 0;
}

int cuMemAlloc_v2(void **memory, size_t bytes)
{
    return allocate(memory, bytes, PLAIN);
}

int cuMemAllocAsync(void **memory, size_t bytes, void *stream)
{
    (void)stream;
    return allocate(memory, bytes, POOLED);
}

int cuMemAllocManaged(void **memory, size_t bytes, unsigned flags)
{
    (void)flags;
    return allocate(memory, bytes, MANAGED);
}

int cuMemFree_v2(void *memory)
{
    block_kind kind = block_at(memory).kind;
    return release(memory, kind <= MANAGED ? kind : PLAIN);
}

/* It sees only this process, and so counts what that keeps alive for others. */
int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = SIM_MEMORY_BYTES;
    pthread_mutex_lock(&sim_lock);
    for (const block *held = blocks; held; held = held->next)
        *free_bytes -= held->kind != PINNED && held->gpu == sim_current()->index ? held->bytes : 0;
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

int cuMemGetAddressRange_v2(void **base, size_t *bytes, const void *address)
{
    block found = block_at(address);
    *base = found.base;
    *bytes = found.bytes;
    return found.base ? 0 : SIM_INVALID_VALUE;
}

/* Only for a whole allocation, whose memory file then stands for the dmabuf. */
int cuMemGetHandleForAddressRange(void *handle, void *memory, size_t bytes, int type,
                                  unsigned long long flags)
{
    block found = block_at(memory);
    if (found.base != memory || found.bytes != bytes || found.kind != PLAIN || found.pool ||
        type != TT_CUDA_DMABUF_HANDLE || flags)
        return SIM_INVALID_VALUE;
    *(int *)handle = fcntl(found.file, F_DUPFD_CLOEXEC, 0);
    return 0;
}

int cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags)
{
    (void)flags;
    if (sim_capture_forbids())
        return SIM_CAPTURE_FORBIDS;
    if (block_at(memory).base)
        return SIM_INVALID_VALUE;
    add((block){NULL, memory, bytes, PINNED, sim_current()->index, -1});
    return 0;
}

size_t sim_pinned_bytes(void)
{
    size_t bytes = 0;
    pthread_mutex_lock(&sim_lock);
    for (const block *each = blocks; each; each = each->next)
        bytes += each->kind == PINNED ? each->bytes : 0;
    pthread_mutex_unlock(&sim_lock);
    return bytes;
}

int cuMemHostUnregister(void *memory)
{
    return release(memory, PINNED);
}

int cuMemHostGetDevicePointer_v2(void **on_device, void *memory, unsigned flags)
{
    (void)flags;
    return cuPointerGetAttribute(on_device, TT_CUDA_POINTER_ON_DEVICE, memory);
}

int cuPointerGetAttribute(void *value, int attribute, const void *address)
{
    block found = block_at(address);
    if (!found.base)
        return SIM_INVALID_VALUE;
    if (attribute == TT_CUDA_POINTER_ON_DEVICE)
        *(const void **)value = address;
    else
        *(int *)value = attribute == TT_CUDA_POINTER_ORDINAL ? found.gpu : found.kind == PLAIN;
    return 0;
}

int cuIpcGetMemHandle(tt_cuda_ipc_handle *handle, void *memory)
{
    block found = block_at(memory);
    if (!found.base || found.kind != PLAIN)
        return SIM_INVALID_VALUE;
    memcpy(handle->bytes, &(exported){getpid(), found.file, found.gpu, found.bytes, found.offset},
           sizeof(exported));
    return 0;
}

int cuIpcOpenMemHandle_v2(void **memory, tt_cuda_ipc_handle handle, unsigned flags)
{
    (void)flags;
    sim_await_frees();
    exported source;
    memcpy(&source, handle.bytes, sizeof source);
    if (source.owner == getpid() || !sim_can_map(sim_current()->index, source.gpu))
        return SIM_NO_PEER_ACCESS;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", source.owner, source.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return SIM_INVALID_HANDLE;
    return map((block){NULL, NULL, source.bytes, IMPORTED, source.gpu, file, source.offset},
               memory);
}

int cuIpcCloseMemHandle(void *memory)
{
    return release(memory, IMPORTED);
}
