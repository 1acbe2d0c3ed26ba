/* Sizes on both sides of every threshold: inline messages, slots, rounds and streaming. */
#include "support/common.h"

static void run_around(const rank_context *self, case_kind kind, size_t bytes, uint64_t *random)
{
    static const tutti_dtype types[] = {TUTTI_U8, TUTTI_BF16, TUTTI_F32, TUTTI_F64};
    tutti_dtype type = RANDOM_PICK(random, types);
    size_t middle = bytes / facts_of(type)->size;
    for (size_t count = middle - 1; count <= middle + 1; count++) {
        if (UNDER_SANITIZER && !random_one_in(random, 3))
            continue;
        case_spec spec = case_draw(random, CASE_KIND_COUNT, self->size, 1);
        spec.kind = kind;
        spec.type = type;
        spec.op = TUTTI_SUM;
        spec.count = count;
        case_run(self->comm, &spec, random_one_in(random, 4) ? &memory_guarded : &memory_heap);
    }
}

static void small_and_medium(const rank_context *self)
{
    uint64_t random = (uint64_t)self->size * 2 + self->mode;
    for (case_kind kind = 0; kind < CASE_KIND_COUNT; kind++) {
        size_t limit = SCALED(kind == CASE_ALLREDUCE ? 4 * MIB : MIB) / (size_t)self->size;
        for (size_t bytes = 16; bytes <= limit; bytes *= 2) {
            run_around(self, kind, bytes, &random);
            if (bytes < KIB || kind == CASE_ALLREDUCE)
                run_around(self, kind, bytes * 3 / 2, &random);
        }
    }
}

static void every_small_size(const rank_context *self)
{
    static const case_kind kinds[] = {CASE_ALLREDUCE, CASE_ALLGATHER, CASE_SHIFT};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (size_t count = 0; count <= 300; count++)
            case_run(self->comm,
                     &(case_spec){kinds[i], TUTTI_U8, TUTTI_SUM, count, 1, .seed = count},
                     &memory_guarded);
}

static void run_grouped_on_rank_1(const rank_context *self, const case_spec *spec)
{
    if (self->rank == 1)
        CHECK_OK(tutti_group_begin());
    op_case *started = case_start(self->comm, spec, &memory_heap);
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    if (self->rank == 1)
        CHECK_OK(tutti_group_end());
    case_finish(started);
}

/* A group runs the plan, with zero copy between threads. Single calls of these sizes may take a
 * fast path instead. */
static void single_calls_match_groups(const rank_context *self)
{
    static const case_kind kinds[] = {CASE_ALLREDUCE, CASE_REDUCE_SCATTER, CASE_ALLGATHER,
                                      CASE_ALLTOALL, CASE_BROADCAST};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (size_t middle = 4 * KIB; middle <= 32 * KIB; middle *= 2)
            for (size_t count = middle - 1; count <= middle + 1; count++)
                run_grouped_on_rank_1(
                    self, &(case_spec){kinds[i], TUTTI_F8E4M3, TUTTI_SUM, count, 1, .seed = count});
}

static void beyond_the_caches(const rank_context *self)
{
    static const case_spec specs[] = {
        {CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM},
        {CASE_ALLREDUCE, TUTTI_F32, TUTTI_AVG, .in_place = true},
        {CASE_ALLREDUCE, TUTTI_BF16, TUTTI_SUM, .misaligned = true},
        {CASE_ALLREDUCE, TUTTI_F16, .premul = PREMUL_HOST_SCALAR},
        {CASE_REDUCE_SCATTER, TUTTI_I64, TUTTI_MAX},
        {CASE_BROADCAST, TUTTI_U8, .misaligned = true},
        {CASE_ALLGATHER, TUTTI_F32},
        {CASE_ALLTOALL, TUTTI_I16, .in_place = true},
        {CASE_SHIFT, TUTTI_U8},
    };
    size_t count = SCALED(self->argument ? 4 : COUNT_OF(specs));
    for (size_t i = 0; i < count; i++) {
        case_spec spec = specs[i];
        spec.count = 17 * MIB / facts_of(spec.type)->size + 3;
        spec.root = 1;
        spec.seed = i;
        case_run(self->comm, &spec, &memory_heap);
    }
}

int main(void)
{
    for (int size = 2; size <= 4; size++)
        ranks_run_both(size, small_and_medium, NULL);
    ranks_run(8, AS_THREADS, small_and_medium, NULL);
    ranks_run(16, AS_PROCESSES, small_and_medium, NULL);
    for (int size = 2; size <= 3; size++) {
        ranks_run_both(size, every_small_size, NULL);
        ranks_run(size, AS_THREADS, single_calls_match_groups, NULL);
    }
    ranks_run_both(2, beyond_the_caches, NULL);
    ranks_run(3, AS_PROCESSES, beyond_the_caches, "all-reduce only");
    return 0;
}
