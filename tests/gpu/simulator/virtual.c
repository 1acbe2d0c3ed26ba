/* Virtual memory management. Memory is a memory file, whose name has its GPU, and a handle holds a
 * descriptor of it. As with CUDA, a mapping cannot be touched before access is given. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpu/simulator/simulator.h"

#define GRANULARITY ((size_t)2 << 20)
#define FILE_NAME "simulated GPU "

typedef struct {
    int file;
    int gpu;
    size_t bytes;
    bool is_exportable;
} physical;

static atomic_size_t reserved_bytes;

size_t sim_reserved_bytes(void)
{
    return reserved_bytes;
}

/* The raw system call, as in memory.c. */
static void *map_inaccessible(void *start, size_t bytes, long flags, long file)
{
    return (void *)syscall(SYS_mmap, start, bytes, (long)PROT_NONE, flags, file, 0L);
}

int cuMemGetAllocationGranularity(size_t *bytes, const tt_cuda_allocation *properties, int which)
{
    (void)properties, (void)which;
    *bytes = GRANULARITY;
    return 0;
}

int cuMemAddressReserve(void **start, size_t bytes, size_t alignment, void *wanted,
                        unsigned long long flags)
{
    (void)alignment;
    if (!sim_has_virtual_memory() || bytes % GRANULARITY || wanted || flags)
        return SIM_INVALID_VALUE;
    *start = map_inaccessible(NULL, bytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (*start == MAP_FAILED)
        return TT_CUDA_OUT_OF_MEMORY;
    reserved_bytes += bytes;
    return 0;
}

int cuMemAddressFree(void *start, size_t bytes)
{
    if (sim_memory_of(start, 1) != SIM_PAGEABLE)
        return SIM_INVALID_VALUE;
    reserved_bytes -= bytes;
    return (int)syscall(SYS_munmap, start, bytes);
}

static int new_handle(uint64_t *memory, physical model)
{
    if (model.file < 0)
        return TT_CUDA_OUT_OF_MEMORY;
    physical *made = sim_allocate(sizeof *made);
    *made = model;
    *memory = (uintptr_t)made;
    return 0;
}

int cuMemCreate(uint64_t *memory, size_t bytes, const tt_cuda_allocation *properties,
                unsigned long long flags)
{
    if (!sim_has_virtual_memory() || bytes % GRANULARITY || flags ||
        properties->type != TT_CUDA_PINNED || !sim_has_gpu(properties->device))
        return SIM_INVALID_VALUE;
    int result = sim_admit_allocation(bytes);
    if (result != 0)
        return result;
    char name[32];
    snprintf(name, sizeof name, FILE_NAME "%d", properties->device);
    char dirt[SIM_DIRTY_BYTES];
    memset(dirt, 0xcd, sizeof dirt);
    int file = memfd_create(name, MFD_CLOEXEC);
    if (file >= 0 && (write(file, dirt, sizeof dirt) < 0 || ftruncate(file, (off_t)bytes) != 0))
        abort();
    return new_handle(memory, (physical){file, properties->device, bytes,
                                         properties->handle_types == TT_CUDA_AS_FILE});
}

int cuMemRelease(uint64_t memory)
{
    physical *held = (physical *)(uintptr_t)memory;
    close(held->file);
    free(held);
    return 0;
}

int cuMemMap(void *start, size_t bytes, size_t offset, uint64_t memory, unsigned long long flags)
{
    const physical *held = (physical *)(uintptr_t)memory;
    if (offset || flags || bytes != held->bytes || sim_memory_of(start, 1) != SIM_PAGEABLE ||
        map_inaccessible(start, bytes, MAP_SHARED | MAP_FIXED, held->file) != start)
        return SIM_INVALID_VALUE;
    sim_add_mapping(start, bytes, held->gpu);
    return 0;
}

/* Unlike a free, it waits for no kernel: one that still runs there crashes. */
int cuMemUnmap(void *start, size_t bytes)
{
    if (!sim_remove_mapping(start, bytes))
        return SIM_INVALID_VALUE;
    map_inaccessible(start, bytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
    return 0;
}

int cuMemSetAccess(void *start, size_t bytes, const tt_cuda_access *access, size_t count)
{
    sim_await_frees();
    if (count != 1 || access->flags != TT_CUDA_READ_WRITE ||
        !sim_allow_mapping(start, bytes, access->device))
        return SIM_INVALID_VALUE;
    return mprotect(start, bytes, PROT_READ | PROT_WRITE);
}

int cuMemExportToShareableHandle(void *handle, uint64_t memory, int type, unsigned long long flags)
{
    const physical *held = (physical *)(uintptr_t)memory;
    if (!held->is_exportable || type != TT_CUDA_AS_FILE || flags)
        return SIM_INVALID_VALUE;
    *(int *)handle = fcntl(held->file, F_DUPFD_CLOEXEC, 0);
    return *(int *)handle < 0 ? TT_CUDA_OUT_OF_MEMORY : 0;
}

int cuMemImportFromShareableHandle(uint64_t *memory, void *handle, int type)
{
    int file = (int)(intptr_t)handle;
    char path[32];
    char target[64] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    const char *name =
        readlink(path, target, sizeof target - 1) > 0 ? strstr(target, FILE_NAME) : NULL;
    if (!name || type != TT_CUDA_AS_FILE)
        return SIM_INVALID_HANDLE;
    return new_handle(memory,
                      (physical){fcntl(file, F_DUPFD_CLOEXEC, 0), name[strlen(FILE_NAME)] - '0',
                                 (size_t)lseek(file, 0, SEEK_END)});
}
