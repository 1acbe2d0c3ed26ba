/* Operations on tutti_alloc's memory, which peers address directly. */
#include "support/common.h"

/* Every case allocates and frees, so addresses come back with other memory behind them. */
static void every_kind(const rank_context *self)
{
    bool on_some_ranks = self->argument;
    uint64_t random = (uint64_t)self->size;
    uint64_t own = random_fork(51, (uint64_t)self->rank);
    for (case_kind kind = 0; kind < CASE_KIND_COUNT; kind++) {
        for (size_t bytes = 40; bytes < SCALED(3 * MIB) / (size_t)self->size; bytes *= 12) {
            case_spec spec = case_draw(&random, CASE_KIND_COUNT, self->size, 1);
            spec.kind = kind;
            spec.count = bytes / facts_of(spec.type)->size;
            bool shared = !on_some_ranks || random_one_in(&own, 2);
            case_run(self->comm, &spec, shared ? &memory_library : &memory_heap);
        }
    }
}

/* Once a call returns its buffers are the caller's again, though a slower peer may be reading. */
static void rewritten_after_each_call(const rank_context *self)
{
    for (case_kind kind = 0; kind < CASE_KIND_COUNT; kind++) {
        case_spec spec = {kind,        TUTTI_F32, TUTTI_SUM, SCALED(60000), 1, .in_place = kind % 2,
                          .seed = kind};
        op_case *repeated = case_prepare(self->comm, &spec, &memory_library);
        for (int round = 0; round < SCALED(8); round++) {
            case_refill(repeated, (uint64_t)round);
            if (round % self->size == self->rank)
                sleep_microseconds(300);
            CHECK_OK(case_issue(repeated));
            case_verify(repeated);
        }
        case_free(repeated);
    }
}

static void only_one_buffer_is_shared(const rank_context *self)
{
    enum { COUNT = SCALED(300000) };
    void *shared;
    CHECK_OK(tutti_alloc(&shared, COUNT * sizeof(int), TUTTI_MEMORY_HOST));
    int *buffers[2] = {shared, malloc(COUNT * sizeof(int))};
    CHECK(buffers[1]);
    for (int round = 0; round < 4; round++) {
        int which = (round + (round < 2 ? 0 : self->rank)) % 2;
        int *in = buffers[which];
        int *out = buffers[!which];
        for (int i = 0; i < COUNT; i++)
            in[i] = i + round;
        CHECK_OK(tutti_allreduce(self->comm, in, out, COUNT, TUTTI_I32, TUTTI_SUM, TUTTI_HOST));
        for (int i = 0; i < COUNT; i++)
            CHECK(out[i] == (i + round) * self->size && in[i] == i + round);
    }
    free(buffers[1]);
    CHECK_OK(tutti_free(shared));
}

static void many_buffers_at_once(const rank_context *self)
{
    op_case *cases[SCALED(150)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cases[i] = case_start(self->comm,
                              &(case_spec){CASE_ALLREDUCE, TUTTI_U64, TUTTI_BXOR, 10000, .seed = i},
                              &memory_library);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        case_refill(cases[i], ~i);
        CHECK_OK(case_issue(cases[i]));
        case_finish(cases[i]);
    }
}

static void beyond_the_caches(const rank_context *self)
{
    for (int in_place = 0; in_place < 2; in_place++)
        case_run(self->comm,
                 &(case_spec){CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, SCALED(5 * MIB) + 1,
                              .in_place = in_place},
                 &memory_library);
}

static void misuse(const rank_context *self)
{
    void *buffer = NULL;
    CHECK_OK(tutti_free(NULL));
    CHECK_REFUSED(tutti_alloc(NULL, 1, TUTTI_MEMORY_HOST), TUTTI_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED(tutti_alloc(&buffer, 1, (tutti_memory)7), TUTTI_ERR_ARGUMENT, "7");
    CHECK(tutti_alloc(&buffer, SIZE_MAX, TUTTI_MEMORY_HOST) != TUTTI_OK);
    CHECK_REFUSED(tutti_free(&buffer), TUTTI_ERR_ARGUMENT, "tutti_alloc");
    CHECK_OK(tutti_alloc(&buffer, 100, TUTTI_MEMORY_HOST));
    CHECK_REFUSED(tutti_free((char *)buffer + 1), TUTTI_ERR_ARGUMENT, "tutti_alloc");
    CHECK_OK(tutti_free(buffer));
    CHECK_REFUSED(tutti_free(buffer), TUTTI_ERR_ARGUMENT, "tutti_alloc");
    check_usable(self->comm);
}

int main(void)
{
    for (int size = 2; size <= 5; size = 2 * size - 1) {
        ranks_run_both(size, every_kind, NULL);
        ranks_run_both(size, every_kind, "on some ranks");
        ranks_run_both(size, rewritten_after_each_call, NULL);
        ranks_run_both(size, only_one_buffer_is_shared, NULL);
    }
    ranks_run(2, AS_PROCESSES, many_buffers_at_once, NULL);
    ranks_run(2, AS_PROCESSES, beyond_the_caches, NULL);
    ranks_run(2, AS_PROCESSES, misuse, NULL);
    return 0;
}
