/* The control thread: one per process, running while any communicator of several ranks exists. It
 * sleeps on the process's socket, answers other processes, and wakes regularly for its watchers. */
#ifndef TT_SHM_IPC_H
#define TT_SHM_IPC_H

#include "base/clock.h"
#include "shm/ipc_message.h"

#define TT_CONTROL_TICK (50 * TT_MILLISECOND)

/* A longer gap between two looks at the clock means that this process was stopped. */
#define TT_MAX_ELAPSED (300 * TT_MILLISECOND)

typedef struct tt_watcher {
    struct tt_watcher *next;
    /* `elapsed` leaves out time in which this process was stopped: nobody is late for that. */
    void (*tick)(struct tt_watcher *watcher, int64_t elapsed);
} tt_watcher;

/* Counted; each success needs a release. `*process` is the name that other processes know this one
 * by until the last release. */
tutti_status tt_ipc_acquire(uint64_t *process);
void tt_ipc_release(void);

/* Between an acquire and its release. Once removal returns, the watcher is not running. */
void tt_control_add_watcher(tt_watcher *watcher);
void tt_control_remove_watcher(tt_watcher *watcher);

typedef enum { TT_DELIVERED, TT_CONGESTED, TT_UNDELIVERABLE } tt_delivery;

/* Any thread, at any time; it does not wait. `file` is -1 or goes along. */
tt_delivery tt_ipc_send(uint64_t process, tt_ipc_message message, int file);

/* Between an acquire and its release. True only if the kernel says that nobody has that name; a
 * stopped process still has it. */
bool tt_process_has_ended(uint64_t process);

#endif
