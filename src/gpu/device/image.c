/* Embeds the kernels' fat binary, whose path the build defines. */
#include "gpu/device/context.h"

__asm__(".section .rodata\n"
        ".balign 16\n"
        ".globl tt_gpu_image\n"
        ".hidden tt_gpu_image\n"
        "tt_gpu_image:\n"
        ".incbin \"" TT_GPU_IMAGE_PATH "\"\n"
        ".previous\n");
