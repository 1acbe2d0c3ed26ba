/* Buffers that are allocated or registered. */
#ifndef NCCL_BUFFERS_H
#define NCCL_BUFFERS_H

#include "handle.h"

/* A communicator's registrations end with it. */
void buffers_drop_registrations(handle *comm);

#endif
