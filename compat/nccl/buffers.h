/* Buffers that are allocated or registered. */
#ifndef NCCL_BUFFERS_H
#define NCCL_BUFFERS_H

#include "handle.h"

/* Deregisters everything, when the communicator is destroyed. */
void buffers_drop_registrations(handle *comm);

#endif
