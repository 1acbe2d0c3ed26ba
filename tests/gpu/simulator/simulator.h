/* A stand-in for libcuda.so.1 that runs Tutti's own kernel source on the CPU, so that the GPU layer
 * is tested where there is no GPU. A stream is a thread, a warp is a fiber, and GPU memory is
 * shared host memory. topology.c describes its GPUs.
 * With CUDA_DEVICE_MAX_CONNECTIONS=1, whatever waits in one stream holds up all that came later.
 * A call from the library's control thread or proxy ends the process. */
#ifndef TESTS_GPU_SIMULATOR_H
#define TESTS_GPU_SIMULATOR_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "gpu/cuda_api.h"
#include "gpu/simulator/traffic.h"

#define DECLARE(name, ...) int name(__VA_ARGS__);
TEST_CUDA_FUNCTIONS(DECLARE)

#define SIM_MEMORY_BYTES ((size_t)64 << 30)
#define SIM_DIRTY_BYTES ((size_t)64 << 10) /* fresh GPU memory is not zero */
#define SIM_WARP_THREADS 32
#define SIM_MAX_BLOCK_THREADS 1024
#define SIM_POLL_MICROSECONDS 20

enum {
    SIM_INVALID_VALUE = 1,
    SIM_INVALID_DEVICE = 101,
    SIM_INVALID_CONTEXT = 201,
    SIM_NO_PEER_ACCESS = 217,
    SIM_INVALID_HANDLE = 400,
    SIM_LAUNCH_FAILED = 719,
    SIM_CAPTURE_FORBIDS = 900
};

typedef struct {
    int index;
    atomic_bool crashed;
    int freeing; /* threads that wait for all its work; queries and launches wait meanwhile */
    struct sim_stream *legacy_stream;
    uint64_t queued; /* operations that have entered its only hardware queue ... */
    uint64_t passed; /* ... and those that no longer hold it up */
    uint64_t word;   /* a variable of the kernels' module */
    atomic_bool starts_grid;
    atomic_int kept_sms; /* by blocks that wait */
} sim_context;

/* Guards all state but what kernels touch, and is broadcast on at every change. */
extern pthread_mutex_t sim_lock;
extern pthread_cond_t sim_changed;

sim_context *sim_current(void);

/* Of each GPU: TESTS_GPU_SMS, or 8. */
int sim_sms(void);

/* Tests find these with dlsym. The host memory that this process has registered, and the GPU
 * addresses that it has reserved. */
size_t sim_pinned_bytes(void);
size_t sim_reserved_bytes(void);

/* From now on, this process's GPUs have no room for any allocation. */
void sim_exhaust_memory(void);

bool sim_has_gpu(int gpu);
bool sim_has_virtual_memory(void);
bool sim_can_map(int gpu, int other);
bool sim_loses_writes(int gpu, int owner);
bool sim_loses_any_writes(void);

/* Whether this thread captures a graph in a mode that forbids allocating and waiting. */
bool sim_capture_forbids(void);

/* Waits while a free has the current context locked. The caller does not hold sim_lock. */
void sim_await_frees(void);

/* Waits for all of the context's work, as freeing memory does. */
void sim_drain(sim_context *context);

/* With TESTS_GPU_ALLOCATION_WAITS, drains the contexts of the other GPUs, as an allocation may that
 * the driver maps into them. */
void sim_await_other_gpus(void);

typedef enum { SIM_PAGEABLE, SIM_PINNED, SIM_ON_GPU, SIM_TORN } sim_memory;

/* SIM_TORN if the range runs out of its allocation. */
sim_memory sim_memory_of(const void *start, size_t bytes);

/* An allocation, or the gap between two. */
typedef struct {
    uintptr_t start;
    uintptr_t end;
    int owner; /* a GPU, or SIM_HOST */
    bool is_pageable;
    unsigned denied; /* a bit for each GPU that has not been given access */
} sim_region;

sim_region sim_region_at(const void *address);

/* The driver's result, after the waits of an allocation. */
int sim_admit_allocation(size_t bytes);

/* For virtual.c. False unless the range is one whole mapping, which that GPU can reach. */
void sim_add_mapping(void *start, size_t bytes, int gpu);
bool sim_allow_mapping(void *start, size_t bytes, int gpu);
bool sim_remove_mapping(void *start, size_t bytes);

/* Grows whenever the regions change. */
extern _Atomic uint64_t sim_memory_version;

typedef struct sim_kernel {
    const char *name;
    size_t argument_bytes;
    void (*run_block)(const void *argument);
    bool (*blocks_wait)(const void *argument); /* so they must run at once */
} sim_kernel;

/* NULL if there is none. */
const sim_kernel *sim_find_kernel(const char *name);

typedef struct {
    sim_context *context;
    const sim_kernel *kernel;
    unsigned blocks;
    unsigned threads; /* of a block, as a GPU counts them */
    const void *argument;
} sim_launch;

void sim_run_kernel(const sim_launch *launch);

/* Never NULL. */
void *sim_allocate(size_t bytes);

#endif
