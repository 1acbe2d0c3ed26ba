/* The atomics here are sequentially consistent: a revoking thread sets a condition and then reads
 * the reference count, while a caller takes a reference and then reads the conditions. */
#include "handle.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "buffers.h"

#define MAX_HANDLES 65536
#define GENERATION (UINT64_C(1) << 32)
#define OPEN (UINT64_C(1) << 31)
#define REFERENCES (OPEN - 1)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t job_ended = PTHREAD_COND_INITIALIZER;
static handle slots[MAX_HANDLES]; /* pages that were never used cost nothing */
static unsigned slots_used;
static unsigned first_free; /* an index plus 1 */

void handles_lock(void)
{
    pthread_mutex_lock(&lock);
}

void handles_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void reset_in_child(void)
{
    pthread_cond_init(&job_ended, NULL);
    handles_unlock();
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
    pthread_atfork(handles_lock, handles_unlock, reset_in_child);
}

ncclResult_t handle_create(const char *function, comm_settings settings, handle **made)
{
    handle *self = NULL;
    handles_lock();
    if (first_free) {
        self = &slots[first_free - 1];
        first_free = self->next_free;
    } else if (slots_used < MAX_HANDLES) {
        self = &slots[slots_used++];
    }
    handles_unlock();
    if (!self)
        return REFUSE(ncclInvalidUsage, function,
                      "this process has %d communicators, which is the most", MAX_HANDLES);
    self->settings = settings;
    self->next_grow = (grow_id){NO_ID};
    self->conditions = INITIALIZING;
    self->state += GENERATION + OPEN + 1;
    *made = self;
    return ncclSuccess;
}

ncclComm_t handle_to_comm(const handle *self)
{
    return (ncclComm_t)(uintptr_t)(self->state / GENERATION * GENERATION +
                                   (uint64_t)(self - slots));
}

static handle *slot_of(ncclComm_t comm)
{
    uint64_t index = (uintptr_t)comm % GENERATION;
    return index < MAX_HANDLES && (uintptr_t)comm >= GENERATION ? &slots[index] : NULL;
}

handle *handle_find(ncclComm_t comm)
{
    handle *self = slot_of(comm);
    uint64_t state = self ? self->state : 0;
    while (state & OPEN && state / GENERATION == (uintptr_t)comm / GENERATION)
        if (atomic_compare_exchange_weak(&self->state, &state, state + 1))
            return self;
    return NULL;
}

bool handle_was_issued(ncclComm_t comm)
{
    const handle *self = slot_of(comm);
    return self && (uintptr_t)comm / GENERATION <= self->state / GENERATION;
}

ncclResult_t handle_acquire(const char *function, ncclComm_t comm, handle **self)
{
    *self = handle_find(comm);
    if (*self)
        return ncclSuccess;
    if (handle_was_issued(comm))
        return REFUSE(ncclInvalidArgument, function, "the communicator was aborted or destroyed");
    return REFUSE(ncclInvalidArgument, function, "comm is %s",
                  comm ? "not a communicator of Tutti's libnccl" : "NULL");
}

void handle_retain(handle *self)
{
    self->state++;
}

/* True if that was the last reference to a closed handle. */
static bool drop_reference(handle *self)
{
    return --self->state % GENERATION == 0;
}

static void destroy_handle(handle *self)
{
    tutti_destroy(atomic_exchange(&self->rebuilt, NULL));
    tutti_destroy(atomic_exchange(&self->inner, NULL));
    buffers_drop_registrations(self);
    free(self->multipliers);
    self->multipliers = NULL;
    self->multiplier_count = self->free_multiplier = 0;
    handles_lock();
    free(self->failure_text);
    self->failure_text = NULL;
    self->next_free = first_free;
    first_free = (unsigned)(self - slots) + 1;
    handles_unlock();
}

void handle_release(handle *self)
{
    if (drop_reference(self))
        destroy_handle(self);
}

void handle_close(handle *self)
{
    self->state &= ~OPEN;
}

bool handle_is_open(const handle *self)
{
    return self->state & OPEN;
}

/* tutti_abort fails every rank, but ncclCommAbort only the caller. Programs abort to shut down
 * while a slower rank may still be finishing the last call, so an idle communicator is not
 * aborted. */
void handle_interrupt(handle *self)
{
    tutti_comm *inner = self->inner;
    tutti_comm *rebuilt = self->rebuilt;
    if (!inner || ((self->state & REFERENCES) == 1 && tutti_poll(inner) == TUTTI_OK))
        return;
    tutti_abort(inner);
    if (rebuilt)
        tutti_abort(rebuilt);
}

void handle_fail(handle *self, ncclResult_t result)
{
    self->failure = result;
    self->failure_text = strdup(error_text());
    self->conditions |= FAILED;
}

ncclResult_t handle_failure(handle *self)
{
    if (!(self->conditions & FAILED))
        return ncclSuccess;
    error_set(self->failure_text ? self->failure_text : "the communicator could not be made");
    return self->failure;
}

ncclResult_t handle_await_jobs(const char *function, handle *self)
{
    handles_lock();
    while (self->conditions & BUSY)
        pthread_cond_wait(&job_ended, &lock);
    handles_unlock();
    TRY(handle_failure(self));
    if (!self->inner && self->conditions & INITIALIZING)
        return REFUSE(ncclInvalidUsage, function,
                      "the communicator does not exist until the group that makes it has ended");
    return ncclSuccess;
}

ncclResult_t handle_await_ready(const char *function, handle *self, unsigned forbidden)
{
    TRY(handle_await_jobs(function, self));
    if (self->conditions & INITIALIZING) {
        TRY(result_of(tutti_sync(self->inner), function));
        self->conditions &= ~INITIALIZING;
    }
    unsigned found = self->conditions & forbidden;
    if (!found)
        return ncclSuccess;
    return REFUSE(ncclInvalidUsage, function, "the communicator has been %s",
                  found & SHRUNK      ? "shrunk, and can only be destroyed"
                  : found & REVOKED   ? "revoked"
                  : found & FINALIZED ? "finalized"
                                      : "suspended, and needs ncclCommResume");
}

void handle_skip(handle *self, const char *operation)
{
    if ((self->conditions & ~SUSPENDED) == 0)
        tutti_skip(self->inner, operation);
}

static unsigned add_job(handle *self)
{
    handle_retain(self);
    self->conditions |= BUSY;
    return self->jobs_started++;
}

unsigned handle_begin_job(handle *parent, handle *child)
{
    handles_lock();
    add_job(child);
    unsigned sequence = add_job(parent);
    handles_unlock();
    return sequence;
}

void handle_await_earlier_jobs(handle *parent, unsigned sequence)
{
    handles_lock();
    while (parent->jobs_ended != sequence)
        pthread_cond_wait(&job_ended, &lock);
    handles_unlock();
}

/* Drops the reference before clearing BUSY, so that a thread which sees the job done can destroy
 * the communicator at once. The lock keeps the slot from being reused meanwhile. */
static bool remove_job(handle *self)
{
    bool last = drop_reference(self);
    if (++self->jobs_ended == self->jobs_started)
        self->conditions &= ~BUSY;
    return last;
}

void handle_end_job(handle *parent, handle *child)
{
    handles_lock();
    bool destroys_child = remove_job(child);
    bool destroys_parent = remove_job(parent);
    pthread_cond_broadcast(&job_ended);
    handles_unlock();
    if (destroys_child)
        destroy_handle(child);
    if (destroys_parent)
        destroy_handle(parent);
}
