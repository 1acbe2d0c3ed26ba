/* The messages that a machine's processes send each other over Unix sockets. They travel as they
 * are in memory, since processes of different versions never share a communicator. */
#ifndef TT_SHM_IPC_MESSAGE_H
#define TT_SHM_IPC_MESSAGE_H

#include <stdint.h>

#include "shm/region.h"

typedef enum {
    TT_IPC_SEGMENT = 1, /* to a joining rank, with two descriptors; the same in every version */
    TT_IPC_MAP_HOST,    /* a request to map a region, whose descriptor comes along */
    TT_IPC_MAP_GPU,     /* a request to map a region on `device`, by `handle` */
    TT_IPC_MAPPED,      /* the region is at `address` in the sender, or 0 on failure */
    TT_IPC_UNMAP,
    TT_IPC_UNMAPPED,
    TT_IPC_FILE /* a descriptor for the inbox that `region` and `address` name (shm/inbox.h) */
} tt_ipc_type;

typedef struct {
    uint64_t type;   /* tt_ipc_type */
    uint64_t sender; /* its process's name */
    uint64_t region; /* the owner's serial for it */
    uint64_t address;
    unsigned char device[16];
    unsigned char handle[TT_REGION_HANDLE_BYTES];
} tt_ipc_message;

#endif
