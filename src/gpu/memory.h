/* GPU memory that other processes can map. */
#ifndef TT_GPU_MEMORY_H
#define TT_GPU_MEMORY_H

/* From now on the control thread maps other processes' GPU regions when they ask. */
void tt_gpu_memory_accept_regions(void);

#endif
