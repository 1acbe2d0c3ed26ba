/* Descriptors that other processes pass to a rank. The control thread keeps each in the rank's
 * inbox until the rank has used it, and closes those for which no inbox is open. */
#ifndef TT_SHM_INBOX_H
#define TT_SHM_INBOX_H

#include <sys/queue.h>

#include "shm/ipc.h"

typedef struct {
    uint64_t segment; /* its serial */
    uint32_t rank;
} tt_inbox_name;

/* Starts as zeros, and must not move while it is open. */
typedef struct tt_inbox {
    LIST_ENTRY(tt_inbox) link;
    tt_inbox_name name;
    struct tt_inbox_item *items;
    bool is_open;
    bool has_dropped; /* a descriptor, for lack of memory */
} tt_inbox;

/* Each does nothing if the inbox is in that state. */
void tt_inbox_open(tt_inbox *inbox, tt_inbox_name name);
void tt_inbox_close(tt_inbox *inbox);

/* Passes a copy of `file`, without blocking. One that is sent will arrive. */
tt_send_result tt_inbox_send(uint64_t process, tt_inbox_name name, uint32_t key, int file);

/* False until it has arrived. Then `file` is open until it is discarded, or is -1 if this process
 * had no descriptor or memory left. */
bool tt_inbox_find(tt_inbox *inbox, uint32_t key, int *file);
void tt_inbox_discard(tt_inbox *inbox, uint32_t key);

/* For the control thread. Takes over `file`. */
void tt_inbox_deliver(const tt_ipc_message *message, int file);

#endif
