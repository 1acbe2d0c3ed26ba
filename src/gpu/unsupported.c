/* The GPU layer of a build without nvcc: host calls work, and GPU calls say why they do not. */
#include <stdlib.h>

#include "gpu/exec/path.h"

struct tt_gpu {
    char unused;
};

tutti_status tt_gpu_support(void)
{
    return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                   "this build of Tutti has no GPU kernels; rebuild it with nvcc on the PATH, or "
                   "pass TUTTI_HOST as the stream for host buffers");
}

tutti_status tt_gpu_choose_device(int index, tt_gpu_device *device)
{
    *device = (tt_gpu_device){0};
    return index == TUTTI_DEVICE_CURRENT ? TUTTI_OK : tt_gpu_support();
}

tutti_status tt_gpu_create(const tt_team *team, const tt_gpu_device *device,
                           const tt_settings *settings, int max_blocks, tt_gpu **gpu)
{
    (void)device, (void)settings, (void)max_blocks;
    tt_gpu_declare_host_rank(team);
    *gpu = malloc(sizeof **gpu);
    return *gpu ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a rank's GPU state");
}

void tt_gpu_destroy(tt_gpu *gpu)
{
    free(gpu);
}

tutti_status tt_gpu_check_call(tt_gpu *gpu, const tt_call *call)
{
    (void)gpu, (void)call;
    return tt_gpu_support();
}

bool tt_gpu_path_is_known(tt_gpu *gpu, const tt_call *call)
{
    (void)gpu, (void)call;
    return false;
}

tutti_status tt_gpu_resolve_path(tt_gpu *gpu, const tt_call *call, bool alone)
{
    (void)gpu, (void)call, (void)alone;
    return tt_gpu_support();
}

bool tt_gpu_is_proxied(const tt_gpu *gpu, const tt_call *call)
{
    (void)gpu, (void)call;
    return false;
}

void tt_gpu_record_collective(tt_gpu *gpu, uint64_t number)
{
    (void)gpu, (void)number;
}

tutti_status tt_gpu_is_captured(const tt_gpu *gpu, const tt_call *call, bool *captured)
{
    (void)gpu, (void)call;
    *captured = false;
    return tt_gpu_support();
}

bool tt_gpu_has_proxy(const tt_gpu *gpu)
{
    (void)gpu;
    return false;
}

tutti_status tt_gpu_private_stream(tt_gpu *gpu, void **stream)
{
    (void)gpu, (void)stream;
    return tt_gpu_support();
}

bool tt_gpu_has_proxied_graphs(const tt_gpu *gpu)
{
    (void)gpu;
    return false;
}

bool tt_gpu_has_proxied_work(const tt_gpu *gpu)
{
    (void)gpu;
    return false;
}

void tt_gpu_await_proxy(tt_gpu *gpu)
{
    (void)gpu;
}

tutti_status tt_gpu_enqueue(const tt_gpu_batch *batches, size_t count)
{
    (void)batches, (void)count;
    return tt_gpu_support();
}

bool tt_gpu_idle(tt_gpu *gpu)
{
    (void)gpu;
    return true;
}

uint64_t tt_gpu_completed(tt_gpu *gpu)
{
    (void)gpu;
    return 0;
}

void tt_gpu_read_totals(tt_gpu *gpu, tt_totals *sum)
{
    (void)gpu, (void)sum;
}

bool tt_gpu_watch(tt_gpu *gpu)
{
    (void)gpu;
    return false;
}

bool tt_gpu_holds_stream(tt_gpu *gpu)
{
    (void)gpu;
    return false;
}

void tt_gpu_release(tt_gpu *gpu)
{
    (void)gpu;
}

void tt_gpu_fail_stream(tt_gpu *gpu)
{
    (void)gpu;
}

tutti_status tt_gpu_alloc(const tt_gpu *on, size_t bytes, void **buffer)
{
    (void)on, (void)bytes, (void)buffer;
    return tt_gpu_support();
}

tutti_status tt_gpu_free(void *buffer)
{
    return TT_FAIL(TUTTI_ERR_ARGUMENT, "%p did not come from tutti_alloc", buffer);
}

tutti_status tt_gpu_register(const void *buffer, size_t bytes)
{
    (void)buffer, (void)bytes;
    return tt_gpu_support();
}

tutti_status tt_gpu_deregister(const void *buffer)
{
    (void)buffer;
    return tt_gpu_support();
}
