/* Tutti's kernels, compiled for the CPU. */
#include "gpu/simulator/primitives.h"

#include "gpu/kernel/bulk.h"
#include "gpu/kernel/direct.h"
#include "gpu/kernel/staged.h"

static void direct_block(const void *argument)
{
    run_direct(argument);
}

static void narrow_block(const void *argument)
{
    run_bulk(argument, TT_GPU_BULK_NARROW);
}

static void wide_block(const void *argument)
{
    run_bulk(argument, TT_GPU_BULK_WIDE);
}

static void staged_block(const void *argument)
{
    run_staged(argument, sim_shared_memory(sizeof(block_shared)));
}

static void carry_block(const void *argument)
{
    run_carry(argument);
}

static void upload_block(const void *argument)
{
    run_upload(argument);
}

static void finish_block(const void *argument)
{
    finish_rank(argument, true);
}

/* The twin of the PTX in tests/gpu/job.c. */
static void store_one_block(const void *argument)
{
    store_release(*(uint64_t *const *)argument, 1, TT_GPU_SCOPE_SYSTEM);
}

static bool staged_waits(const void *argument)
{
    const tt_gpu_arguments *staged = argument;
    return staged->attempt + 1 == staged->attempts;
}

static const sim_kernel kernels[] = {
    {"test_store_one", sizeof(uint64_t *), store_one_block},
    {"tutti_direct", sizeof(tt_gpu_arguments), direct_block},
    {"tutti_narrow", sizeof(tt_gpu_bulk), narrow_block},
    {"tutti_wide", sizeof(tt_gpu_bulk), wide_block},
    {"tutti_staged", sizeof(tt_gpu_arguments), staged_block, staged_waits},
    {"tutti_carry", sizeof(tt_gpu_carry), carry_block},
    {"tutti_upload", sizeof(tt_gpu_upload), upload_block},
    {"tutti_finish", sizeof(tt_gpu_rank), finish_block}};

const sim_kernel *sim_find_kernel(const char *name)
{
    for (size_t i = 0; i < TT_COUNT_OF(kernels); i++)
        if (strcmp(kernels[i].name, name) == 0)
            return &kernels[i];
    return NULL;
}
