/* Resets of a rank's TCP connections. Their number is bounded, or on a busy machine no handshake
 * might get through, and the rank would rightly be lost. */
#include "health/chaos.h"
#include "support/resets.h"

/* In a burst: of one rank, and of all together. */
#define MAX_RESETS 4
#define MAX_RESETS_OF_ALL MAX_RANKS

static void *reset_a_few_times(void *context)
{
    reset_burst *burst = context;
    for (size_t left = 1 + random_below(&burst->random, burst->most); left > 0; left--) {
        sleep_microseconds(draw_microseconds(&burst->random));
        burst->totals->resets +=
            resets_some(&burst->random, random_one_in(&burst->random, 2) ? 50 : 100);
    }
    return NULL;
}

void burst_start(chaos_rank *self, burst_moment moment)
{
    reset_burst *burst = &self->bursts[moment];
    if (burst->runs || !(self->trial->resetters & RANK(self->context->rank)))
        return;
    uint64_t own = random_fork(self->trial->seed, (uint64_t)self->context->rank);
    *burst =
        (reset_burst){.runs = true, .random = random_fork(own, moment), .totals = self->totals};
    size_t share = MAX_RESETS_OF_ALL / (size_t)count_of(self->trial->resetters);
    burst->most = share < MAX_RESETS ? share : MAX_RESETS;
    CHECK(pthread_create(&burst->thread, NULL, reset_a_few_times, burst) == 0);
}

void bursts_await(chaos_rank *self)
{
    for (reset_burst *burst = self->bursts; burst < self->bursts + BURST_MOMENTS; burst++) {
        if (burst->runs)
            CHECK(pthread_join(burst->thread, NULL) == 0);
        burst->runs = false;
    }
}
