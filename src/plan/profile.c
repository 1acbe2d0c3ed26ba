#include "plan/profile.h"

#include <stdlib.h>

#include "base/error.h"

/* A machine's first two ranks and its last are always sampled. The rest form up to STRETCHES ranges
 * with one sample each; a large job gets one range, since its plans are long. */
enum { ENDS = 3, STRETCHES = 3, LARGE_JOB = 2048 };

static void add_blocks(tt_volume *volume, tt_operand operand, uint32_t span)
{
    *(operand.form == TT_PARTIAL ? &volume->wide : &volume->narrow) += span;
}

static tt_locality locality_of(const tt_plan *plan, tt_operand message)
{
    return tt_placement_is_remote(plan->key.placement, plan->key.rank, (int)message.index)
               ? TT_INTER_NODE
               : TT_INTRA_NODE;
}

/* Adds up a step's sources or its destinations, and returns whether any is a message. */
static bool count_operands(const tt_plan *plan, const tt_step *step, bool written, tt_load *load)
{
    const tt_operand *operands =
        written ? tt_plan_destinations(plan, step) : tt_plan_sources(plan, step);
    uint32_t messages[TT_LOCALITIES] = {0};
    for (uint32_t i = 0; i < (written ? step->destination_count : step->source_count); i++) {
        tt_volume *volume = &load->local;
        if (tt_plan_is_message(operands[i])) {
            tt_locality locality = locality_of(plan, operands[i]);
            volume = written ? &load->traffic[locality].sent : &load->traffic[locality].received;
            messages[locality]++;
        }
        add_blocks(volume, operands[i], step->span);
    }
    for (tt_locality locality = 0; locality < TT_LOCALITIES; locality++) {
        tt_traffic *traffic = &load->traffic[locality];
        traffic->messages += messages[locality];
        *(written ? &traffic->sending_steps : &traffic->receiving_steps) += messages[locality] > 0;
    }
    /* Remote messages do not overlap: each costs a system call. */
    if (!written && messages[TT_INTRA_NODE] > 0)
        load->traffic[TT_INTRA_NODE].overlapped += messages[TT_INTRA_NODE] - 1;
    return messages[TT_INTRA_NODE] + messages[TT_INTER_NODE] > 0;
}

static tt_load load_of(const tt_plan *plan)
{
    tt_load load = {0};
    bool has_sent = false;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const tt_step *step = &plan->steps[i];
        bool receives = count_operands(plan, step, false, &load);
        bool sends = count_operands(plan, step, true, &load);
        load.trailing_copies = receives || sends ? 0 : load.trailing_copies + 2ULL * step->span;
        load.stalls |= receives && has_sent && plan->max_lag == 0;
        load.local_steps += !receives && !sends;
        has_sent |= sends;
    }
    return load;
}

typedef struct {
    tt_plan_key key;
    tt_profile *profile;
    int *seen_by; /* per rank: 1 + the last sampled rank that has it as a peer */
} sampler;

static uint32_t count_remote_peers(const sampler *s, const tt_plan *plan)
{
    uint32_t peers = 0;
    for (uint32_t i = 0; s->seen_by && i < plan->operand_count; i++) {
        tt_operand operand = plan->operands[i];
        if (operand.space != TT_PEER || locality_of(plan, operand) == TT_INTRA_NODE)
            continue;
        peers += s->seen_by[operand.index] != plan->key.rank + 1;
        s->seen_by[operand.index] = plan->key.rank + 1;
    }
    return peers;
}

static uint32_t remote_width_of(const tt_plan *plan)
{
    uint32_t widest = 0;
    for (const tt_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const tt_operand *operands = tt_plan_sources(plan, step);
        uint32_t width = 0;
        for (uint32_t i = 0; i < step->source_count + step->destination_count; i++)
            width +=
                operands[i].space == TT_PEER && locality_of(plan, operands[i]) == TT_INTER_NODE;
        widest = TT_MAX(widest, width);
    }
    return widest;
}

static uint64_t size_of(tt_volume volume)
{
    return volume.narrow + volume.wide;
}

static uint64_t remote_volume(const tt_load *load)
{
    return size_of(load->traffic[TT_INTER_NODE].sent) +
           size_of(load->traffic[TT_INTER_NODE].received);
}

static tutti_status read_rank(sampler *s, int rank, tt_load *load)
{
    tt_profile *profile = s->profile;
    tt_plan *plan;
    s->key.rank = rank;
    TT_TRY(tt_plan_build(&s->key, &plan));
    *load = load_of(plan);
    tt_load *kept = &profile->loads[TT_MIN(rank, TT_PROFILE_LOADS - 1)];
    if (remote_volume(load) >= remote_volume(kept))
        *kept = *load;
    uint32_t remote_peers = count_remote_peers(s, plan);
    profile->remote_peers = TT_MAX(profile->remote_peers, remote_peers);
    plan->remote_width = remote_width_of(plan);
    plan->remote_width = TT_MAX(plan->remote_width, profile->shape.remote_width);
    profile->shape = *plan;
    profile->shape.steps = NULL;
    profile->shape.operands = NULL;
    free(plan);
    return TUTTI_OK;
}

/* How many of a machine's ranks, from `index` on, this sample represents. */
static int weight_of(const sampler *s, int index, int size)
{
    if (index < ENDS - 1 || index == size - 1)
        return 1;
    int stretches = s->key.ranks > LARGE_JOB ? 1 : STRETCHES;
    return TT_MIN(TT_DIVIDE_UP(size - ENDS, stretches), size - 1 - index);
}

static void add_volume(tt_volume *sum, tt_volume part, int weight)
{
    sum->narrow += part.narrow * (uint64_t)weight;
    sum->wide += part.wide * (uint64_t)weight;
}

static tutti_status read_machine(sampler *s, int number)
{
    const tt_hierarchy *machines = &s->key.placement->machines;
    const tt_subtree *machine = machines->groups[number];
    tt_volume sent = {0};
    tt_volume received = {0};
    for (int index = 0, weight; index < machine->size; index += weight) {
        tt_load load;
        weight = weight_of(s, index, machine->size);
        TT_TRY(read_rank(s, tt_hierarchy_member(machines, machine, index), &load));
        add_volume(&sent, load.traffic[TT_INTER_NODE].sent, weight);
        add_volume(&received, load.traffic[TT_INTER_NODE].received, weight);
    }
    tt_volume more = size_of(sent) > size_of(received) ? sent : received;
    if (size_of(more) > size_of(s->profile->wire))
        s->profile->wire = more;
    return TUTTI_OK;
}

/* The root's machine, the next one, and the last, which a tree may leave unpaired. */
static tutti_status read_machines(sampler *s)
{
    int last = s->key.placement->machines.top->group_count - 1;
    TT_TRY(read_machine(s, 0));
    TT_TRY(read_machine(s, 1));
    tt_load load;
    if (s->key.shares)
        TT_TRY(read_rank(s, s->key.shares->busiest, &load));
    return last > 1 ? read_machine(s, last) : TUTTI_OK;
}

/* Only root 0 is sampled. One on a smaller machine has so many more peers on the others. */
static uint32_t extra_width_of_other_roots(const tt_plan_key *key)
{
    const tt_hierarchy *machines = &key->placement->machines;
    int smallest = machines->groups[0]->size;
    for (int i = 1; i < machines->top->group_count && tt_kind_is_rooted(key->kind); i++)
        smallest = TT_MIN(smallest, machines->groups[i]->size);
    return (uint32_t)(machines->groups[0]->size - smallest);
}

tutti_status tt_profile_read(tt_plan_key key, tt_profile *profile)
{
    tt_profile found = {0};
    key.root = 0;
    key.summed = true; /* adding up its own terms costs a rank the same in every algorithm */
    sampler s = {key, &found, NULL};
    if (key.placement) {
        s.seen_by = calloc((size_t)key.ranks, sizeof(int));
        if (!s.seen_by)
            return TT_FAIL_SYSTEM("cannot allocate a list of peers");
        tutti_status status = read_machines(&s);
        free(s.seen_by);
        TT_TRY(status);
        found.shape.remote_width += extra_width_of_other_roots(&key);
    } else {
        tt_load load;
        TT_TRY(read_rank(&s, 0, &load));
        TT_TRY(read_rank(&s, key.shares ? TT_MAX(key.shares->busiest, 1) : 1, &found.loads[1]));
    }
    *profile = found;
    return TUTTI_OK;
}
