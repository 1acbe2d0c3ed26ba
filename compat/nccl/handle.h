/* The state behind an ncclComm_t. NCCL's clients abort a communicator while other threads use it,
 * and query it afterwards. So an ncclComm_t is a slot's index and generation, not an address. A
 * slot is reference-counted, and releasing the last reference destroys the communicator. */
#ifndef NCCL_HANDLE_H
#define NCCL_HANDLE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "errors.h"

/* A handle's conditions. With none set, calls take the fast path. */
enum {
    INITIALIZING = 1, /* no thread has seen its init complete yet */
    BUSY = 2,         /* a job is running with it as parent or child */
    FAILED = 4,       /* with `failure`, an error that libtutti does not know of */
    REVOKED = 8,
    SHRUNK = 16,
    FINALIZED = 32,
    SUSPENDED = 64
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

/* A member's id for a grow. One that was passed to the call outranks one that was only made. */
typedef struct {
    enum { NO_ID, ID_MADE, ID_GIVEN } source;
    ncclUniqueId id;
} grow_id;

typedef struct {
    alignas(64) _Atomic uint64_t state; /* the generation, an open flag and the reference count */
    _Atomic unsigned conditions;
    tutti_comm *_Atomic inner;   /* NULL until its job has made it */
    tutti_comm *_Atomic rebuilt; /* a healthy copy of `inner`, for jobs after a revoke */
    comm_settings settings;

    /* Used only by the thread that issues calls. */
    multiplier *multipliers;
    unsigned multiplier_count;
    unsigned free_multiplier; /* an index plus 1 */
    grow_id next_grow;        /* from ncclCommGetUniqueId */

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

/* A new handle is open, and has one reference for the caller. */
ncclResult_t handle_create(const char *function, comm_settings settings, handle **made);
ncclComm_t handle_to_comm(const handle *self);

/* These two take a reference to the handle, if it is open. */
handle *handle_find(ncclComm_t comm);
ncclResult_t handle_acquire(const char *function, ncclComm_t comm, handle **self);
bool handle_was_issued(ncclComm_t comm);

/* Takes another reference. The caller must already have one. */
void handle_retain(handle *self);
void handle_release(handle *self);

/* Makes later lookups fail. Closing twice is harmless. */
void handle_close(handle *self);
bool handle_is_open(const handle *self);

/* Aborts this rank's unfinished work, if there is any. The caller has exactly one reference. */
void handle_interrupt(handle *self);

/* Stores this thread's last error as the handle's permanent error. */
void handle_fail(handle *self, ncclResult_t result);
ncclResult_t handle_failure(handle *self);

/* Waits until the communicator exists, and no job is running with it. */
ncclResult_t handle_await_jobs(const char *function, handle *self);

/* As handle_await_jobs, and also waits for init. Fails if a `forbidden` condition is set. */
ncclResult_t handle_await_ready(const char *function, handle *self, unsigned forbidden);

/* Counts a collective that was refused, if the handle is one that takes calls. */
void handle_skip(handle *self, const char *operation);

/* A job creates `child` from `parent`, with a reference to each. A parent's jobs run in the order
 * of the sequence numbers that handle_begin_job returns. */
unsigned handle_begin_job(handle *parent, handle *child);
void handle_await_earlier_jobs(handle *parent, unsigned sequence);
void handle_end_job(handle *parent, handle *child);

#endif
