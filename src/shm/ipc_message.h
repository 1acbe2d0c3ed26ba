/* The messages that processes send each other outside shared memory, and their encoding. */
#ifndef TT_SHM_IPC_MESSAGE_H
#define TT_SHM_IPC_MESSAGE_H

#include <stdint.h>

#include "shm/region.h"

typedef enum {
    TT_IPC_SEGMENT = 1, /* to a joining rank, with the segment and the meeting's socket */
    TT_IPC_MAP_HOST,    /* map my region; its file comes along */
    TT_IPC_MAP_GPU,     /* map my region for `device`, by `handle` */
    TT_IPC_MAPPED,      /* your region is at `address` here; 0 if I could not map it */
    TT_IPC_UNMAP,
    TT_IPC_UNMAPPED
} tt_ipc_type;

typedef struct {
    tt_ipc_type type;
    uint64_t sender; /* its process's name */
    uint64_t region; /* the owner's serial for it */
    uint64_t address;
    unsigned char device[16];
    unsigned char handle[TT_REGION_HANDLE_BYTES];
} tt_ipc_message;

#define TT_IPC_MAX_BYTES (32 + 16 + TT_REGION_HANDLE_BYTES)

/* Returns the length. */
size_t tt_ipc_encode(const tt_ipc_message *message, unsigned char bytes[TT_IPC_MAX_BYTES]);

/* False unless `bytes` is exactly what tt_ipc_encode makes of some message. */
bool tt_ipc_decode(const unsigned char *bytes, size_t length, tt_ipc_message *message);

#endif
