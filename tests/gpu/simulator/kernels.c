/* Tutti's kernels, compiled for the CPU. */
#include <stdlib.h>

#include "gpu/simulator/primitives.h"

#include "gpu/kernel/bulk.h"
#include "gpu/kernel/courier.h"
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
    static _Thread_local block_shared shared;
    run_staged(argument, &shared);
}

static void upload_block(const void *argument)
{
    run_upload(argument);
}

static void finish_block(const void *argument)
{
    finish_rank(argument);
}

static void courier_block(const void *argument)
{
    static _Thread_local courier_memory shared;
    run_courier(argument, &shared);
}

static bool staged_waits(const void *argument)
{
    const tt_gpu_arguments *staged = argument;
    return staged->attempt + 1 == staged->attempts;
}

static bool courier_waits(const void *argument)
{
    return ((const tt_gpu_courier *)argument)->stays;
}

static const sim_kernel kernels[] = {
    {"tutti_direct", sizeof(tt_gpu_arguments), direct_block},
    {"tutti_narrow", sizeof(tt_gpu_bulk), narrow_block},
    {"tutti_wide", sizeof(tt_gpu_bulk), wide_block},
    {"tutti_staged", sizeof(tt_gpu_arguments), staged_block, staged_waits},
    {"tutti_upload", sizeof(tt_gpu_upload), upload_block},
    {"tutti_finish", sizeof(tt_gpu_rank), finish_block},
    {"tutti_courier", sizeof(tt_gpu_courier), courier_block, courier_waits}};

int cuModuleLoadData(void **module, const void *image)
{
    *module = (void *)image;
    return sim_capture_forbids() ? SIM_CAPTURE_FORBIDS : 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    (void)module;
    for (size_t i = 0; i < TT_COUNT_OF(kernels); i++) {
        *function = (void *)&kernels[i];
        if (strcmp(kernels[i].name, name) == 0)
            return 0;
    }
    return SIM_INVALID_VALUE;
}

static void *run_block(void *block)
{
    this_block = block;
    if (setjmp(this_block->crash) == 0)
        this_block->kernel->run_block(this_block->argument);
    this_block = NULL;
    return NULL;
}

/* Blocks that need not run at once run last to first: a GPU promises no order. */
void sim_run_kernel(sim_context *context, const sim_kernel *kernel, unsigned blocks,
                    const void *argument)
{
    unsigned threads = kernel->blocks_wait && kernel->blocks_wait(argument) ? blocks : 0;
    sim_block states[SIM_SMS];
    pthread_t others[SIM_SMS];
    if (threads > SIM_SMS)
        abort();
    for (unsigned i = blocks; i-- > 0;) {
        sim_block *state = &states[i < threads ? i : 0];
        *state = (sim_block){context, kernel, argument, i, blocks};
        if (i == 0 || i >= threads)
            run_block(state);
        else if (pthread_create(&others[i], NULL, run_block, state) != 0)
            abort();
    }
    for (unsigned i = 1; i < threads; i++)
        pthread_join(others[i], NULL);
}
