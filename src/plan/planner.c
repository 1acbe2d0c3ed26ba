#include "plan/planner.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "plan/cost.h"

enum {
    LARGEST_OCTAVE = 36, /* calls of 64 GiB and more are ranked alike */
    SIZE_CLASSES = 2 * LARGEST_OCTAVE + 1,
    WIDENINGS = 3 /* an accumulator is 1, 2 or 4 times an element */
};

/* Each peer on another machine takes a connection. An all-to-all with few peers has to forward its
 * data several times, so it is allowed more. */
enum { MAX_REMOTE_PEERS = 128, MAX_REMOTE_PEERS_ALLTOALL = 4096 };

/* A program that changes its shares more often than this builds their plans again. */
enum { MAX_KEPT_SHARES = 256 };

/* The choices and plans for one kind of call; allocated on first use. */
typedef struct {
    uint8_t choices[WIDENINGS][SIZE_CLASSES]; /* TT_ALGO_AUTO until chosen */
    tt_plan **plans[TT_ALGO_COUNT];           /* by variant_of */
    tt_profile profiles[TT_ALGO_COUNT];       /* not computed while `shape.blocks` is 0 */
} kind_table;

/* For the sums over terms with one set of shares. */
typedef struct {
    tt_shares *shares;
    kind_table *tables[2]; /* by whether the input has parts */
} terms_tables;

struct tt_planner {
    int rank;
    int ranks;
    tt_algorithm forced;
    tt_order order;
    tt_link_costs costs;
    tt_placement *placement;              /* NULL with one machine, and before the first call */
    kind_table *tables[TT_KIND_COUNT][2]; /* then by whether the order is free */
    void *by_shares;                      /* a search tree of terms_tables */
    terms_tables *terms;                  /* those of the latest sum over terms, or NULL */
    unsigned kept_shares;
};

tutti_status tt_planner_create(int rank, int ranks, const tt_link_costs *costs,
                               const tt_settings *settings, tt_planner **planner)
{
    *planner = malloc(sizeof **planner);
    if (!*planner)
        return TT_FAIL_SYSTEM("cannot allocate a planner");
    **planner = (tt_planner){.rank = rank,
                             .ranks = ranks,
                             .forced = (tt_algorithm)settings->algorithm,
                             .order = (tt_order)settings->order,
                             .costs = *costs};
    return TUTTI_OK;
}

enum { SUMMED = 1, SUMS_FIRST = 2, TERMS_VARIANTS = 3 };

/* Calls of one kind and algorithm have a plan for each root, or for each way to add up terms. */
static int variant_of(const tt_planner *planner, const tt_call *call)
{
    if (!call->terms)
        return tt_plan_is_rooted(call->signature.kind) ? call->signature.root : 0;
    if (call->terms->summed)
        return SUMMED;
    return call->count * call->unit <= planner->costs.sums_first_bytes ? SUMS_FIRST : 0;
}

static int variant_count(int ranks, tt_kind kind)
{
    return tt_kind_has_terms(kind) ? TERMS_VARIANTS : tt_plan_is_rooted(kind) ? ranks : 1;
}

static void free_table(kind_table *table, int variants)
{
    for (int algorithm = 0; table && algorithm < TT_ALGO_COUNT; algorithm++) {
        for (int i = 0; table->plans[algorithm] && i < variants; i++)
            free(table->plans[algorithm][i]);
        free(table->plans[algorithm]);
    }
    free(table);
}

static void free_terms_tables(void *node)
{
    terms_tables *terms = node;
    for (size_t i = 0; i < TT_COUNT_OF(terms->tables); i++)
        free_table(terms->tables[i], variant_count(terms->shares->ranks, TT_ALLREDUCE_TERMS));
    free(terms->shares);
    free(terms);
}

void tt_planner_trim(tt_planner *planner)
{
    if (!planner || planner->kept_shares < MAX_KEPT_SHARES)
        return;
    tdestroy(planner->by_shares, free_terms_tables);
    planner->by_shares = planner->terms = NULL;
    planner->kept_shares = 0;
}

void tt_planner_destroy(tt_planner *planner)
{
    if (!planner)
        return;
    for (int kind = 0; kind < TT_KIND_COUNT; kind++)
        for (int is_free = 0; is_free < 2; is_free++)
            free_table(planner->tables[kind][is_free], variant_count(planner->ranks, kind));
    tdestroy(planner->by_shares, free_terms_tables);
    tt_placement_destroy(planner->placement);
    free(planner);
}

static bool is_sum(const tt_signature *call)
{
    return call->op == TUTTI_SUM || call->op == TUTTI_AVG || call->op == TT_OP_PREMUL_SUM;
}

static bool order_is_free(tt_order order, const tt_signature *call)
{
    return !tt_kind_reduces(call->kind) || tt_op_is_exact(call->type, call->op) ||
           (order == TT_ORDER_ANY && is_sum(call) && !tt_kind_has_terms(call->kind));
}

static bool can_serve(tt_algorithm algorithm, tt_order order, const tt_signature *call)
{
    return tt_plan_exists(algorithm, tt_kind_without_terms(call->kind)) &&
           (tt_algorithms[algorithm]->keeps_order || order_is_free(order, call));
}

/* Half octaves: class 2k starts at 2^k bytes, and class 2k + 1 at one and a half times that. */
static unsigned size_class_of(uint64_t bytes)
{
    if (bytes < 2)
        return 0;
    unsigned octave = 63 - (unsigned)__builtin_clzll(bytes);
    return TT_MIN(2 * octave + (unsigned)((bytes >> (octave - 1)) & 1), SIZE_CLASSES - 1);
}

static uint64_t size_class_start(unsigned size_class)
{
    return size_class == 0 ? 0 : ((uint64_t)(2 + size_class % 2) << (size_class / 2)) / 2;
}

/* The index of a call's cached choice. The type matters only for reductions. */
typedef struct {
    unsigned size_class;
    unsigned widening_log2;
} call_class;

static call_class classify(const tt_call *call)
{
    call_class found = {size_class_of(call->count * call->unit), 0};
    if (tt_kind_reduces(call->signature.kind))
        found.widening_log2 =
            (unsigned)(__builtin_ctz(tt_call_accumulator_size(call)) - __builtin_ctz(call->unit));
    return found;
}

static int compare_shares(const void *left, const void *right)
{
    const tt_shares *a = ((const terms_tables *)left)->shares;
    const tt_shares *b = ((const terms_tables *)right)->shares;
    if (a->is_exact != b->is_exact)
        return a->is_exact - b->is_exact;
    return memcmp(a->terms, b->terms, (size_t)a->ranks * sizeof *a->terms);
}

TT_COLD static tutti_status add_shares(tt_planner *planner, const tt_shares *model)
{
    tt_shares *shares;
    TT_TRY(tt_shares_create(model->terms, model->ranks, model->is_exact, &shares));
    terms_tables *made = malloc(sizeof *made);
    if (made)
        *made = (terms_tables){shares};
    if (!made || !tsearch(made, &planner->by_shares, compare_shares)) {
        free(made);
        free(shares);
        return TT_FAIL_SYSTEM("cannot allocate a table of plans");
    }
    planner->terms = made;
    planner->kept_shares++;
    return TUTTI_OK;
}

/* Makes `terms` the call's. */
static tutti_status select_shares(tt_planner *planner, const tt_call *call)
{
    tt_shares model = {call->terms->shares, .ranks = planner->ranks,
                       .is_exact = tt_op_is_exact(call->signature.type, call->signature.op)};
    terms_tables key = {&model};
    if (TT_LIKELY(planner->terms && compare_shares(planner->terms, &key) == 0))
        return TUTTI_OK;
    terms_tables **node = tfind(&key, &planner->by_shares, compare_shares);
    if (!node)
        return add_shares(planner, &model);
    planner->terms = *node;
    return TUTTI_OK;
}

static const tt_shares *shares_of(const tt_planner *planner, const tt_call *call)
{
    return call->terms ? planner->terms->shares : NULL;
}

static kind_table **table_for(tt_planner *planner, const tt_call *call)
{
    if (call->terms)
        return &planner->terms->tables[tt_kind_has_parts(call->signature.kind)];
    return &planner->tables[call->signature.kind][order_is_free(planner->order, &call->signature)];
}

static uint8_t *choice_in(kind_table *table, const tt_call *call)
{
    call_class which = classify(call);
    return &table->choices[which.widening_log2][which.size_class];
}

static tutti_status prepare(tt_planner *planner, const tt_call *call)
{
    const tt_topology *topology = &planner->costs.topology;
    if (topology->machines > 1 && !planner->placement)
        TT_TRY(tt_placement_create(topology, planner->ranks, &planner->placement));
    kind_table **table = table_for(planner, call);
    if (!*table)
        *table = calloc(1, sizeof(kind_table));
    return *table ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a table of plans");
}

static tt_plan_key key_for(const tt_planner *planner, const tt_call *call, tt_algorithm algorithm)
{
    int variant = variant_of(planner, call);
    return (tt_plan_key){.kind = tt_kind_without_terms(call->signature.kind),
                         .algorithm = algorithm,
                         .ranks = planner->ranks,
                         .rank = planner->rank,
                         .root = call->terms ? 0 : variant,
                         .multicast = planner->costs.multicast,
                         .pipelined = planner->costs.pipelined,
                         .any_order = order_is_free(planner->order, &call->signature),
                         .placement = planner->placement,
                         .shares = shares_of(planner, call),
                         .summed = call->terms && variant == SUMMED,
                         .sums_first = call->terms && variant == SUMS_FIRST};
}

static const char *why_unable(tt_algorithm algorithm, const tt_signature *call)
{
    if (!tt_plan_exists(algorithm, call->kind))
        return "it has no plan for that collective";
    return is_sum(call) ? "it would change the order of a floating-point sum, which only "
                          "TUTTI_ORDER=any allows"
                        : "it would change the order of a floating-point product";
}

/* Why an algorithm is excluded, as far as that is known without its plans; or NULL. */
static const char *obstacle_of(const tt_planner *planner, const tt_call *call,
                               tt_algorithm algorithm)
{
    if (!can_serve(algorithm, planner->order, &call->signature))
        return why_unable(algorithm, &call->signature);
    if (!tt_plan_takes_shares(algorithm, shares_of(planner, call)))
        return "it has no plan for those shares";
    if (tt_algorithms[algorithm]->node_aware && !planner->placement)
        return "it is for several machines";
    if (planner->ranks == 2 && !tt_algorithms[algorithm]->direct_phases)
        return "between two ranks it only repeats one-shot or two-shot";
    return NULL;
}

static tutti_status profile_of(tt_planner *planner, const tt_call *call, tt_algorithm algorithm,
                               tt_profile **profile)
{
    *profile = &(*table_for(planner, call))->profiles[algorithm];
    return (*profile)->shape.blocks ? TUTTI_OK
                                    : tt_profile_read(key_for(planner, call, algorithm), *profile);
}

static tutti_status predict(tt_planner *planner, const tt_call *call, tt_algorithm algorithm,
                            const tt_link_costs *costs, uint64_t bytes, tt_candidate *candidate)
{
    tt_profile *profile;
    TT_TRY(profile_of(planner, call, algorithm, &profile));
    unsigned widening = 1U << classify(call).widening_log2;
    candidate->picoseconds = tt_cost_predict(profile, costs, bytes, widening);
    candidate->predicted = candidate->picoseconds != UINT64_MAX;
    if (!candidate->predicted) {
        candidate->obstacle = "its messages would be longer than the links carry";
        return TUTTI_OK;
    }
    candidate->wire_bytes = tt_cost_wire_bytes(profile, bytes, widening);
    candidate->hops = profile->shape.hops;
    candidate->remote_peers = profile->remote_peers;
    return TUTTI_OK;
}

/* Where every algorithm has more peers than allowed, those with the fewest remain. */
static void limit_peers(tt_kind kind, tt_candidate candidates[TT_ALGO_COUNT])
{
    uint32_t fewest = UINT32_MAX;
    for (tt_algorithm i = TT_ALGO_ONE_SHOT; i < TT_ALGO_COUNT; i++)
        if (!candidates[i].obstacle)
            fewest = TT_MIN(fewest, candidates[i].remote_peers);
    uint32_t allowed = kind == TT_ALLTOALL ? MAX_REMOTE_PEERS_ALLTOALL : MAX_REMOTE_PEERS;
    for (tt_algorithm i = TT_ALGO_ONE_SHOT; i < TT_ALGO_COUNT; i++)
        if (!candidates[i].obstacle && candidates[i].remote_peers > TT_MAX(allowed, fewest))
            candidates[i].obstacle = "a rank would need too many connections";
}

static tutti_status evaluate_candidates(tt_planner *planner, const tt_call *call,
                                        const tt_link_costs *costs, uint64_t bytes,
                                        tt_candidate candidates[TT_ALGO_COUNT])
{
    for (tt_algorithm i = TT_ALGO_ONE_SHOT; i < TT_ALGO_COUNT; i++) {
        candidates[i] = (tt_candidate){.obstacle = obstacle_of(planner, call, i)};
        if (!candidates[i].obstacle)
            TT_TRY(predict(planner, call, i, costs, bytes, &candidates[i]));
    }
    limit_peers(call->signature.kind, candidates);
    return TUTTI_OK;
}

/* A forced algorithm is ignored for the calls that tt_planner_check_forced exempts. On a tie, the
 * first algorithm wins. */
static tutti_status choose(tt_planner *planner, const tt_call *call, uint8_t *choice)
{
    if (can_serve(planner->forced, planner->order, &call->signature) &&
        tt_plan_takes_shares(planner->forced, shares_of(planner, call)))
        *choice = (uint8_t)planner->forced;
    else if (!tt_kind_is_collective(call->signature.kind))
        *choice = TT_ALGO_ONE_SHOT;
    if (*choice != TT_ALGO_AUTO)
        return TUTTI_OK;

    tt_candidate candidates[TT_ALGO_COUNT];
    TT_TRY(evaluate_candidates(planner, call, &planner->costs,
                               size_class_start(classify(call).size_class), candidates));
    uint64_t least = UINT64_MAX;
    for (tt_algorithm i = TT_ALGO_ONE_SHOT; i < TT_ALGO_COUNT; i++) {
        if (!candidates[i].obstacle && candidates[i].picoseconds < least) {
            least = candidates[i].picoseconds;
            *choice = (uint8_t)i;
        }
    }
    return TUTTI_OK;
}

tutti_status tt_planner_explain(tt_planner *planner, const tt_call *call,
                                const tt_network_costs *actual,
                                tt_candidate candidates[TT_ALGO_COUNT], tt_algorithm *choice)
{
    TT_TRY(prepare(planner, call));
    uint8_t *chosen = choice_in(*table_for(planner, call), call);
    TT_TRY(choose(planner, call, chosen));
    *choice = *chosen;
    uint64_t bytes = call->count * call->unit;
    tt_link_costs costs = planner->costs;
    costs.network = *actual;
    TT_TRY(evaluate_candidates(planner, call, &costs, bytes, candidates));
    for (tt_algorithm i = TT_ALGO_ONE_SHOT; i < TT_ALGO_COUNT; i++)
        if (!candidates[i].predicted && tt_plan_exists(i, call->signature.kind))
            TT_TRY(predict(planner, call, i, &costs, bytes, &candidates[i]));
    return TUTTI_OK;
}

static tutti_status build_plan(const tt_link_costs *costs, tt_plan_key key, tt_plan **plan)
{
    tt_plan *built;
    TT_TRY(tt_plan_build(&key, &built));
    if (!tt_plan_fits(built, costs->message_bytes)) {
        size_t needed = tt_plan_least_message(built);
        free(built);
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "TUTTI_ALGO=%s cannot serve %s on %d ranks: it needs messages of %zu bytes, "
                       "and the links carry %zu; unset TUTTI_ALGO or use %s",
                       tt_algorithm_name(key.algorithm), tt_kind_name(key.kind), key.ranks, needed,
                       costs->message_bytes, tt_algorithm_name(TT_ALGO_ONE_SHOT));
    }
    *plan = built;
    return TUTTI_OK;
}

TT_COLD __attribute__((noinline)) static tutti_status
plan_first_call(tt_planner *planner, const tt_call *call, const tt_plan **plan)
{
    TT_TRY(prepare(planner, call));
    kind_table *table = *table_for(planner, call);
    uint8_t *choice = choice_in(table, call);
    TT_TRY(choose(planner, call, choice));

    tt_plan ***variants = &table->plans[*choice];
    if (!*variants)
        *variants =
            calloc((size_t)variant_count(planner->ranks, call->signature.kind), sizeof(tt_plan *));
    if (!*variants)
        return TT_FAIL_SYSTEM("cannot allocate a list of plans");
    tt_plan **kept = &(*variants)[variant_of(planner, call)];
    tt_profile *profile = NULL;
    if (planner->costs.proxy_slots)
        TT_TRY(profile_of(planner, call, *choice, &profile));
    if (!*kept)
        TT_TRY(build_plan(&planner->costs, key_for(planner, call, *choice), kept));
    if (profile)
        (*kept)->remote_width = profile->shape.remote_width;
    *plan = *kept;
    return TUTTI_OK;
}

tutti_status tt_planner_get(tt_planner *planner, const tt_call *call, const tt_plan **plan)
{
    if (call->terms)
        TT_TRY(select_shares(planner, call));
    kind_table *table = *table_for(planner, call);
    if (TT_LIKELY(table)) {
        tt_plan *const *variants = table->plans[*choice_in(table, call)];
        if (TT_LIKELY(variants && variants[variant_of(planner, call)])) {
            *plan = variants[variant_of(planner, call)];
            return TUTTI_OK;
        }
    }
    return plan_first_call(planner, call, plan);
}

TT_COLD static tutti_status refuse(tt_algorithm forced, tt_order order, const tt_signature *call)
{
    char alternatives[128];
    tt_text list = tt_text_start(alternatives, sizeof alternatives);
    for (tt_algorithm other = 0; other < TT_ALGO_COUNT; other++)
        if (can_serve(other, order, call))
            tt_text_add(&list, "%s%s", list.length ? ", " : "", tt_algorithm_name(other));

    char text[TT_SIGNATURE_TEXT_BYTES];
    return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                   "TUTTI_ALGO=%s cannot serve %s: %s; unset TUTTI_ALGO or use one of: %s",
                   tt_algorithm_name(forced), tt_signature_describe(call, text),
                   why_unable(forced, call), alternatives);
}

tutti_status tt_planner_check_forced(const tt_settings *settings, const tt_signature *call)
{
    tt_algorithm forced = (tt_algorithm)settings->algorithm;
    tt_order order = (tt_order)settings->order;
    if (TT_LIKELY(forced == TT_ALGO_AUTO) || call->kind == TT_BARRIER ||
        TT_KIND_HAS(call->kind, TT_KIND_P2P | TT_KIND_TERMS) || can_serve(forced, order, call))
        return TUTTI_OK;
    return refuse(forced, order, call);
}
