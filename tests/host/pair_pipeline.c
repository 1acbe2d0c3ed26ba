/* Long collectives of two ranks, which fuse the steps of an iteration where they can, and otherwise
 * run them one by one. Each rank decides for itself, in each iteration. */
#include "support/common.h"

static const case_kind kinds[] = {CASE_ALLREDUCE, CASE_REDUCE_SCATTER, CASE_ALLGATHER,
                                  CASE_ALLTOALL};

static case_spec draw(uint64_t *random, size_t bytes)
{
    static const tutti_dtype types[] = {TUTTI_F16, TUTTI_BF16, TUTTI_F32, TUTTI_F64};
    case_spec spec = {.kind = RANDOM_PICK(random, kinds)};
    spec.type = RANDOM_PICK(random, types);
    spec.op = random_one_in(random, 3) ? TUTTI_AVG : TUTTI_SUM;
    spec.count = bytes / facts_of(spec.type)->size + random_below(random, 3) - 1;
    spec.in_place = random_one_in(random, 2);
    spec.misaligned = random_one_in(random, 2);
    spec.seed = random_next(random);
    return spec;
}

/* One-way traffic leaves its sender with no slots to hand over. */
static void use_up_slots(tutti_comm *comm, int root)
{
    case_run(comm, &(case_spec){CASE_BROADCAST, TUTTI_U8, .count = 400 * KIB, .root = root},
             &memory_heap);
}

static void sweep(tutti_comm *comm, uint64_t random, const test_memory *memory)
{
    static const size_t sizes[] = {64 * KIB, 96 * KIB, 192 * KIB, 200 * KIB, 448 * KIB, MIB};
    for (int i = 0; i < SCALED(48); i++) {
        if (random_one_in(&random, 4))
            use_up_slots(comm, (int)random_below(&random, 2));
        case_spec spec = draw(&random, RANDOM_PICK(&random, sizes));
        case_run(comm, &spec, memory);
    }
}

static void alike(const rank_context *self)
{
    sweep(self->comm, 1 + self->mode, &memory_guarded);
}

static void both_use_zcopy(const rank_context *self)
{
    sweep(self->comm, 6, &memory_library);
}

static void one_uses_zcopy(const rank_context *self)
{
    sweep(self->comm, 3, self->rank == 0 ? &memory_library : &memory_heap);
}

static void one_goes_step_by_step(const rank_context *self)
{
    tutti_comm *comm;
    set_variable("TUTTI_PROFILE", self->rank == 1 ? "1" : NULL);
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    sweep(comm, 4, &memory_heap);
    CHECK_OK(tutti_destroy(comm));
}

static void grouped_with_sends(const rank_context *self)
{
    uint64_t random = 5;
    for (int i = 0; i < SCALED(8); i++) {
        case_spec specs[3] = {[1] = {CASE_SHIFT, TUTTI_U8, .count = MIB, .root = 1}};
        specs[0] = draw(&random, 320 * KIB);
        specs[2] = draw(&random, 256 * KIB);
        case_run_group(self->comm, specs, COUNT_OF(specs), &memory_heap);
    }
}

/* Parts of whole cache lines, and enough of them to be written past the caches. */
static void streamed(const rank_context *self)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        case_run(self->comm,
                 &(case_spec){kinds[i], TUTTI_F64, TUTTI_SUM, MIB + 8, .misaligned = i % 2},
                 &memory_heap);
}

int main(void)
{
    ranks_run_both(2, alike, NULL);
    ranks_run(2, AS_PROCESSES, both_use_zcopy, NULL);
    ranks_run(2, AS_PROCESSES, one_uses_zcopy, NULL);
    ranks_run_with(&(rank_options){2, AS_PROCESSES, .no_comm = true}, one_goes_step_by_step);
    ranks_run(2, AS_PROCESSES, grouped_with_sends, NULL);
    ranks_run_both(2, streamed, NULL);
    return 0;
}
