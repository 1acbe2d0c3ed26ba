/* This process's Unix socket, over which the processes of a machine ask each other to map memory.
 * Its random name also identifies the process: the name exists for as long as the process does. */
#ifndef TT_SHM_IPC_H
#define TT_SHM_IPC_H

#include "base/error.h"
#include "shm/ipc_message.h"

/* Counted; each success needs a release, and keeps the control thread running until then.
 * `*process` is the name that other processes know this one by until the last release. */
tutti_status tt_ipc_acquire(uint64_t *process);
void tt_ipc_release(void);

typedef enum { TT_SENT, TT_CONGESTED, TT_UNDELIVERABLE } tt_send_result;

/* Any thread, at any time; does not block. `file` is -1, or a descriptor to pass. */
tt_send_result tt_ipc_send(uint64_t process, tt_ipc_message message, int file);

/* Between an acquire and its release. True only if no socket has that name; a stopped process still
 * has it. */
bool tt_process_has_ended(uint64_t process);

#endif
