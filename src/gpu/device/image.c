/* Embeds the kernels' fat binary. A build with nvcc defines its path. */
#include "gpu/device/context.h"

#ifdef TT_GPU_IMAGE_PATH
const bool tt_gpu_has_kernels = true;
__asm__(".section .rodata\n"
        ".balign 16\n"
        ".globl tt_gpu_image\n"
        ".hidden tt_gpu_image\n"
        "tt_gpu_image:\n"
        ".incbin \"" TT_GPU_IMAGE_PATH "\"\n"
        ".previous\n");
#else
const bool tt_gpu_has_kernels = false;
const unsigned char tt_gpu_image[1];
#endif
