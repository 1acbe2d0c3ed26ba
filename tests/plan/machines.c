/* Plans across machines: the checker's proof over many placements, and what crosses between them.
 */
#include <stdlib.h>

#include "plan/plan_set.h"
#include "support/check.h"

#ifdef SMALL_PLANS_ONLY
enum { EVERY_PLACEMENT_UP_TO = 5, PATTERNS_UP_TO = 14, RANDOM_PLACEMENTS = 10 };
#else
enum { EVERY_PLACEMENT_UP_TO = 7, PATTERNS_UP_TO = 34, RANDOM_PLACEMENTS = 100 };
#endif

enum { MOST_RANKS = 1100, FLAT_PLANS_UP_TO = 5, NEVER = 1 << 20 };

typedef struct {
    int ranks;
    int machines;
    int machine_of[MOST_RANKS];
    tt_placement *placement;
} cluster;

static unsigned proved;

/* The fewest transfers that bring the canonical sum of ranks [first, end) to each machine, by
 * trying every machine for every addition. It shares nothing with the library's method. */
static void fewest_transfers(const cluster *c, int first, int end, int *to_machine)
{
    int least = NEVER;
    if (end - first == 1) {
        for (int m = 0; m < c->machines; m++)
            to_machine[m] = m != c->machine_of[first];
        return;
    }
    int middle = first + 1;
    while (2 * (middle - first) < end - first)
        middle += middle - first;
    int right[MOST_RANKS];
    fewest_transfers(c, first, middle, to_machine);
    fewest_transfers(c, middle, end, right);
    for (int m = 0; m < c->machines; m++) {
        to_machine[m] += right[m];
        least = TT_MIN(least, to_machine[m]);
    }
    for (int m = 0; m < c->machines; m++)
        to_machine[m] = TT_MIN(to_machine[m], least + 1);
}

/* In blocks, for a whole round. */
static long least_crossings(const cluster *c, const tt_plan *plan)
{
    const tt_plan_key *key = &plan->key;
    long everywhere = c->machines - 1;
    if (!tt_kind_reduces(key->kind))
        return everywhere * plan->blocks;
    if (key->any_order)
        return everywhere * plan->blocks * (key->kind == TT_ALLREDUCE ? 2 : 1);

    int to_machine[MOST_RANKS];
    fewest_transfers(c, 0, c->ranks, to_machine);
    if (key->kind == TT_REDUCE)
        return (long)to_machine[c->machine_of[key->root]] * plan->blocks;
    long to_owners = 0;
    long anywhere = NEVER;
    for (int rank = 0; rank < c->ranks; rank++) {
        to_owners += to_machine[c->machine_of[rank]];
        anywhere = TT_MIN(anywhere, to_machine[c->machine_of[rank]]);
    }
    return key->kind == TT_ALLREDUCE ? (anywhere + everywhere) * plan->blocks : to_owners;
}

static long blocks_leaving(const cluster *c, plan_set set, int machine)
{
    long blocks = 0;
    for (int rank = 0; rank < c->ranks; rank++) {
        const tt_plan *plan = set.plans[rank];
        for (uint32_t i = 0; c->machine_of[rank] == machine && i < plan->step_count; i++) {
            const tt_step *step = &plan->steps[i];
            const tt_operand *to = tt_plan_destinations(plan, step);
            for (uint32_t j = 0; j < step->destination_count; j++)
                if (to[j].space == TT_PEER && c->machine_of[to[j].index] != machine)
                    blocks += step->span;
        }
    }
    return blocks;
}

static void check_crossings(const cluster *c, plan_set set)
{
    const tt_plan *plan = set.plans[0];
    const tt_plan_key *key = &plan->key;
    long crossings = 0;
    for (int machine = 0; machine < c->machines; machine++)
        crossings += blocks_leaving(c, set, machine);
    long least = least_crossings(c, plan);
    CHECK(crossings >= least);

    /* Two-shot gives up a few crossings for fewer hops where machines have several node groups, and
     * its reduce does so to spare the root's link. */
    bool one_group_each = key->any_order || c->placement->canonical.top->group_count == c->machines;
    bool minimal = key->algorithm == TT_ALGO_NODE_TREE ||
                   (key->algorithm == TT_ALGO_NODE_TWO_SHOT && key->kind != TT_REDUCE &&
                    (one_group_each || !tt_kind_reduces(key->kind)));
    if (minimal && crossings != least)
        FAIL("%s %s on %d ranks and %d machines: %ld blocks cross, where %ld would do",
             tt_algorithm_name(key->algorithm), tt_kind_name(key->kind), c->ranks, c->machines,
             crossings, least);
}

static void prove(const cluster *c, tt_plan_key key)
{
    proved++;
    key.ranks = c->ranks;
    key.placement = c->placement;
    key.root = tt_plan_is_rooted(key.kind) ? (int)(tt_mix(proved) % (unsigned)c->ranks) : 0;
    plan_set set = plan_set_build(key);
    uint32_t rounds = c->ranks > 300 ? 1 : plan_set_steady_rounds(set);
    if (plan_set_check(set, rounds, proved % 3 ? proved : 0) != TUTTI_OK) {
        for (int rank = 0; rank < c->ranks; rank++)
            fprintf(stderr, "%d ", c->machine_of[rank]);
        FAIL("with the ranks on these machines, %s", tutti_last_error());
    }
    if (tt_algorithms[key.algorithm]->node_aware)
        check_crossings(c, set);
    plan_set_free(set);
}

/* Numbers the machines by their lowest ranks, as a topology does. */
static void renumber_machines(cluster *c)
{
    int number_of[MOST_RANKS] = {0};
    c->machines = 0;
    for (int rank = 0; rank < c->ranks; rank++) {
        int *number = &number_of[c->machine_of[rank]];
        if (*number == 0)
            *number = ++c->machines;
        c->machine_of[rank] = *number - 1;
    }
    tt_topology topology = {c->machines, c->machine_of};
    CHECK_OK(tt_placement_create(&topology, c->ranks, &c->placement));
}

static void prove_cluster(cluster c)
{
    renumber_machines(&c);
    for (tt_kind kind = 0; c.machines > 1 && tt_kind_is_collective(kind); kind++) {
        for (tt_algorithm algorithm = 0; algorithm < TT_ALGO_COUNT; algorithm++) {
            bool aware = tt_algorithms[algorithm]->node_aware;
            if (!tt_plan_exists(algorithm, kind) || (!aware && c.ranks > FLAT_PLANS_UP_TO))
                continue;
            for (int variant = 0; variant < (aware && tt_kind_reduces(kind) ? 4 : 2); variant++)
                if (c.ranks <= PATTERNS_UP_TO || variant % 2 == 1)
                    prove(&c, (tt_plan_key){kind, algorithm, .multicast = true,
                                            .pipelined = variant & 1, .any_order = variant & 2});
        }
    }
    tt_placement_destroy(c.placement);
}

static void prove_every_placement(cluster *c, int placed, int machines)
{
    if (placed == c->ranks) {
        prove_cluster(*c);
        return;
    }
    for (int machine = 0; machine <= machines; machine++) {
        c->machine_of[placed] = machine;
        prove_every_placement(c, placed + 1, TT_MAX(machines, machine + 1));
    }
}

/* Runs of `run` ranks go to the machines round-robin. */
static cluster round_robin(int ranks, int run, int machines)
{
    cluster c = {ranks};
    for (int rank = 0; rank < ranks; rank++)
        c.machine_of[rank] = rank / run % machines;
    return c;
}

static cluster at_random(uint64_t seed)
{
    cluster c = {8 + (int)(tt_mix(seed) % (PATTERNS_UP_TO - 7))};
    for (int rank = 1; rank < c.ranks; rank++) {
        uint64_t draw = tt_mix(seed * MOST_RANKS + (uint64_t)rank);
        bool stays = draw % 4 < seed % 4;
        c.machine_of[rank] = stays ? c.machine_of[rank - 1] : (int)(draw / 4 % (2 + seed % 7));
    }
    return c;
}

/* Every link carries the same: 2 (m - 1) / m of the vector, each way. */
static void test_links_are_even(tt_algorithm algorithm, int machines, int each, bool interleaved)
{
    cluster c = round_robin(machines * each, interleaved ? 1 : each, machines);
    renumber_machines(&c);
    plan_set set =
        plan_set_build((tt_plan_key){TT_ALLREDUCE, algorithm, c.ranks, .pipelined = true,
                                     .any_order = interleaved, .placement = c.placement});
    CHECK(set.plans[0]->max_lag >= 2);
    for (int machine = 0; machine < machines; machine++)
        CHECK(blocks_leaving(&c, set, machine) * machines ==
              2L * (machines - 1) * set.plans[0]->blocks);
    plan_set_free(set);
    tt_placement_destroy(c.placement);
}

int main(void)
{
    for (int ranks = 2; ranks <= EVERY_PLACEMENT_UP_TO; ranks++)
        prove_every_placement(&(cluster){ranks}, 0, 0);
    for (int ranks = EVERY_PLACEMENT_UP_TO + 1; ranks <= PATTERNS_UP_TO; ranks++) {
        for (int run = 1; run <= 8; run++)
            prove_cluster(round_robin(ranks, run, ranks));
        for (int machines = 2; machines <= 5; machines++)
            prove_cluster(round_robin(ranks, 1 + (ranks + machines) % 2, machines));
    }
    for (uint64_t seed = 1; seed <= RANDOM_PLACEMENTS; seed++)
        prove_cluster(at_random(seed));
#ifndef SMALL_PLANS_ONLY
    prove_cluster(round_robin(131, 1, 131)); /* more levels than a vector is halved */
    prove_cluster(round_robin(144, 24, 6));
    prove_cluster(round_robin(130, 1, 6));
#endif
    for (tt_algorithm algorithm = 0; algorithm < TT_ALGO_COUNT; algorithm++) {
        if (!tt_algorithms[algorithm]->node_aware || algorithm == TT_ALGO_NODE_ONE_SHOT)
            continue;
        test_links_are_even(algorithm, 4, 2, false);
        test_links_are_even(algorithm, 16, 8, false);
        test_links_are_even(algorithm, 8, 3, true);
    }
    printf("proved %u sets of plans\n", proved);
    return 0;
}
