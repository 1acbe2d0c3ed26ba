/* The kernels' entry points. */
#include "gpu/kernel/primitives.cuh"

#include "gpu/kernel/bulk.h"
#include "gpu/kernel/direct.h"
#include "gpu/kernel/staged.h"

extern "C" __global__ void __launch_bounds__(TT_GPU_DIRECT_THREADS, TT_GPU_DIRECT_BLOCKS_PER_SM)
    tutti_direct(const __grid_constant__ tt_gpu_arguments arguments)
{
    run_direct(&arguments);
}

extern "C" __global__ void __launch_bounds__(TT_GPU_DIRECT_THREADS, 6)
    tutti_narrow(const __grid_constant__ tt_gpu_bulk bulk)
{
    run_bulk(&bulk, TT_GPU_BULK_NARROW);
}

extern "C" __global__ void __launch_bounds__(TT_GPU_DIRECT_THREADS, 4)
    tutti_wide(const __grid_constant__ tt_gpu_bulk bulk)
{
    run_bulk(&bulk, TT_GPU_BULK_WIDE);
}

extern "C" __global__ void __launch_bounds__(TT_GPU_STAGED_THREADS, 1)
    tutti_staged(const __grid_constant__ tt_gpu_arguments arguments)
{
    __shared__ block_shared shared;
    run_staged(&arguments, &shared);
}

extern "C" __global__ void __launch_bounds__(TT_GPU_DIRECT_THREADS, 6)
    tutti_carry(const __grid_constant__ tt_gpu_carry carry)
{
    run_carry(&carry);
}

extern "C" __global__ void tutti_upload(const __grid_constant__ tt_gpu_upload upload)
{
    run_upload(&upload);
}

extern "C" __global__ void tutti_finish(const __grid_constant__ tt_gpu_rank rank)
{
    finish_rank(&rank, true);
}
