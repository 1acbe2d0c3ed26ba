/* Every collective, type and operator, on each number of ranks. */
#include "support/common.h"

static void every_kind(const rank_context *self)
{
    const size_t counts[] = {0, 1, (size_t)self->size - 1, 12, 13, 1001, SCALED(9000)};
    uint64_t random = (uint64_t)self->size * 2 + self->mode;
    for (case_kind kind = 0; kind < CASE_KIND_COUNT; kind++) {
        for (size_t i = 0; i < 2 * COUNT_OF(counts); i++) {
            if (UNDER_SANITIZER && !random_one_in(&random, (size_t)self->size / 2 + 1))
                continue;
            case_spec spec = case_draw(&random, CASE_KIND_COUNT, self->size, 1);
            spec.kind = kind;
            spec.count = counts[i / 2];
            spec.in_place = i % 2;
            case_run(self->comm, &spec, spec.misaligned ? &memory_guarded : &memory_heap);
        }
    }
}

static void every_root(const rank_context *self)
{
    static const case_kind rooted[] = {CASE_REDUCE,  CASE_BROADCAST, CASE_GATHER,
                                       CASE_SCATTER, CASE_GATHERV,   CASE_SCATTERV};
    for (int root = 0; root < self->size; root++)
        for (size_t i = 0; i < COUNT_OF(rooted); i++)
            case_run(self->comm,
                     &(case_spec){rooted[i], TUTTI_F32, TUTTI_SUM, 50, root, .seed = root + i},
                     &memory_heap);
}

static void every_kind_and_root(const rank_context *self)
{
    CHECK(tutti_rank(self->comm) == self->rank);
    int local_rank = 0;
    for (int lower = 0; lower < self->rank; lower++)
        local_rank += ranks_share_memory(self, lower, self->rank);
    CHECK(tutti_local_rank(self->comm) == local_rank);
    CHECK(tutti_size(self->comm) == self->size);
    every_kind(self);
    every_root(self);
}

static void reduce_in_every_way(const rank_context *self, case_spec spec)
{
    static const size_t counts[] = {5, 333, SCALED(20000) + 11};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        for (spec.kind = 0; case_kind_reduces(spec.kind); spec.kind++) {
            if (spec.kind != CASE_ALLREDUCE && (spec.kind + spec.type + spec.op) % 3 != i)
                continue;
            spec.count = counts[i];
            spec.seed = random_fork(spec.seed, spec.type * OP_COUNT + spec.op);
            spec.in_place = spec.seed & 2;
            spec.misaligned = spec.seed & 4;
            spec.root = (int)(spec.seed % (uint64_t)self->size);
            case_run(self->comm, &spec, &memory_heap);
        }
    }
}

static void every_type_and_operator(const rank_context *self)
{
    for (tutti_dtype type = 0; type < TYPE_COUNT; type++) {
        for (tutti_op op = 0; op < OP_COUNT && type_takes_op(type, op); op++)
            reduce_in_every_way(self, (case_spec){.type = type, .op = op});
        reduce_in_every_way(self, (case_spec){.type = type, .premul = PREMUL_HOST_SCALAR});
    }
}

/* Each rank chooses whether its call is in place, except in an all-to-all. */
static void in_place_on_some_ranks(const rank_context *self)
{
    for (case_kind kind = 0; kind < CASE_KIND_COUNT; kind++)
        for (size_t count = 7; count < 100000 && kind != CASE_ALLTOALLV; count *= 100)
            case_run(self->comm,
                     &(case_spec){kind, TUTTI_F32, TUTTI_SUM, count, 1, .seed = count + kind,
                                  .in_place = kind == CASE_ALLTOALL || self->rank % 2},
                     &memory_heap);
}

static void narrow_floats_keep_their_precision(const rank_context *self)
{
    uint16_t value = (uint16_t)reference_encode(TUTTI_BF16, self->rank == 0 ? 256 : 1);
    CHECK_OK(tutti_allreduce(self->comm, &value, &value, 1, TUTTI_BF16, TUTTI_SUM, TUTTI_HOST));
    CHECK(reference_decode(TUTTI_BF16, value) == 264);
    value = (uint16_t)reference_encode(TUTTI_F16, 60000);
    CHECK_OK(tutti_allreduce(self->comm, &value, &value, 1, TUTTI_F16, TUTTI_AVG, TUTTI_HOST));
    CHECK(reference_decode(TUTTI_F16, value) == 60000);
}

static void barrier_waits_for_the_last(const rank_context *self)
{
    _Atomic int *arrivals = self->shared;
    for (int late = 0; late < self->size; late++) {
        if (self->rank == late)
            sleep_microseconds(5000);
        arrivals[late]++;
        CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
        CHECK(arrivals[late] == self->size);
    }
}

/* Data that is only moved is compared by its bytes. */
static void types_may_differ_in_a_broadcast(const rank_context *self)
{
    uint64_t value = self->rank == 0 ? 0x0102030405060708 : 0;
    CHECK_OK(tutti_broadcast(self->comm, &value, &value, self->rank ? 8 : 1,
                             self->rank ? TUTTI_U8 : TUTTI_F64, 0, TUTTI_HOST));
    CHECK(value == 0x0102030405060708);
}

int main(void)
{
    static const int sizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        ranks_run_both(sizes[i], every_kind_and_root, NULL);
    for (int size = 1; size <= 3; size++)
        ranks_run_both(size, every_type_and_operator, NULL);
    ranks_run(7, AS_PROCESSES, every_type_and_operator, NULL);
    for (int size = 2; size <= 5; size += 3) {
        ranks_run_both(size, in_place_on_some_ranks, NULL);
        ranks_run_both(size, barrier_waits_for_the_last, NULL);
        ranks_run_both(size, types_may_differ_in_a_broadcast, NULL);
    }
    ranks_run_both(8, narrow_floats_keep_their_precision, NULL);
    return 0;
}
