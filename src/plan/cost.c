#include "plan/cost.h"

enum {
    PS_PER_NS = 1000,
    LOCAL_STEPS_PER_MESSAGE = 4, /* in fixed cost */
    OVERLAPPED_PER_MESSAGE = 3   /* likewise: a step waits for all its sources at once */
};

/* Both saturate just below the figure that marks an impossible plan. */
static uint64_t plus(uint64_t a, uint64_t b)
{
    return b >= UINT64_MAX - a ? UINT64_MAX - 1 : a + b;
}

static uint64_t times(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX - 1 : product;
}

static uint64_t minus(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* One kind of link, in picoseconds. */
typedef struct {
    uint64_t hops; /* of this kind on the critical path */
    uint64_t hop;
    uint64_t message;
    uint64_t send_byte;
    uint64_t receive_byte;
} link;

/* A call, how it is cut up, and what it runs on. */
typedef struct {
    const tt_link_costs *costs;
    link links[TT_REACHES];
    uint64_t block_bytes; /* over all rounds */
    uint64_t rounds;
    uint64_t wire_bytes;
    unsigned widening;
    bool stalls;
} job;

static uint64_t blocks_in(tt_volume volume, unsigned widening)
{
    return volume.narrow + volume.wide * widening;
}

static uint64_t traffic_time(const tt_load *load, tt_reach reach, const job *j)
{
    const tt_traffic *traffic = &load->traffic[reach];
    const link *l = &j->links[reach];
    uint64_t per_byte = blocks_in(traffic->sent, j->widening) * l->send_byte +
                        blocks_in(traffic->received, j->widening) * l->receive_byte;
    uint64_t per_round = (traffic->messages - traffic->overlapped) * l->message +
                         traffic->overlapped * l->message / OVERLAPPED_PER_MESSAGE;
    return plus(times(per_byte, j->block_bytes), times(per_round, j->rounds));
}

static uint64_t local_time(const tt_load *load, const job *j)
{
    uint64_t per_byte = blocks_in(load->local, j->widening) * j->costs->local_ps_byte;
    uint64_t per_round = load->local_steps * j->links[TT_NEAR].message / LOCAL_STEPS_PER_MESSAGE;
    return plus(times(per_byte, j->block_bytes), times(per_round, j->rounds));
}

static uint64_t mean_message(const tt_traffic *traffic, const job *j)
{
    uint64_t blocks =
        blocks_in(traffic->sent, j->widening) + blocks_in(traffic->received, j->widening);
    return blocks * (j->block_bytes / j->rounds) / TT_MAX(traffic->messages, 1);
}

/* The rest of one round's critical path: its hops, and the sends and receives that other ranks make
 * on it, taken to be of this rank's mean size. */
static uint64_t path_time(const tt_load *load, tt_reach reach, const job *j)
{
    const tt_traffic *traffic = &load->traffic[reach];
    const link *l = &j->links[reach];
    uint64_t sends = minus(l->hops, traffic->sending_steps);
    uint64_t receives = minus(l->hops, traffic->receiving_steps);
    uint64_t fixed = plus(times(l->hops, l->hop), times(sends + receives, l->message));
    uint64_t per_byte = sends * l->send_byte + receives * l->receive_byte;
    return plus(fixed, times(per_byte, mean_message(traffic, j)));
}

static uint64_t idle_time(const tt_load *load, const job *j)
{
    uint64_t path = plus(path_time(load, TT_NEAR, j), path_time(load, TT_FAR, j));
    path = plus(path, times(j->links[TT_NEAR].hops, (uint64_t)j->costs->queueing_ns * PS_PER_NS));
    /* A rank that only sends makes its own copies while its messages travel. */
    if (load->traffic[TT_NEAR].receiving_steps + load->traffic[TT_FAR].receiving_steps > 0)
        return path;
    return minus(path,
                 times(load->afterwards * (j->block_bytes / j->rounds), j->costs->local_ps_byte));
}

static uint64_t predict_rank(const tt_load *load, const job *j)
{
    const link *far = &j->links[TT_FAR];
    uint64_t near_work = plus(traffic_time(load, TT_NEAR, j), local_time(load, j));
    uint64_t far_work = traffic_time(load, TT_FAR, j);
    uint64_t wire = times(j->wire_bytes, j->costs->network.wire_ps_byte);

    /* A round on its own: every far hop on its path has to cross a wire in full. */
    uint64_t crossings =
        times(far->hops * mean_message(&load->traffic[TT_FAR], j), j->costs->network.wire_ps_byte);
    uint64_t network = TT_MAX(TT_MAX(far_work, wire) / j->rounds, crossings);
    uint64_t alone = plus(plus(near_work / j->rounds, network), idle_time(load, j));
    if (j->stalls)
        return times(alone, j->rounds);

    /* Rounds that overlap still wait for room: a lane's worth of them takes a hop each way. */
    uint64_t depth = j->costs->pipelined ? TT_LANE_DEPTH_PIPELINED : TT_LANE_DEPTH;
    uint64_t busy = plus(plus(near_work, far_work) / j->rounds, 2 * j->links[TT_NEAR].hop / depth);
    uint64_t further = TT_MAX(TT_MAX(busy, wire / j->rounds), far->hops ? far->hop : 0);
    return plus(alone, times(further, j->rounds - 1));
}

static uint64_t block_bytes_of(const tt_plan *shape, uint64_t bytes)
{
    return shape->split ? TT_DIVIDE_UP(bytes, shape->blocks) : bytes;
}

uint64_t tt_cost_wire_bytes(const tt_profile *profile, uint64_t bytes, unsigned widening)
{
    return times(blocks_in(profile->wire, widening), block_bytes_of(&profile->shape, bytes));
}

uint64_t tt_cost_predict(const tt_profile *profile, const tt_link_costs *costs, uint64_t bytes,
                         unsigned widening)
{
    const tt_plan *shape = &profile->shape;
    if (!tt_plan_fits(shape, costs->message_bytes))
        return UINT64_MAX;
    const tt_network_costs *network = &costs->network;
    job j = {
        .costs = costs,
        .links = {{shape->hops - shape->far_hops, (uint64_t)costs->hop_ns * PS_PER_NS,
                   (uint64_t)costs->message_ns * PS_PER_NS, costs->send_ps_byte,
                   costs->receive_ps_byte},
                  {shape->far_hops, (uint64_t)network->hop_ns * PS_PER_NS,
                   (uint64_t)network->message_ns * PS_PER_NS, network->send_ps_byte,
                   network->receive_ps_byte}},
        .block_bytes = block_bytes_of(shape, bytes),
        .wire_bytes = tt_cost_wire_bytes(profile, bytes, widening),
        .widening = widening,
    };
    uint64_t chunk = costs->message_bytes / shape->max_span / (shape->partials ? widening : 1);
    j.rounds = TT_MAX(1, TT_DIVIDE_UP(j.block_bytes, chunk));

    int loads = shape->key.placement ? TT_MIN(shape->key.ranks, TT_PROFILE_LOADS) : 2;
    for (int i = 0; i < loads; i++)
        j.stalls |= profile->loads[i].stalls;
    uint64_t slowest = 0;
    for (int i = 0; i < loads; i++) {
        uint64_t time = predict_rank(&profile->loads[i], &j);
        slowest = TT_MAX(slowest, time);
    }
    return slowest;
}
