#include "bootstrap/launch/handle_thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/outcome.h"
#include "base/system.h"

/* Whichever of the thread and the join ends last frees the errand. */
typedef enum { RUNNING, DONE, ABANDONED } errand_state;

struct tt_errand {
    _Atomic errand_state state;
    pthread_t thread;
    tt_errand_task *task;
    tt_bootstrap_handle ticket;
    tt_outcome outcome;
    char awaited[512];
    max_align_t context[];
};

/* Acquire and release: the state hands over the result, and the duty to free. */
static errand_state advance(tt_errand *errand, errand_state state)
{
    return atomic_exchange_explicit(&errand->state, state, memory_order_acq_rel);
}

static errand_state state_of(const tt_errand *errand)
{
    return atomic_load_explicit(&errand->state, memory_order_acquire);
}

bool tt_errand_is_abandoned(const tt_errand *errand)
{
    return state_of(errand) == ABANDONED;
}

static void *run(void *context)
{
    tt_errand *errand = context;
    tt_outcome_add(&errand->outcome, errand->task(errand, errand->context, &errand->ticket));
    if (advance(errand, DONE) == ABANDONED)
        free(errand);
    return NULL;
}

static tutti_status fetch(void *context, tt_bootstrap_handle *ticket)
{
    const tt_errand *errand = context;
    if (state_of(errand) != DONE)
        return TUTTI_IN_PROGRESS;
    *ticket = errand->ticket;
    return tt_outcome_end(&errand->outcome);
}

static void describe(void *context, tt_text *text)
{
    const tt_errand *errand = context;
    tt_text_add(text, "%s", errand->awaited);
}

static void release(void *context)
{
    tt_errand *errand = context;
    pthread_t thread = errand->thread;
    if (advance(errand, ABANDONED) == DONE) {
        pthread_join(thread, NULL);
        free(errand);
    } else {
        pthread_detach(thread);
    }
}

tutti_status tt_errand_start(tt_errand_task *task, const void *context, size_t context_bytes,
                             const char *awaited, tt_handle_source *source)
{
    tt_errand *errand = calloc(1, sizeof *errand + context_bytes);
    if (!errand)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    errand->task = task;
    memcpy(errand->context, context, context_bytes);
    snprintf(errand->awaited, sizeof errand->awaited, "%s", awaited);
    tutti_status status = tt_thread_start(&errand->thread, "tutti-launch", run, errand);
    if (status == TUTTI_OK)
        *source = (tt_handle_source){fetch, describe, release, errand};
    else
        free(errand);
    return status;
}
