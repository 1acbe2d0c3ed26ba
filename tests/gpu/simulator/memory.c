/* GPU memory is a memory file, which other processes open through /proc. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpu/simulator/simulator.h"

#define TOTAL_BYTES ((size_t)64 << 30)
#define DIRTY_BYTES ((size_t)64 << 10) /* fresh GPU memory is not zero */

typedef enum { PLAIN, POOLED, MANAGED, IMPORTED, PINNED } block_kind;

typedef struct block {
    struct block *next;
    char *base;
    size_t bytes;
    block_kind kind;
    int gpu;
    int file;
} block;

typedef struct {
    pid_t owner;
    int file;
    int gpu;
    size_t bytes;
} exported;

static block *blocks;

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

static void add(block model)
{
    block *added = sim_allocate(sizeof *added);
    pthread_mutex_lock(&sim_lock);
    *added = model;
    added->next = blocks;
    blocks = added;
    pthread_mutex_unlock(&sim_lock);
}

/* ThreadSanitizer takes mmap for a write, and cannot see that another process orders it before the
 * kernels' reads. The system call says nothing to it. */
static int map(block model, void **memory)
{
    model.base = (char *)syscall(SYS_mmap, NULL, model.bytes, (long)(PROT_READ | PROT_WRITE),
                                 (long)MAP_SHARED, (long)model.file, 0L);
    if (model.base == MAP_FAILED) {
        close(model.file);
        return TT_CUDA_OUT_OF_MEMORY;
    }
    add(model);
    *memory = model.base;
    return 0;
}

static int allocate(void **memory, size_t bytes, block_kind kind)
{
    if (!sim_current())
        return SIM_INVALID_CONTEXT;
    if (sim_capture_forbids())
        return SIM_CAPTURE_FORBIDS;
    if (sim_current()->crashed)
        return SIM_LAUNCH_FAILED;
    int file = bytes <= TOTAL_BYTES ? memfd_create("simulated GPU", MFD_CLOEXEC) : -1;
    if (file < 0 || ftruncate(file, (off_t)bytes) != 0)
        return TT_CUDA_OUT_OF_MEMORY;
    int result = map((block){NULL, NULL, bytes, kind, sim_current()->index, file}, memory);
    if (result == 0)
        memset(*memory, 0xcd, bytes < DIRTY_BYTES ? bytes : DIRTY_BYTES);
    return result;
}

static int release(void *memory, block_kind kind)
{
    block found = block_at(memory);
    if (found.base != memory || found.kind != kind)
        return SIM_INVALID_VALUE;
    sim_drain(sim_current());
    pthread_mutex_lock(&sim_lock);
    block **link = link_to(memory);
    block *gone = *link;
    *link = gone ? gone->next : NULL;
    pthread_mutex_unlock(&sim_lock);
    free(gone);
    if (kind != PINNED) {
        munmap(found.base, found.bytes);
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

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = TOTAL_BYTES;
    pthread_mutex_lock(&sim_lock);
    for (const block *held = blocks; held; held = held->next)
        *free_bytes -= held->kind <= MANAGED ? held->bytes : 0;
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
    else if (attribute == TT_CUDA_POINTER_MEMORY_TYPE)
        *(int *)value = found.kind == PINNED ? TT_CUDA_HOST_MEMORY : TT_CUDA_DEVICE_MEMORY;
    else if (attribute == TT_CUDA_POINTER_MANAGED)
        *(int *)value = found.kind == MANAGED;
    else
        *(int *)value = attribute == TT_CUDA_POINTER_ORDINAL ? found.gpu : found.kind == PLAIN;
    return 0;
}

int cuIpcGetMemHandle(tt_cuda_ipc_handle *handle, void *memory)
{
    block found = block_at(memory);
    if (!found.base || found.kind != PLAIN)
        return SIM_INVALID_VALUE;
    memcpy(handle->bytes, &(exported){getpid(), found.file, found.gpu, found.bytes},
           sizeof(exported));
    return 0;
}

int cuIpcOpenMemHandle_v2(void **memory, tt_cuda_ipc_handle handle, unsigned flags)
{
    (void)flags;
    exported source;
    memcpy(&source, handle.bytes, sizeof source);
    if (source.owner == getpid() || !sim_can_map(sim_current()->index, source.gpu))
        return SIM_NO_PEER_ACCESS;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", source.owner, source.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return SIM_INVALID_HANDLE;
    return map((block){NULL, NULL, source.bytes, IMPORTED, source.gpu, file}, memory);
}

int cuIpcCloseMemHandle(void *memory)
{
    return release(memory, IMPORTED);
}
