#include "gpu/proxy/courier.h"

#include <sched.h>

#include "base/clock.h"
#include "base/compiler.h"

/* A GPU cannot wake a thread. Sleeping adds about 1/64 to a wait. */
#define YIELD_FOR TT_MILLISECOND
#define NAPS_PER_WAIT 32
#define MAX_NAP TT_MILLISECOND

#define PATIENCE (500 * TT_MILLISECOND)

int64_t tt_courier_nap_after(int64_t waited)
{
    return waited < YIELD_FOR ? 0 : TT_MIN(waited / NAPS_PER_WAIT, MAX_NAP);
}

/* An exchange, since a plain release would not order the executor's streaming stores. */
static void publish(uint64_t *word, uint64_t value)
{
    __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);
}

static void announce(tt_courier *courier)
{
    if (courier->announced != TT_GPU_DOOMED) {
        courier->announced = courier->posted;
        publish(&courier->mailbox->posted, courier->posted);
    }
}

void tt_courier_call(tt_courier *courier)
{
    if (courier->announced == courier->posted)
        return;
    announce(courier);
    courier->calls += courier->calls + 1 < TT_GPU_JOB_OVER;
    publish(&courier->mailbox->go, courier->calls);
}

bool tt_courier_has_done(tt_courier *courier, uint64_t count)
{
    if (courier->done < count) {
        uint64_t least = UINT64_MAX;
        for (unsigned i = 0; i < courier->blocks; i++) {
            /* Acquire: pairs with run_errands. */
            uint64_t done = __atomic_load_n(&courier->mailbox->blocks[i].done, __ATOMIC_ACQUIRE);
            least = TT_MIN(least, done);
        }
        courier->done = least;
    }
    return courier->done >= count && !courier->lost;
}

bool tt_courier_await(tt_courier *courier, uint64_t count)
{
    for (int64_t since = tt_now(); !courier->lost && !tt_courier_has_done(courier, count);) {
        int64_t waited = tt_now() - since;
        struct timespec nap = {0, tt_courier_nap_after(waited)};
        if (nap.tv_nsec == 0)
            sched_yield();
        else
            nanosleep(&nap, NULL);
        courier->lost = waited > PATIENCE && courier->is_hopeless(courier);
    }
    return !courier->lost;
}

void tt_courier_post(tt_courier *courier, tt_gpu_errand errand)
{
    uint64_t reused = courier->posted < TT_GPU_ERRANDS ? 0 : courier->posted - TT_GPU_ERRANDS + 1;
    if (!courier->lost && !tt_courier_has_done(courier, reused)) {
        tt_courier_call(courier);
        tt_courier_await(courier, courier->posted);
    }
    if (!courier->lost)
        courier->mailbox->errands[courier->posted++ % TT_GPU_ERRANDS] = errand;
}

void tt_courier_end_job(tt_courier *courier)
{
    if (courier->announced != courier->posted)
        announce(courier);
    courier->calls = 0;
    courier->lost = false;
    publish(&courier->mailbox->go, TT_GPU_JOB_OVER);
}

void tt_courier_doom(tt_courier *courier)
{
    courier->announced = TT_GPU_DOOMED;
    publish(&courier->mailbox->posted, TT_GPU_DOOMED);
}
