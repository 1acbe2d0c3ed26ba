#include "bootstrap/launch/handle_thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/outcome.h"
#include "base/system.h"

#define RETRY_MICROSECONDS 250000

/* Whichever of the thread and init ends last frees the struct. */
typedef enum { RUNNING, DONE, ABANDONED } thread_state;

struct tt_handle_thread {
    _Atomic thread_state state;
    pthread_t thread;
    tt_handle_task *task;
    tt_bootstrap_handle handle;
    tt_outcome outcome;
    char timeout_reason[512];
    max_align_t context[];
};

/* Acquire and release: the state hands over the result, and the duty to free. */
static thread_state advance(tt_handle_thread *self, thread_state state)
{
    return atomic_exchange_explicit(&self->state, state, memory_order_acq_rel);
}

static thread_state state_of(const tt_handle_thread *self)
{
    return atomic_load_explicit(&self->state, memory_order_acquire);
}

bool tt_handle_thread_is_abandoned(const tt_handle_thread *self)
{
    return state_of(self) == ABANDONED;
}

static void *run(void *context)
{
    tt_handle_thread *self = context;
    tt_outcome_add(&self->outcome, self->task(self, self->context, &self->handle));
    if (advance(self, DONE) == ABANDONED)
        free(self);
    return NULL;
}

tutti_status tt_handle_thread_poll(const tt_handle_thread *self, tt_bootstrap_handle *handle)
{
    if (state_of(self) != DONE)
        return TUTTI_IN_PROGRESS;
    *handle = self->handle;
    return tt_outcome_end(&self->outcome);
}

const char *tt_handle_thread_timeout_reason(const tt_handle_thread *self)
{
    return self->timeout_reason;
}

void tt_handle_thread_release(tt_handle_thread *self)
{
    if (!self)
        return;
    pthread_t thread = self->thread;
    if (advance(self, ABANDONED) == DONE) {
        pthread_join(thread, NULL);
        free(self);
    } else {
        pthread_detach(thread);
    }
}

tutti_status tt_handle_thread_start(tt_handle_task *task, const void *context, size_t context_bytes,
                                    const char *timeout_reason, tt_handle_thread **thread)
{
    tt_handle_thread *self = calloc(1, sizeof *self + context_bytes);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    self->task = task;
    memcpy(self->context, context, context_bytes);
    snprintf(self->timeout_reason, sizeof self->timeout_reason, "%s", timeout_reason);
    tutti_status status = tt_thread_start(&self->thread, "tutti-launch", run, self);
    if (status == TUTTI_OK)
        *thread = self;
    else
        free(self);
    return status;
}

typedef struct {
    tt_bootstrap_handle handle;
    char host[TT_HOST_BYTES];
    const char *host_variable;
    int rank;
} lookup;

/* Under Kubernetes a name exists only once its pod does, and ranks may start in any order. */
static tutti_status resolve(const tt_handle_thread *self, void *context,
                            tt_bootstrap_handle *handle)
{
    const lookup *wanted = context;
    const tt_contact *root = &wanted->handle.root;
    *handle = wanted->handle;
    for (bool first = true; !tt_handle_thread_is_abandoned(self); first = false) {
        if (tt_contact_resolve(wanted->host, root->port, root->service, &handle->root) == TUTTI_OK)
            break;
        if (first)
            tt_log(TT_LOG_WARN, wanted->rank, "%s: %s; retrying", wanted->host_variable,
                   tutti_last_error());
        usleep(RETRY_MICROSECONDS);
    }
    return TUTTI_OK;
}

tutti_status tt_handle_thread_resolve(const tt_bootstrap_handle *handle, const char *host,
                                      const char *variable, int rank, tt_handle_thread **thread)
{
    lookup wanted = {*handle, .host_variable = variable, .rank = rank};
    snprintf(wanted.host, sizeof wanted.host, "%s", host);
    char timeout_reason[2 * TT_HOST_BYTES];
    snprintf(timeout_reason, sizeof timeout_reason, "the name \"%s\", from %s, does not resolve",
             wanted.host, wanted.host_variable);
    return tt_handle_thread_start(resolve, &wanted, sizeof wanted, timeout_reason, thread);
}
