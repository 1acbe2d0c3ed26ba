/* GPU memory that other processes can map. */
#ifndef TT_GPU_EXEC_MEMORY_H
#define TT_GPU_EXEC_MEMORY_H

#include "gpu/gpu.h"

/* A replay lends a buffer at the address that a peer mapped it at for the capture. This keeps those
 * mappings for as long as the graph that the stream captures. The context is entered. */
tutti_status tt_gpu_memory_retain_in_graph(const void *address, void *stream);

#endif
