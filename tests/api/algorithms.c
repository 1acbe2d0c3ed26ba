/* Each forced algorithm serves what docs/algorithms.md says and refuses the rest, and no choice of
 * algorithm or instruction set changes a result. */
#include "support/case_layout.h"
#include "support/common.h"

#define KIND(name) (1U << CASE_##name)
#define ALWAYS (KIND(BARRIER) | KIND(SHIFT))
#define VECTORS (KIND(ALLREDUCE) | KIND(REDUCE) | KIND(BROADCAST))
#define PARTS (KIND(REDUCE_SCATTER) | KIND(REDUCE_SCATTERV) | KIND(ALLGATHER) | KIND(ALLGATHERV))

typedef struct {
    const char *name;
    unsigned kinds;
    bool keeps_order;
    bool any_order; /* TUTTI_ORDER */
} choice;

static const choice choices[] = {
    {"one-shot", ~0U, true},
    {"two-shot", ALWAYS | VECTORS, true},
    {"halving-doubling", ALWAYS | KIND(ALLREDUCE) | KIND(SCAN) | KIND(EXSCAN), true},
    {"binomial", ALWAYS | VECTORS | KIND(GATHER) | KIND(SCATTER), true},
    {"bruck", ALWAYS | KIND(ALLGATHER) | KIND(ALLTOALL), true},
    {"node-one-shot", ALWAYS | KIND(ALLREDUCE), true},
    {"node-two-shot", ALWAYS | VECTORS | PARTS, true},
    {"node-tree", ALWAYS | VECTORS | KIND(REDUCE_SCATTER) | KIND(ALLGATHER), true},
    {"ring", ALWAYS | VECTORS | PARTS},
    {"ring", ALWAYS | VECTORS | PARTS, .any_order = true},
    {"double-tree", ALWAYS | VECTORS},
    {"double-tree", ALWAYS | VECTORS, .any_order = true},
    {"auto", ~0U, true, .any_order = true},
};

static bool is_float_sum(const case_spec *spec)
{
    return case_kind_reduces(spec->kind) && type_is_float(spec->type) &&
           (spec->premul || spec->op == TUTTI_SUM || spec->op == TUTTI_AVG);
}

static bool serves(const choice *forced, const case_spec *spec)
{
    if (!(forced->kinds >> spec->kind & 1))
        return false;
    if (forced->keeps_order || !case_kind_reduces(spec->kind) || !type_is_float(spec->type))
        return true;
    return is_float_sum(spec) ? forced->any_order : spec->op != TUTTI_PROD;
}

/* An empty call is dropped before any algorithm is asked. */
static void make_nonempty(case_spec *spec, int size)
{
    case_side side = case_traits_of(spec->kind)->per_rank[SIDE_IN] ? SIDE_IN : SIDE_OUT;
    case_layout layout;
    spec->count = 100;
    spec->gaps = false;
    do {
        spec->seed++;
        case_layout_of(&layout, spec, side, 0, size);
    } while (layout.extent == 0);
}

static void run_or_refuse(const rank_context *self, case_spec spec)
{
    const choice *forced = self->argument;
    spec.data = forced->any_order && is_float_sum(&spec) ? DATA_EXACT : DATA_HARD;
    if (serves(forced, &spec)) {
        case_run(self->comm, &spec, spec.seed % 5 ? &memory_heap : &memory_library);
        return;
    }
    make_nonempty(&spec, self->size);
    op_case *refused = case_prepare(self->comm, &spec, &memory_heap);
    CHECK_REFUSED(case_issue(refused), TUTTI_ERR_UNSUPPORTED, forced->name);
    case_free(refused);
}

/* With TUTTI_ORDER=any the bits differ from the reference's, but all ranks have the same ones. */
static void check_ranks_agree(const rank_context *self)
{
    enum { COUNT = 4000 };
    uint32_t values[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (uint32_t)data_element(DATA_HARD, TUTTI_F32, 5, self->rank, i);
    CHECK_OK(tutti_allreduce(self->comm, values, values, COUNT, TUTTI_F32, TUTTI_SUM, TUTTI_HOST));
    if (self->rank == 0)
        memcpy(self->shared, values, sizeof values);
    ranks_barrier(self);
    CHECK(memcmp(self->shared, values, sizeof values) == 0);
}

/* An integer average's partial sums are 2 or 4 times as wide as its inputs. Each job takes other
 * types. */
static void integer_averages(const rank_context *self)
{
    for (case_kind kind = 0; case_kind_reduces(kind); kind++) {
        for (tutti_dtype type = (kind + self->size) % 3; !type_is_float(type); type += 3) {
            size_t count = type >= TUTTI_I64 ? SCALED(40000) / (size_t)self->size : 301;
            run_or_refuse(self, (case_spec){kind, type, TUTTI_AVG, count, .root = 1,
                                            .in_place = type % 2, .seed = kind + type});
        }
    }
}

static void forced_algorithm(const rank_context *self)
{
    const choice *forced = self->argument;
    uint64_t random = random_fork((uint64_t)(forced - choices), (uint64_t)self->size);
    for (case_kind kind = 0; kind < CASE_ALLGATHER_ALLOC; kind++) {
        int draws = kind == CASE_ALLREDUCE ? SCALED(24) : SCALED(8);
        for (int i = 0; i < draws; i++) {
            size_t bytes = (i % 4 ? 16 * KIB : SCALED(2 * MIB)) / (size_t)self->size;
            case_spec spec = case_draw(&random, CASE_KIND_COUNT, self->size, bytes);
            spec.kind = kind;
            run_or_refuse(self, spec);
        }
    }
    run_or_refuse(self, (case_spec){CASE_ALLREDUCE, TUTTI_BF16, TUTTI_AVG, SCALED(200000) + 1,
                                    .in_place = true});
    run_or_refuse(self, (case_spec){CASE_ALLREDUCE, TUTTI_F32, TUTTI_PROD, 100});
    integer_averages(self);
    if (forced->any_order)
        check_ranks_agree(self);
}

static void test_algorithms(void)
{
    static const int sizes[] = {2, 3, 4, 7, 13};
    for (size_t c = 0; c < COUNT_OF(choices); c++) {
        set_variable("TUTTI_ALGO", choices[c].name);
        set_variable("TUTTI_ORDER", choices[c].any_order ? "any" : "fixed");
        printf("TUTTI_ALGO=%s TUTTI_ORDER=%s\n", choices[c].name, getenv("TUTTI_ORDER"));
        for (size_t s = 0; s < COUNT_OF(sizes); s++) {
            ranks_run(sizes[s], AS_PROCESSES, forced_algorithm, &choices[c]);
            if (sizes[s] < 8)
                ranks_run(sizes[s], AS_THREADS, forced_algorithm, &choices[c]);
        }
    }
    set_variable("TUTTI_ALGO", NULL);
    set_variable("TUTTI_ORDER", NULL);
}

/* Each rank asks for another instruction set, and takes the best if this processor lacks that. */
static void mixed_instruction_sets(const rank_context *self)
{
    static const char *const names[] = {"portable", "avx2", "avx512", "zen5"};
    tutti_comm *comm = NULL;
    set_variable("TUTTI_ISA", names[self->rank]);
    tutti_status status = tutti_init(&comm, NULL);
    if (status != TUTTI_OK) {
        CHECK(self->rank > 0);
        CHECK_REFUSED(status, TUTTI_ERR_UNSUPPORTED, names[self->rank]);
        printf("skipped: %s\n", tutti_last_error());
        set_variable("TUTTI_ISA", "auto");
    }
    CHECK_OK(tutti_destroy(comm));

    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    for (tutti_dtype type = 0; type < TYPE_COUNT; type++)
        for (tutti_op op = 0; op < OP_COUNT && type_takes_op(type, op); op++)
            for (size_t count = 9; count < 50000; count *= 60)
                case_run(comm, &(case_spec){CASE_ALLREDUCE, type, op, count, .seed = count + op},
                         &memory_heap);
    CHECK_OK(tutti_destroy(comm));
}

/* With this many ranks a message is 4 KiB, so each rank's data takes two. */
static void one_shot_of_two_messages(const rank_context *self)
{
    for (uint64_t seed = 0; seed < 3; seed++)
        case_run(self->comm, &(case_spec){CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, 1500, .seed = seed},
                 &memory_heap);
}

int main(void)
{
    test_algorithms();
    set_variable("TUTTI_ALGO", "one-shot");
    if (!ranks_use_network())
        ranks_run(34, AS_THREADS, one_shot_of_two_messages, NULL);
    set_variable("TUTTI_ALGO", NULL);
    ranks_run_with(&(rank_options){4, AS_PROCESSES, .no_comm = true}, mixed_instruction_sets);
    return 0;
}
