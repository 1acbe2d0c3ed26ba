/* What an ncclComm_t stands for. NCCL's clients abort a communicator while other threads use it,
 * and ask about it afterwards. So an ncclComm_t is a slot's number and generation, not an address,
 * and a slot counts its users: the last one to let go destroys the communicator. */
#ifndef NCCL_HANDLE_H
#define NCCL_HANDLE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "errors.h"

/* With none of these, calls go straight through. */
enum {
    INITIALIZING = 1, /* nobody has yet seen its init end */
    BUSY = 2,         /* a thread is splitting or shrinking it, or making it that way */
    FAILED = 4,       /* with `failure`, of which Tutti knows nothing */
    REVOKED = 8,
    SHRUNK = 16,
    FINALIZED = 32
};

typedef struct {
    int device;
    int max_blocks;
    bool blocking;
} comm_settings;

typedef struct {
    tutti_dtype type;
    bool live;
    bool indirect;  /* `value` is the scalar's address */
    uint64_t value; /* in a free entry, the next free one's index plus 1 */
} multiplier;

typedef struct {
    alignas(64) _Atomic uint64_t state; /* the generation, whether it is open, and the users */
    _Atomic unsigned conditions;
    tutti_comm *_Atomic inner;   /* NULL until a split or shrink has made it */
    tutti_comm *_Atomic rebuilt; /* the same ranks anew, for splits after a revoke */
    comm_settings settings;

    /* The issuing thread's. */
    multiplier *multipliers;
    unsigned multiplier_count;
    unsigned free_multiplier; /* an index plus 1 */

    /* Under the lock. */
    void *registrations; /* a search tree */
    unsigned jobs_started, jobs_ended;
    unsigned next_free;
    ncclResult_t failure;
    char *failure_text;
} handle;

/* The library's one lock. Nothing that may fail or block is called under it. */
void handles_lock(void);
void handles_unlock(void);

/* A new handle is open, and held once for the caller besides. */
ncclResult_t handle_create(const char *function, comm_settings settings, handle **made);
ncclComm_t handle_to_comm(const handle *self);

/* Holds the handle that the caller named, if it is open. */
handle *handle_find(ncclComm_t comm);
ncclResult_t handle_acquire(const char *function, ncclComm_t comm, handle **self);
bool handle_was_issued(ncclComm_t comm);

/* One more hold, by somebody who has one. */
void handle_retain(handle *self);
void handle_release(handle *self);

/* From now on it cannot be found. Closing twice is harmless. */
void handle_close(handle *self);

/* Ends the waits of this rank's unfinished work, if there is any. The caller has one hold. */
void handle_interrupt(handle *self);

/* Makes this thread's latest failure the handle's lasting one. */
void handle_fail(handle *self, ncclResult_t result);
ncclResult_t handle_failure(handle *self);

/* Waits until the communicator exists, and no thread is splitting or shrinking it. */
ncclResult_t handle_await_jobs(const char *function, handle *self);

/* Likewise, and for its init; then fails if it has one of the `forbidden` conditions. */
ncclResult_t handle_await_ready(const char *function, handle *self, unsigned forbidden);

/* Counts a collective that was refused, if the handle is one that takes calls. */
void handle_skip(handle *self, const char *operation);

/* A job makes `child` from `parent`, and holds both. One parent's jobs take turns. */
unsigned handle_begin_job(handle *parent, handle *child);
void handle_await_earlier_jobs(handle *parent, unsigned sequence);
void handle_end_job(handle *parent, handle *child);

#endif
