/* Deferred freeing. Freeing GPU memory waits for every kernel of the context and blocks all
 * launches meanwhile, so it would deadlock with a kernel that waits for one of them. Resources are
 * therefore retired, and freed only when no kernel of Tutti's can be waiting. */
#ifndef TT_GPU_DEVICE_RESOURCE_H
#define TT_GPU_DEVICE_RESOURCE_H

#include <sys/queue.h>

#include "gpu/device/driver.h"

typedef enum {
    TT_CUDA_MEMORY,
    TT_CUDA_IMPORT,
    TT_CUDA_PIN,
    TT_CUDA_STREAM,
    TT_CUDA_EVENT,
    TT_CUDA_RANGE /* a tt_cuda_range from malloc */
} tt_cuda_object;

typedef struct tt_gpu_resource {
    struct tt_gpu_resource *next;
    void *object;
    size_t mapped_bytes;
    /* A mapping of that many bytes, a driver object in a context, or what `dispose` frees. */
    void *context;
    uint64_t context_id; /* tt_gpu_resource_keep sets it */
    tt_cuda_object kind;
    void (*dispose)(void *object);
} tt_gpu_resource;

/* Any thread may add to a list; it is freed newest first. */
typedef _Atomic(tt_gpu_resource *) tt_gpu_resources;

/* A NULL list retires the resource. If it cannot be listed, it is freed at once. */
tutti_status tt_gpu_resource_keep(tt_gpu_resources *list, tt_gpu_resource resource);

/* Empties `from`, whose resources become the newest of `to`. */
void tt_gpu_resource_move(tt_gpu_resources *from, tt_gpu_resources *to);

/* Takes over the whole list. It never waits for the device. */
void tt_gpu_resource_retire(tt_gpu_resources *list);

/* Frees what is retired, if that is safe now. False if it was not. */
bool tt_gpu_resource_collect(void);

/* Whether no kernel that waits for other ranks is in flight in this process, or about to be. */
bool tt_gpu_resource_can_free(void);

/* A rank that holds off freeing while its kernels wait for peers, or use retired resources. */
typedef struct tt_gpu_free_blocker {
    LIST_ENTRY(tt_gpu_free_blocker) link;
    bool (*is_idle)(void *owner); /* no such kernel is in flight or about to be */
    void *owner;
    bool orphaned;
} tt_gpu_free_blocker;

/* For a blocker that has just stopped being idle, before it launches. */
void tt_gpu_resource_await_collection(void);

/* Lists the blocker, unless it is. An orphan stays until it is next idle; then `owner` is freed. */
void tt_gpu_free_blocker_set(tt_gpu_free_blocker *blocker, bool (*is_idle)(void *owner),
                             void *owner, bool orphaned);
void tt_gpu_free_blocker_remove(tt_gpu_free_blocker *blocker);

#endif
