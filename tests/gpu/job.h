/* Runs a function as ranks that are placed on GPUs, real or simulated, in a given way. */
#ifndef TESTS_GPU_JOB_H
#define TESTS_GPU_JOB_H

#include <pthread.h>

#include "gpu/cuda_api.h"
#include "support/case.h"
#include "support/check.h"
#include "support/ranks.h"

#define CUDA_MEMBER(name, ...) int (*(name))(__VA_ARGS__);
extern struct cuda_driver {
    TEST_CUDA_FUNCTIONS(CUDA_MEMBER)
} cuda;

#define CUDA(name, ...)                                                                            \
    do {                                                                                           \
        int result_ = cuda.name(__VA_ARGS__);                                                      \
        if (result_ != 0)                                                                          \
            FAIL("%s failed with CUDA error %d", #name, result_);                                  \
    } while (0)

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

typedef enum { OWN_STREAMS, SHARED_STREAM, LEGACY_STREAM, PER_THREAD_STREAMS } stream_use;
typedef enum { PLAIN, REGISTERED, LIBRARY, POOLED, MANAGED, PINNED } memory_use;

typedef struct {
    const char *name;
    int processes;
    int threads; /* in each */
    stream_use streams;
    const char *path;      /* TUTTI_GPU_PATH */
    const char *algorithm; /* TUTTI_ALGO */
    const char *transport; /* TUTTI_TRANSPORT; NULL leaves it as the environment has it */
    const char *machines;  /* a letter per process; NULL puts all on one */
    bool fabric;           /* joins the machines, by its tcp provider */
    const char *gpus;      /* a digit per rank; NULL puts all on the first */
    const char *topology;  /* TESTS_GPU_TOPOLOGY: see simulator/topology.c. Real GPUs ignore it. */
    const char *sms;       /* TESTS_GPU_SMS, likewise */
    memory_use memory;
    size_t arena_bytes; /* 0 for the default */
    int max_blocks;     /* of odd ranks */
    double timeout;     /* each is 0 for the default */
    double peer_timeout;
    bool late_device;      /* it is selected after init */
    bool no_comm;          /* the body makes its own communicator */
    bool logs;             /* at the level of TUTTI_LOG=info */
    bool counts_traffic;   /* see simulator/traffic.h */
    bool allocation_waits; /* for the kernels of the process's other simulated GPUs */
    bool one_queue;        /* all of a process's streams share a hardware queue */
    uint64_t host_ranks;   /* bit r: process r has host memory, and never loads the driver */
    bool hides_gpus;       /* from those processes */
    uint64_t killed_ranks; /* as in rank_options */
} placement;

typedef struct {
    int rank;
    int size;
    const placement *place;
    const tutti_id *id;
    tutti_comm *comm;
    void *stream;
    /* Buffers come from one allocation: freeing GPU memory would wait for other ranks' kernels. */
    test_memory memory;
    char *arena;
    size_t arena_used;
    size_t arena_buffers;
    void *barrier;
} gpu_rank;

typedef void gpu_body(gpu_rank *self);

/* Skips the test if there is no GPU. A placement that needs more GPUs than exist is left out,
 * and so is one whose name lacks the text in TESTS_GPU_ONLY, if that is set. */
void gpu_run(const placement *place, gpu_body *body);
void gpu_run_each(const placement *places, size_t count, gpu_body *body);

/* As gpu_run, but returns what was written to stderr, which the caller frees. */
char *gpu_run_for_log(const placement *place, gpu_body *body);

#define GPU_RUN_EACH(places, body) gpu_run_each(places, COUNT_OF(places), body)

/* Gives each body a fresh communicator and an empty arena, so that they share one process start. */
void gpu_run_fresh_comms(gpu_rank *self, gpu_body *const *bodies, size_t count);

#define GPU_RUN_FRESH_COMMS(self, bodies) gpu_run_fresh_comms(self, bodies, COUNT_OF(bodies))

bool gpu_is_simulated(void);

/* Skips the test unless the simulator can count, and lose, what kernels write. */
void gpu_require_traced_kernels(void);

/* `real` on a GPU, and `simulated` on the far slower simulator. */
size_t gpu_scale(size_t real, size_t simulated);

/* Whether the placement's GPU collectives go through the proxy. With TUTTI_TRANSPORT=tcp all do. */
bool gpu_is_proxied(const placement *place);

static inline bool gpu_is_host_rank(const gpu_rank *self)
{
    return self->stream == TUTTI_HOST;
}

/* As case_prepare and case_run. A host rank has a host scalar where the others have a GPU's. */
op_case *gpu_prepare(gpu_rank *self, case_spec spec);
void gpu_run_case(gpu_rank *self, case_spec spec);

#define GPU_THREAD_PATH_BYTES 64

/* The path of a file in /proc for one of this process's proxy threads. False if there is none. */
bool gpu_find_proxy_file(const char *name, char path[GPU_THREAD_PATH_BYTES]);

/* A barrier that does not use the library. */
void gpu_barrier(const gpu_rank *self);

void gpu_select(int gpu);

/* job_memory.c */

/* Sets `memory` and `arena`, once the rank has its GPU and its stream. */
void gpu_arena_open(gpu_rank *self);
void gpu_arena_close(gpu_rank *self);

/* Host memory that kernels can reach. It is never freed. */
void *gpu_pinned_memory(size_t bytes);

/* `count` 32-bit integers from the arena, each set to `value`. */
int32_t *gpu_ints(gpu_rank *self, size_t count, int32_t value);
void gpu_set_ints(gpu_rank *self, int32_t *ints, size_t count, int32_t value);
void gpu_expect_ints(gpu_rank *self, const int32_t *ints, size_t count, int32_t value);

/* job_streams.c */

void *gpu_new_stream(void);

/* Ends the stream's capture, and makes its graph runnable. */
void *gpu_end_capture(void *stream);

/* A kernel of the test's own: one block of 1024 threads, which only sets a word. */
typedef struct {
    void *function;
    uint64_t *word;
} gpu_kernel;

/* Loading may wait for the kernels that run. */
gpu_kernel gpu_kernel_load(void);
void gpu_kernel_launch(gpu_kernel kernel, void *stream);
bool gpu_kernel_has_run(gpu_kernel kernel);

/* Holds a stream until it is opened. */
typedef struct {
    uint64_t *word;
} gpu_gate;

gpu_gate gpu_gate_close(void *stream);
void gpu_gate_open(gpu_gate gate);

/* The two halves of gpu_gate_close, of which only the second may be captured. */
gpu_gate gpu_gate_new(void);
void gpu_gate_await(gpu_gate gate, void *stream);

/* In a moment, by a thread that the caller joins. */
pthread_t gpu_gate_open_later(gpu_gate gate);

#endif
