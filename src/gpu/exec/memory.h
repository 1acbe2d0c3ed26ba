/* GPU memory that other processes can map. */
#ifndef TT_GPU_EXEC_MEMORY_H
#define TT_GPU_EXEC_MEMORY_H

#include "gpu/gpu.h"

/* A graph replays the zero-copy addresses of its capture, so this keeps the peers' mappings of the
 * buffer while the graph exists. The context is entered. */
tutti_status tt_gpu_memory_retain_in_graph(const void *address, void *stream);

#endif
