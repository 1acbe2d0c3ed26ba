#include "plan/profile.h"

#include <stdlib.h>

#include "base/error.h"

/* Of a larger machine, one rank stands for each stretch between the first two and the last. A large
 * job's plans are long, so it gets a single stretch. */
enum { ENDS = 3, STRETCHES = 3, LARGE_JOB = 2048 };

static void add_blocks(tt_volume *volume, tt_operand operand, uint32_t span)
{
    *(operand.form == TT_PARTIAL ? &volume->wide : &volume->narrow) += span;
}

static tt_reach reach_of(const tt_plan *plan, tt_operand message)
{
    return tt_placement_apart(plan->key.placement, plan->key.rank, (int)message.index) ? TT_FAR
                                                                                       : TT_NEAR;
}

/* Adds up a step's sources or its destinations, and returns whether any is a message. */
static bool count_operands(const tt_plan *plan, const tt_step *step, bool written, tt_load *load)
{
    const tt_operand *operands =
        written ? tt_plan_destinations(plan, step) : tt_plan_sources(plan, step);
    uint32_t messages[TT_REACHES] = {0};
    for (uint32_t i = 0; i < (written ? step->destination_count : step->source_count); i++) {
        tt_volume *volume = &load->local;
        if (tt_plan_is_message(operands[i])) {
            tt_reach reach = reach_of(plan, operands[i]);
            volume = written ? &load->traffic[reach].sent : &load->traffic[reach].received;
            messages[reach]++;
        }
        add_blocks(volume, operands[i], step->span);
    }
    for (tt_reach reach = 0; reach < TT_REACHES; reach++) {
        tt_traffic *traffic = &load->traffic[reach];
        traffic->messages += messages[reach];
        *(written ? &traffic->sending_steps : &traffic->receiving_steps) += messages[reach] > 0;
    }
    /* Between machines, each costs its system call all the same. */
    if (!written && messages[TT_NEAR] > 0)
        load->traffic[TT_NEAR].overlapped += messages[TT_NEAR] - 1;
    return messages[TT_NEAR] + messages[TT_FAR] > 0;
}

static tt_load load_of(const tt_plan *plan)
{
    tt_load load = {0};
    bool has_sent = false;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const tt_step *step = &plan->steps[i];
        bool receives = count_operands(plan, step, false, &load);
        bool sends = count_operands(plan, step, true, &load);
        load.afterwards = receives || sends ? 0 : load.afterwards + 2ULL * step->span;
        load.stalls |= receives && has_sent && plan->max_lag == 0;
        load.local_steps += !receives && !sends;
        has_sent |= sends;
    }
    return load;
}

typedef struct {
    tt_plan_key key;
    tt_profile *profile;
    int *known_to; /* per rank: 1 + the last sampled rank that has it as a peer */
} survey;

static uint32_t count_far_peers(const survey *s, const tt_plan *plan)
{
    uint32_t peers = 0;
    for (uint32_t i = 0; s->known_to && i < plan->operand_count; i++) {
        tt_operand operand = plan->operands[i];
        if (operand.space != TT_PEER || reach_of(plan, operand) == TT_NEAR)
            continue;
        peers += s->known_to[operand.index] != plan->key.rank + 1;
        s->known_to[operand.index] = plan->key.rank + 1;
    }
    return peers;
}

static uint64_t size_of(tt_volume volume)
{
    return volume.narrow + volume.wide;
}

static uint64_t far_volume(const tt_load *load)
{
    return size_of(load->traffic[TT_FAR].sent) + size_of(load->traffic[TT_FAR].received);
}

static tutti_status read_rank(survey *s, int rank, tt_load *load)
{
    tt_profile *profile = s->profile;
    tt_plan *plan;
    s->key.rank = rank;
    TT_TRY(tt_plan_build(&s->key, &plan));
    *load = load_of(plan);
    tt_load *kept = &profile->loads[TT_MIN(rank, TT_PROFILE_LOADS - 1)];
    if (far_volume(load) >= far_volume(kept))
        *kept = *load;
    uint32_t far_peers = count_far_peers(s, plan);
    profile->far_peers = TT_MAX(profile->far_peers, far_peers);
    profile->shape = *plan;
    profile->shape.steps = NULL;
    profile->shape.operands = NULL;
    tt_plan_free(plan);
    return TUTTI_OK;
}

/* How many members, from this one on, it stands for. */
static int weight_of(const survey *s, int index, int size)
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

static tutti_status read_machine(survey *s, int number)
{
    const tt_hierarchy *machines = &s->key.placement->machines;
    const tt_group *machine = machines->crews[number];
    tt_volume sent = {0};
    tt_volume received = {0};
    for (int index = 0, weight; index < machine->size; index += weight) {
        tt_load load;
        weight = weight_of(s, index, machine->size);
        TT_TRY(read_rank(s, tt_hierarchy_member(machines, machine, index), &load));
        add_volume(&sent, load.traffic[TT_FAR].sent, weight);
        add_volume(&received, load.traffic[TT_FAR].received, weight);
    }
    tt_volume more = size_of(sent) > size_of(received) ? sent : received;
    if (size_of(more) > size_of(s->profile->wire))
        s->profile->wire = more;
    return TUTTI_OK;
}

/* The root's machine, the next, and the last, which is the one that a tree leaves over. */
static tutti_status read_machines(survey *s)
{
    int last = s->key.placement->machines.top->crews - 1;
    TT_TRY(read_machine(s, 0));
    TT_TRY(read_machine(s, 1));
    return last > 1 ? read_machine(s, last) : TUTTI_OK;
}

tutti_status tt_profile_read(tt_plan_key key, tt_profile *profile)
{
    tt_profile found = {0};
    key.root = 0;
    survey s = {key, &found, NULL};
    if (key.placement) {
        s.known_to = calloc((size_t)key.ranks, sizeof(int));
        if (!s.known_to)
            return TT_FAIL_SYSTEM("cannot allocate a list of peers");
        tutti_status status = read_machines(&s);
        free(s.known_to);
        TT_TRY(status);
    } else {
        tt_load load;
        TT_TRY(read_rank(&s, 0, &load));
        TT_TRY(read_rank(&s, 1, &load));
    }
    *profile = found;
    return TUTTI_OK;
}
