/* The little that this library asks the CUDA driver itself. */
#ifndef NCCL_DEVICE_H
#define NCCL_DEVICE_H

#include "abi.h"

#define NO_DEVICE (-1)

/* How many GPUs this process sees. With none, all buffers are host memory. */
int device_count(void);

/* As cudaGetDevice, or NO_DEVICE. */
int device_current(void);

ncclResult_t device_record(const char *function, cudaEvent_t event, cudaStream_t stream);

#endif
