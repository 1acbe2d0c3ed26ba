/* A stand-in for libcuda.so.1 that runs Tutti's own kernel source on the CPU, so that the GPU layer
 * is tested where there is no GPU. A stream is a thread, a block has one thread, and GPU memory is
 * shared host memory. It has three GPUs: the first two can map each other, and the third neither.
 * With CUDA_DEVICE_MAX_CONNECTIONS=1, whatever waits in one stream holds up all that came later.
 * Without that variable, four streams that wait after a copy hold up all other copies.
 * A call from the library's control thread ends the process. */
#ifndef TESTS_GPU_SIMULATOR_H
#define TESTS_GPU_SIMULATOR_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "gpu/cuda_api.h"

#define DECLARE(name, ...) int name(__VA_ARGS__);
TEST_CUDA_FUNCTIONS(DECLARE)

#define SIM_GPUS 3
#define SIM_ISOLATED_GPU 2
#define SIM_SMS 4
#define SIM_COPY_QUEUES 4

enum {
    SIM_INVALID_VALUE = 1,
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
    int blocked_copy_queues;
} sim_context;

/* Guards all state but what kernels touch, and is broadcast on at every change. */
extern pthread_mutex_t sim_lock;
extern pthread_cond_t sim_changed;

sim_context *sim_current(void);
bool sim_can_map(int gpu, int other);

/* Whether this thread captures a graph in a mode that forbids allocating and waiting. */
bool sim_capture_forbids(void);

/* Waits while a free has the current context locked. The caller does not hold sim_lock. */
void sim_await_frees(void);

/* Waits for all of the context's work, as freeing memory does. */
void sim_drain(sim_context *context);

typedef enum { SIM_PAGEABLE, SIM_PINNED, SIM_ON_GPU, SIM_TORN } sim_memory;

/* SIM_TORN if the range runs out of its allocation. */
sim_memory sim_memory_of(const void *start, size_t bytes);

typedef struct sim_kernel {
    const char *name;
    size_t argument_bytes;
    void (*run_block)(const void *argument);
    bool (*blocks_wait)(const void *argument); /* so they must run at once */
} sim_kernel;

void sim_run_kernel(sim_context *context, const sim_kernel *kernel, unsigned blocks,
                    const void *argument);

/* Never NULL. */
void *sim_allocate(size_t bytes);

#endif
