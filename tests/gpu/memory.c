/* Kinds of buffers, bad ones, and the memory that the library takes. */
#include <stdlib.h>

#include "gpu/job.h"

#define BUDGET (128 * MIB)
#define SHORT_CALL_BUDGET (4 * MIB + KIB) /* two blocks, and the rank's state */

/* Long enough for zero copy, on a rank that has too few blocks for the low-latency path. */
static void every_kind(gpu_rank *self)
{
    for (int i = 0; i < 2 * CASE_KIND_COUNT; i++) {
        case_spec spec = {(case_kind)(i / 2),       TUTTI_BF16,   TUTTI_SUM,
                          gpu_scale(300007, 40009), .root = 1,    .in_place = i % 2,
                          .misaligned = i % 3 == 0, .gaps = true, .seed = (uint64_t)i};
        case_run(self->comm, &spec, &self->memory);
    }
}

/* Unmapping what the peer has freed waits for this rank's streams, so it must not wait at a gate.
 * Any free of an idle rank also does those that were put off. */
static void finish_frees(gpu_rank *self)
{
    CHECK_OK(tutti_sync(self->comm));
    gpu_barrier(self);
    void *any;
    CHECK_OK(tutti_alloc(&any, 1, TUTTI_MEMORY_GPU));
    CHECK_OK(tutti_free(any));
}

/* Rank 1 comes late, so a send that copies is done at once, and a zero-copy one is not. */
static void registered_memory_is_zero_copy(gpu_rank *self)
{
    size_t count = gpu_scale(MIB, 300 * KIB); /* too long for the flagged protocol */
    int32_t *values = gpu_ints(self, count, self->rank);
    for (int round = 0; round < 2; round++) {
        finish_frees(self);
        gpu_gate gate = {NULL};
        if (self->rank == 0) {
            CHECK_OK(tutti_send(self->comm, values, count, TUTTI_I32, 1, self->stream));
        } else {
            gate = gpu_gate_close(self->stream);
            CHECK_OK(tutti_recv(self->comm, values, count, TUTTI_I32, 0, self->stream));
        }
        if (self->rank == 0 && round == 0) {
            sleep_microseconds(100000);
            CHECK_STATUS(tutti_poll(self->comm), TUTTI_IN_PROGRESS);
        } else if (self->rank == 0) {
            CHECK_OK(tutti_sync(self->comm));
        }
        gpu_barrier(self);
        if (gate.word)
            gpu_gate_open(gate);
        gpu_expect_ints(self, values, count, 0);
        gpu_set_ints(self, values, count, self->rank);
        CHECK_OK(round == 0 ? tutti_deregister(self->arena) : tutti_register(self->arena, 1));
    }
}

static void registered(gpu_rank *self)
{
    every_kind(self);
    registered_memory_is_zero_copy(self);
}

static void bad_buffers(gpu_rank *self)
{
    int32_t on_host[4] = {0};
    int32_t *values = gpu_ints(self, 4, 1);
    int device = 0;
    int reads_pageable = 0;
    CUDA(cuCtxGetDevice, &device);
    CUDA(cuDeviceGetAttribute, &reads_pageable, TT_CUDA_DEVICE_READS_PAGEABLE, device);
    if (!reads_pageable) {
        CHECK_STATUS(
            tutti_allreduce(self->comm, on_host, values, 4, TUTTI_I32, TUTTI_SUM, self->stream),
            TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "TUTTI_HOST");
        CHECK_STATUS(tutti_broadcast(self->comm, values, values, (size_t)1 << 36, TUTTI_I32, 0,
                                     self->stream),
                     TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "ends before");
    }
    CHECK_STATUS(tutti_free(values), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_deregister(values), TUTTI_ERR_ARGUMENT);
    void *vast;
    CHECK_STATUS(tutti_alloc(&vast, (size_t)1 << 44, TUTTI_MEMORY_GPU), TUTTI_ERR_DEVICE);
    CHECK_CONTAINS(tutti_last_error(), "no room");

    tutti_comm *nowhere = NULL;
    tutti_config config = TUTTI_CONFIG_INIT;
    config.device = 99;
    CHECK_STATUS(tutti_init(&nowhere, &config), TUTTI_ERR_DEVICE);
    CHECK_CONTAINS(tutti_last_error(), "no GPU 99");
    CHECK_OK(tutti_destroy(nowhere));

    CHECK_OK(tutti_allreduce(self->comm, values, values, 4, TUTTI_I32, TUTTI_SUM, self->stream));
    gpu_expect_ints(self, values, 4, self->size);
    unsigned char own[16];
    unsigned char reported[16];
    CUDA(cuDeviceGetUuid_v2, own, device);
    CHECK_OK(tutti_device_uuid(self->comm, self->size - 1 - self->rank, reported));
    CHECK(memcmp(own, reported, sizeof own) == 0);
}

static size_t free_memory(const gpu_rank *self)
{
    size_t free_bytes;
    size_t total;
    gpu_barrier(self);
    CUDA(cuMemGetInfo_v2, &free_bytes, &total);
    gpu_barrier(self);
    return free_bytes;
}

static void use_lanes(gpu_rank *self, tutti_comm *comm, size_t count)
{
    case_run(comm, &(case_spec){CASE_ALLREDUCE, TUTTI_BF16, .count = count}, &self->memory);
    for (int distance = 1; distance < self->size; distance++)
        case_run(comm, &(case_spec){CASE_SHIFT, .count = count, .root = distance}, &self->memory);
}

/* The driver keeps some memory after the first cycle, for the kernels and for streams. A rank's
 * state shares a block with the program's small allocations. */
static void budget(gpu_rank *self)
{
    size_t ranks = (size_t)self->size;
    void *small;
    CUDA(cuMemAlloc_v2, &small, KIB);
    for (int cycle = 0; cycle < 3; cycle++) {
        size_t at_first = free_memory(self);
        tutti_comm *comm;
        CHECK_OK(tutti_split(self->comm, 0, 0, &comm, NULL));
        CHECK(free_memory(self) == at_first);
        use_lanes(self, comm, 100);
        size_t for_short_calls = (at_first - free_memory(self)) / ranks;
        use_lanes(self, comm, 2 * MIB);
        size_t for_all = (at_first - free_memory(self)) / ranks;
        CHECK_OK(tutti_destroy(comm));
        size_t at_last = free_memory(self);
        if (self->rank == 0)
            fprintf(stderr, "KiB per rank: %zu for short calls, %zu for all\n",
                    for_short_calls / KIB, for_all / KIB);
        CHECK(for_all <= BUDGET);
        CHECK(cycle == 0 || (for_short_calls <= SHORT_CALL_BUDGET && at_last == at_first));
    }
}

/* More than 2^32 elements. Only the edges and a stretch across 2^32 come back to be compared. */
static void past_four_gibibytes(gpu_rank *self)
{
    size_t count = ((size_t)1 << 32) + 4 * MIB;
    CUDA(cuMemsetD8Async, self->arena, (unsigned char)(self->rank + 1), count + 4, self->stream);
    CHECK_OK(tutti_allreduce(self->comm, self->arena, self->arena, count, TUTTI_U8, TUTTI_SUM,
                             self->stream));
    const int32_t *words = (const int32_t *)self->arena;
    gpu_expect_ints(self, words, MIB, 0x03030303);
    gpu_expect_ints(self, words + count / 4 - 2 * MIB, 2 * MIB, 0x03030303);
    gpu_expect_ints(self, words + count / 4, 1, 0x01010101 * (self->rank + 1));
}

int main(void)
{
    const placement kinds[] = {
        {"tutti_alloc, 3 processes, staged", 3, 1, .path = "staged", .memory = LIBRARY,
         .max_blocks = 2},
        {"a registered pool, 2 processes", 2, 1, .memory = POOLED},
        {"managed memory, 2 threads", 1, 2, .memory = MANAGED, .arena_bytes = 16 * MIB},
        {"pinned host memory, 2 processes", 2, 1, .memory = PINNED, .arena_bytes = 16 * MIB},
        {"registered, processes on 3 GPUs", 3, 1, .gpus = "012", .memory = REGISTERED},
        {"proxy: managed memory", 1, 2, .path = "proxy", .memory = MANAGED,
         .arena_bytes = 16 * MIB},
        {"proxy: pinned host memory", 1, 2, .path = "proxy", .memory = PINNED,
         .arena_bytes = 16 * MIB},
    };
    GPU_RUN_EACH(kinds, every_kind);
    gpu_run(&(placement){"registered, 2 processes", 2, 1, .path = "staged", .transport = "shm",
                         .memory = REGISTERED, .max_blocks = 2},
            registered);
    gpu_run(&(placement){"bad buffers", 1, 2}, bad_buffers);

    const placement measured[] = {
        {"budget, 2 threads", 1, 2},
        {"budget, 2 threads, staged", 1, 2, .path = "staged"},
        {"budget, 6 threads, staged", 1, 6, .path = "staged"},
    };
    GPU_RUN_EACH(measured, budget);

    const placement large[] = {
        {"4 GiB, 2 threads", 1, 2, .arena_bytes = 4200 * MIB},
        {"4 GiB, 2 processes", 2, 1, .arena_bytes = 4200 * MIB},
        {"proxy: 4 GiB, 2 threads", 1, 2, .path = "proxy", .arena_bytes = 4200 * MIB},
    };
    if (gpu_scale(true, false))
        GPU_RUN_EACH(large, past_four_gibibytes);
    else
        fprintf(stderr, "left out, as the simulator would take minutes: calls of 4 GiB\n");
    return 0;
}
