#include "model.h"

/* The batch is small enough to pass as a kernel parameter. */
extern "C" __global__ void run_stage(model *m, const __grid_constant__ batch b, stage which,
                                     int pieces)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pieces)
        run_piece(m, &b, which, i);
}
