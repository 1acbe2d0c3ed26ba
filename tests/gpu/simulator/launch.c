/* Runs a kernel's blocks on the multiprocessors. A block that waits for others has a thread, and
 * keeps a multiprocessor to itself. Any other block is brief, and only needs one to be free. Each
 * process has all of them, as if the GPU were time-sliced. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/simulator/block.h"

#define PROTECTION_KEYS 16

typedef struct {
    const sim_launch *launch;
    unsigned index;
    pthread_t thread;
} waiting_block;

/* Relaxed: any ordering here would hide races between blocks from ThreadSanitizer. */
static void await_multiprocessor(sim_context *context, bool keeps)
{
    for (;;) {
        int kept = atomic_load_explicit(&context->kept_sms, memory_order_relaxed);
        if (kept == sim_sms())
            usleep(SIM_POLL_MICROSECONDS);
        else if (!keeps ||
                 atomic_compare_exchange_weak_explicit(&context->kept_sms, &kept, kept + 1,
                                                       memory_order_relaxed, memory_order_relaxed))
            return;
    }
}

static bool has_protection_keys;

static void probe_protection_keys(void)
{
    has_protection_keys = pkey_free(pkey_alloc(0, PKEY_DISABLE_ACCESS)) == 0;
}

/* The strict libfabric provider closes GPU memory to all threads but those that run kernels. */
static void run_block(const sim_launch *launch, unsigned index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, probe_protection_keys);
    for (int key = 1; has_protection_keys && key < PROTECTION_KEYS; key++)
        pkey_set(key, 0);
    sim_run_block(launch, index);
}

static void *run_waiting_block(void *argument)
{
    const waiting_block *block = argument;
    sim_context *context = block->launch->context;
    run_block(block->launch, block->index);
    atomic_fetch_sub_explicit(&context->kept_sms, 1, memory_order_relaxed);
    return NULL;
}

/* As on a GPU, all of a grid's blocks start before any of the next grid's. */
static void run_at_once(const sim_launch *launch)
{
    while (atomic_exchange_explicit(&launch->context->starts_grid, true, memory_order_relaxed))
        usleep(SIM_POLL_MICROSECONDS);
    waiting_block *blocks = sim_allocate(launch->blocks * sizeof *blocks);
    for (unsigned i = launch->blocks; i-- > 0;) {
        blocks[i] = (waiting_block){launch, i};
        await_multiprocessor(launch->context, true);
        if (i > 0 && pthread_create(&blocks[i].thread, NULL, run_waiting_block, &blocks[i]) != 0)
            abort();
    }
    atomic_store_explicit(&launch->context->starts_grid, false, memory_order_relaxed);
    run_waiting_block(&blocks[0]);
    for (unsigned i = 1; i < launch->blocks; i++)
        pthread_join(blocks[i].thread, NULL);
    free(blocks);
}

/* Last to first: a GPU promises no order. */
static void run_one_by_one(const sim_launch *launch)
{
    for (unsigned i = launch->blocks; i-- > 0;) {
        await_multiprocessor(launch->context, false);
        run_block(launch, i);
    }
}

void sim_run_kernel(const sim_launch *launch)
{
    if (launch->kernel->blocks_wait && launch->kernel->blocks_wait(launch->argument))
        run_at_once(launch);
    else
        run_one_by_one(launch);
}
