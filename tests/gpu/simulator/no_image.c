/* Without nvcc there is no fat binary, and the simulator needs none. */
#include "gpu/device/context.h"

const bool tt_gpu_has_kernels = true;
const unsigned char tt_gpu_image[1];
