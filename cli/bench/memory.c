#include "bench/memory.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/cuda.h"
#include "common/fail.h"

#define GIB 1073741824.0

void memory_check_fits(const bench_options *options, int ranks)
{
    if (options->operation->origin == NO_DATA)
        return;
    double largest = 0;
    for (int i = 0; i < options->sizes.count; i++)
        largest = fmax(largest, (double)options->sizes.bytes[i]);
    double needed = largest * options->tensors * ranks * (options->in_place ? 1 : 2);
    double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (needed > present)
        FAIL_USAGE("the buffers of %d ranks would take %.1f GiB, but this machine has %.1f GiB; "
                   "choose smaller --sizes",
                   ranks, needed / GIB, present / GIB);
}

static bool on_gpu(const bench_options *options)
{
    return options->memory == MEMORY_GPU;
}

static char *open_buffer(const bench_options *options, size_t bytes)
{
    if (!options->alloc)
        return on_gpu(options) ? cuda_alloc(bytes) : allocate(bytes, 1);
    void *buffer;
    require_ok(tutti_alloc(&buffer, bytes, on_gpu(options) ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST));
    return buffer;
}

static void close_buffer(const bench_options *options, char *buffer)
{
    if (options->alloc)
        require_ok(tutti_free(buffer));
    else if (on_gpu(options))
        cuda_free(buffer);
    else
        free(buffer);
}

bench_memory memory_open(const bench_options *options, size_t bytes)
{
    bench_memory memory = {.options = options, .stream = TUTTI_HOST};
    memory.used.in = open_buffer(options, bytes);
    memory.used.out = options->in_place ? memory.used.in : open_buffer(options, bytes);
    memory.mirror = memory.used;
    if (on_gpu(options)) {
        memory.mirror.in = allocate(bytes, options->in_place ? 1 : 2);
        memory.mirror.out = memory.mirror.in + (options->in_place ? 0 : bytes);
        memory.stream = cuda_stream_create();
    }
    return memory;
}

void memory_close(bench_memory *memory)
{
    if (on_gpu(memory->options)) {
        cuda_stream_destroy(memory->stream);
        free(memory->mirror.in);
    }
    if (!memory->options->in_place)
        close_buffer(memory->options, memory->used.out);
    close_buffer(memory->options, memory->used.in);
}

void memory_write(const bench_memory *memory, workload *work)
{
    workload_write(work, memory->mirror);
    if (on_gpu(memory->options))
        cuda_copy(memory->used.in, memory->mirror.in, workload_footprint(work), memory->stream);
}

void memory_wait(const bench_memory *memory, tutti_comm *comm)
{
    if (!on_gpu(memory->options))
        return;
    /* tutti_sync first: after a fault it returns the cause, while the stream would block. */
    require_ok(tutti_sync(comm));
    cuda_stream_wait(memory->stream);
}

void memory_check(const bench_memory *memory, const workload *work)
{
    if (on_gpu(memory->options))
        cuda_copy(memory->mirror.out, memory->used.out, workload_footprint(work), memory->stream);
    workload_check(work, memory->mirror, "Tutti");
}
