/* libnccl's own use of the CUDA driver. Buffers are host memory only if the process sees no GPU.
 * tutti_gpu_support cannot decide that: the addresses of a GPU that Tutti cannot use must be
 * refused, not read as host memory. */
#ifndef NCCL_DEVICE_H
#define NCCL_DEVICE_H

#include "abi.h"

#define NO_DEVICE (-1)

/* As cudaGetDevice, or NO_DEVICE. */
int device_current(void);

ncclResult_t device_record(const char *function, cudaEvent_t event, cudaStream_t stream);

#endif
