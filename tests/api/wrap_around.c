/* A lane's flag has 16 bits. Equal calls with new data and random pauses go past that, and no rank
 * may ever take an old message for a new one. */
#include "support/common.h"

#define FLAG_PERIOD 65536
#define MAX_COUNT 64

typedef struct {
    case_kind kind;
    size_t count;
    size_t count_near_wrap;
} series;

static uint32_t value_of(int rank, int call, size_t index)
{
    return (uint32_t)call * 2654435761U + (uint32_t)(index << rank);
}

static void exchange(const rank_context *self, case_kind kind, int call, size_t count)
{
    uint32_t in[MAX_COUNT];
    uint32_t out[MAX_COUNT];
    for (size_t i = 0; i < count; i++)
        in[i] = out[i] = value_of(self->rank, call, i);
    if (kind == CASE_ALLREDUCE)
        CHECK_OK(tutti_allreduce(self->comm, in, out, count, TUTTI_U32, TUTTI_SUM, TUTTI_HOST));
    else if (kind == CASE_BROADCAST)
        CHECK_OK(tutti_broadcast(self->comm, in, out, count, TUTTI_U32, 0, TUTTI_HOST));
    else if (self->rank == 0)
        CHECK_OK(tutti_send(self->comm, in, count, TUTTI_U32, 1, TUTTI_HOST));
    else
        CHECK_OK(tutti_recv(self->comm, out, count, TUTTI_U32, 0, TUTTI_HOST));

    for (size_t i = 0; i < count; i++) {
        uint32_t expected = 0;
        for (int rank = 0; rank < (kind == CASE_ALLREDUCE ? self->size : 1); rank++)
            expected += value_of(rank, call, i);
        if (out[i] != expected)
            FAIL("rank %d, call %d: element %zu of %zu is wrong", self->rank, call, i, count);
    }
}

/* If the calls near a wrap are longer than the rest, what they leave in the lane stays untouched
 * until the flag has the same value again. */
static void past_the_wrap(const rank_context *self)
{
    const series *spec = self->argument;
    uint64_t random = random_fork(71, (uint64_t)self->rank);
    for (int call = 0; call < FLAG_PERIOD + 2000; call++) {
        bool near_wrap = (call + 40) % FLAG_PERIOD < 80;
        if (random_one_in(&random, near_wrap ? 3 : 2000))
            sleep_microseconds((long)random_below(&random, 300));
        exchange(self, spec->kind, call, near_wrap ? spec->count_near_wrap : spec->count);
    }
}

int main(void)
{
    static const case_kind kinds[] = {CASE_ALLREDUCE, CASE_BROADCAST, CASE_SHIFT};
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        ranks_run(2, AS_THREADS, past_the_wrap, &(series){kinds[k], 2, MAX_COUNT});
        if (UNDER_SANITIZER)
            continue;
        ranks_run(2, AS_PROCESSES, past_the_wrap, &(series){kinds[k], 2, 2});
        ranks_run(2, AS_PROCESSES, past_the_wrap, &(series){kinds[k], 40, 40});
    }
    ranks_run(3, AS_PROCESSES, past_the_wrap, &(series){CASE_ALLREDUCE, 13, 13});
    return 0;
}
