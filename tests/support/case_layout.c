#include "support/case_layout.h"

#include "support/check.h"

const case_traits *case_traits_of(case_kind kind)
{
    static const case_traits traits[CASE_KIND_COUNT] = {
        [CASE_ALLREDUCE] = {"allreduce", .reduces = true},
        [CASE_REDUCE] = {"reduce", .root_only = {false, true}, .reduces = true},
        [CASE_REDUCE_SCATTER] = {"reduce_scatter", {true, false}, .reduces = true},
        [CASE_REDUCE_SCATTERV] = {"reduce_scatterv",
                                  {true, false},
                                  .reduces = true,
                                  .varies = true},
        [CASE_SCAN] = {"scan", .reduces = true},
        [CASE_EXSCAN] = {"exscan", .reduces = true},
        [CASE_ALLGATHER] = {"allgather", {false, true}},
        [CASE_ALLGATHERV] = {"allgatherv", {false, true}, .varies = true},
        [CASE_ALLTOALL] = {"alltoall", {true, true}},
        [CASE_ALLTOALLV] = {"alltoallv", {true, true}, .varies = true},
        [CASE_BROADCAST] = {"broadcast", .root_only = {true, false}},
        [CASE_GATHER] = {"gather", {false, true}, {false, true}},
        [CASE_SCATTER] = {"scatter", {true, false}, {true, false}},
        [CASE_GATHERV] = {"gatherv", {false, true}, {false, true}, .varies = true},
        [CASE_SCATTERV] = {"scatterv", {true, false}, {true, false}, .varies = true},
        [CASE_BARRIER] = {"barrier"},
        [CASE_SHIFT] = {"send and recv"},
        [CASE_ALLGATHER_ALLOC] = {"allgather_alloc", {false, true}, .varies = true},
    };
    return &traits[kind];
}

bool case_kind_reduces(case_kind kind)
{
    return case_traits_of(kind)->reduces;
}

static size_t count_between(const case_spec *spec, int from, int to)
{
    const case_traits *traits = case_traits_of(spec->kind);
    if (!traits->varies)
        return spec->kind == CASE_BARRIER ? 0 : spec->count;
    uint64_t sender = traits->per_rank[SIDE_OUT] ? (uint64_t)from : 0;
    uint64_t receiver = traits->per_rank[SIDE_IN] ? (uint64_t)to : 0;
    /* In place, a pair exchanges equal parts. */
    uint64_t pair = spec->in_place && spec->kind == CASE_ALLTOALLV
                        ? (1ULL << sender | 1ULL << receiver)
                        : sender * CASE_MAX_RANKS + receiver;
    uint64_t random = random_fork(spec->seed, pair);
    size_t choices[] = {0, spec->count, random_below(&random, spec->count + 1), spec->count / 50};
    return RANDOM_PICK(&random, choices);
}

void case_layout_of(case_layout *layout, const case_spec *spec, case_side side, int rank, int size)
{
    CHECK(size <= CASE_MAX_RANKS);
    const case_traits *traits = case_traits_of(spec->kind);
    bool gaps = spec->gaps && traits->varies && traits->per_rank[side];
    uint64_t random = random_fork(~spec->seed, (uint64_t)rank);
    layout->parts = traits->per_rank[side] ? size : 1;
    layout->extent = 0;
    int first = gaps ? (int)random_below(&random, (size_t)size) : 0;
    for (int i = 0; i < layout->parts; i++) {
        int part = (first + i) % layout->parts;
        layout->counts[part] =
            side == SIDE_IN ? count_between(spec, rank, part) : count_between(spec, part, rank);
        layout->offsets[part] = layout->extent + (gaps ? random_below(&random, 20) : 0);
        layout->extent = layout->offsets[part] + layout->counts[part];
    }
}

static size_t count_draw(uint64_t *random, size_t max_count)
{
    size_t scale = max_count >> random_below(random, 64 - (size_t)__builtin_clzll(max_count | 1));
    size_t power = (size_t)1 << (63 - __builtin_clzll(scale | 1));
    size_t choices[] = {random_below(random, scale + 1), random_below(random, max_count + 1),
                        power - 1 + random_below(random, 3), random_below(random, 14)};
    size_t count = RANDOM_PICK(random, choices);
    return count < max_count ? count : max_count;
}

case_spec case_draw(uint64_t *random, case_kind kind_limit, int ranks, size_t max_bytes)
{
    case_spec spec = {.seed = random_next(random)};
    spec.kind = random_one_in(random, 5) ? CASE_ALLREDUCE : random_below(random, kind_limit);
    spec.type = random_one_in(random, 4) ? TUTTI_F32 : random_below(random, TYPE_COUNT);
    spec.op = random_below(random, type_is_float(spec.type) ? TUTTI_BAND : OP_COUNT);
    if (random_one_in(random, 3))
        spec.op = TUTTI_SUM;
    spec.premul = random_one_in(random, 10) ? PREMUL_HOST_SCALAR : PREMUL_NONE;
    spec.count = count_draw(random, max_bytes / facts_of(spec.type)->size);
    spec.root = (int)random_below(random, (size_t)ranks);
    spec.in_place = random_one_in(random, 2);
    spec.misaligned = random_one_in(random, 2);
    spec.gaps = random_one_in(random, 2);
    return spec;
}
