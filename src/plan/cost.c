#include "plan/cost.h"

enum {
    PS_PER_NS = 1000,
    LOCAL_STEPS_PER_MESSAGE = 4, /* so many local steps have the fixed cost of one message */
    OVERLAPPED_PER_MESSAGE = 3,  /* likewise for the messages that one step waits for together */
    UNHIDDEN_PART = 8 /* one part in so many of a time remains when a longer one overlaps it */
};

/* Saturating arithmetic. It stops below UINT64_MAX, which marks an impossible plan. */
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

/* The inputs of one prediction. */
typedef struct {
    const tt_link_costs *costs;
    link links[TT_LOCALITIES];
    uint64_t block_bytes; /* over all rounds */
    uint64_t rounds;
    uint64_t wire_bytes;
    unsigned widening;
    uint32_t channels; /* 0 unless rounds run side by side */
    bool stalls;
} estimate;

static uint64_t blocks_in(tt_volume volume, unsigned widening)
{
    return volume.narrow + volume.wide * widening;
}

static uint64_t bytes_time(const tt_load *load, tt_locality locality, const estimate *e)
{
    const tt_traffic *traffic = &load->traffic[locality];
    const link *l = &e->links[locality];
    uint64_t per_byte = blocks_in(traffic->sent, e->widening) * l->send_byte +
                        blocks_in(traffic->received, e->widening) * l->receive_byte;
    return times(per_byte, e->block_bytes);
}

static uint64_t traffic_time(const tt_load *load, tt_locality locality, const estimate *e)
{
    const tt_traffic *traffic = &load->traffic[locality];
    const link *l = &e->links[locality];
    uint64_t per_round = (traffic->messages - traffic->overlapped) * l->message +
                         traffic->overlapped * l->message / OVERLAPPED_PER_MESSAGE;
    return plus(bytes_time(load, locality, e), times(per_round, e->rounds));
}

static uint64_t local_time(const tt_load *load, const estimate *e)
{
    uint64_t per_byte = blocks_in(load->local, e->widening) * e->costs->local_ps_byte;
    uint64_t per_round =
        load->local_steps * e->links[TT_INTRA_NODE].message / LOCAL_STEPS_PER_MESSAGE;
    return plus(times(per_byte, e->block_bytes), times(per_round, e->rounds));
}

static uint64_t mean_message(const tt_traffic *traffic, const estimate *e)
{
    uint64_t blocks =
        blocks_in(traffic->sent, e->widening) + blocks_in(traffic->received, e->widening);
    return blocks * (e->block_bytes / e->rounds) / TT_MAX(traffic->messages, 1);
}

/* The rest of one round's critical path: its hops, and the sends and receives that other ranks make
 * on it, taken to be of this rank's mean size. */
static uint64_t path_time(const tt_load *load, tt_locality locality, const estimate *e)
{
    const tt_traffic *traffic = &load->traffic[locality];
    const link *l = &e->links[locality];
    uint64_t sends = minus(l->hops, traffic->sending_steps);
    uint64_t receives = minus(l->hops, traffic->receiving_steps);
    uint64_t fixed = plus(times(l->hops, l->hop), times(sends + receives, l->message));
    uint64_t per_byte = sends * l->send_byte + receives * l->receive_byte;
    return plus(fixed, times(per_byte, mean_message(traffic, e)));
}

static uint64_t idle_time(const tt_load *load, const estimate *e)
{
    uint64_t path = plus(path_time(load, TT_INTRA_NODE, e), path_time(load, TT_INTER_NODE, e));
    path = plus(path,
                times(e->links[TT_INTRA_NODE].hops, (uint64_t)e->costs->queueing_ns * PS_PER_NS));
    /* A rank that only sends makes its own copies while its messages travel. */
    if (load->traffic[TT_INTRA_NODE].receiving_steps +
            load->traffic[TT_INTER_NODE].receiving_steps >
        0)
        return path;
    return minus(
        path, times(load->trailing_copies * (e->block_bytes / e->rounds), e->costs->local_ps_byte));
}

/* A rank uses one NIC, however many its machine has. */
static uint64_t wire_time(const tt_load *load, const estimate *e)
{
    const tt_traffic *traffic = &load->traffic[TT_INTER_NODE];
    const tt_network_costs *network = &e->costs->network;
    uint64_t own = times(e->block_bytes, TT_MAX(blocks_in(traffic->sent, e->widening),
                                                blocks_in(traffic->received, e->widening)));
    uint64_t share = e->wire_bytes / TT_MAX(network->nics, 1);
    return times(TT_MAX(share, TT_MIN(own, e->wire_bytes)), network->wire_ps_byte);
}

/* The overlap is not perfect. So of two plans that fill the wire, the one with more slack wins,
 * which also suits a NIC that is faster than assumed. */
static uint64_t overlap(uint64_t a, uint64_t b)
{
    return plus(TT_MAX(a, b), TT_MIN(a, b) / UNHIDDEN_PART);
}

static uint64_t predict_rank(const tt_load *load, const estimate *e)
{
    const link *inter = &e->links[TT_INTER_NODE];
    uint64_t intra_work = plus(traffic_time(load, TT_INTRA_NODE, e), local_time(load, e));
    uint64_t inter_work = traffic_time(load, TT_INTER_NODE, e);
    uint64_t wire = wire_time(load, e);

    /* One round alone: every remote hop on its path transmits a whole message. */
    uint64_t crossings = times(inter->hops * mean_message(&load->traffic[TT_INTER_NODE], e),
                               e->costs->network.wire_ps_byte);
    uint64_t network = TT_MAX(TT_MAX(inter_work, wire) / e->rounds, crossings);
    uint64_t alone = plus(plus(intra_work / e->rounds, network), idle_time(load, e));
    /* A GPU's channels share NVLink, the proxy and the wire, but wait for their fences side by
     * side. */
    if (e->channels) {
        uint64_t nvlink = bytes_time(load, TT_INTRA_NODE, e);
        uint64_t busiest = TT_MAX(TT_MAX(nvlink, inter_work), wire) / e->rounds;
        return plus(alone, times(overlap(busiest, alone / e->channels), e->rounds - 1));
    }
    if (e->stalls)
        return times(alone, e->rounds);

    /* Rounds that overlap still wait for room: each `depth` of them take one round trip. */
    uint64_t depth = e->costs->pipelined ? TT_LANE_DEPTH_PIPELINED : TT_LANE_DEPTH;
    uint64_t busy =
        plus(plus(intra_work, inter_work) / e->rounds, 2 * e->links[TT_INTRA_NODE].hop / depth);
    uint64_t further = TT_MAX(TT_MAX(busy, wire / e->rounds), inter->hops ? inter->hop : 0);
    return plus(alone, times(further, e->rounds - 1));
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
    estimate e = {
        .costs = costs,
        .links = {{shape->hops - shape->remote_hops, (uint64_t)costs->hop_ns * PS_PER_NS,
                   (uint64_t)costs->message_ns * PS_PER_NS, costs->send_ps_byte,
                   costs->receive_ps_byte},
                  {shape->remote_hops, ((uint64_t)network->hop_ns + costs->proxy_ns) * PS_PER_NS,
                   (uint64_t)network->message_ns * PS_PER_NS, network->send_ps_byte,
                   network->receive_ps_byte}},
        .block_bytes = block_bytes_of(shape, bytes),
        .wire_bytes = tt_cost_wire_bytes(profile, bytes, widening),
        .widening = widening,
    };
    if (costs->channels)
        e.channels = tt_link_channels(costs->channels, costs->proxy_slots, shape->remote_width);
    uint64_t chunk = costs->message_bytes / shape->max_span / (shape->partials ? widening : 1);
    e.rounds = TT_MAX(1, TT_DIVIDE_UP(e.block_bytes, chunk));

    int loads = shape->key.placement ? TT_MIN(shape->key.ranks, TT_PROFILE_LOADS) : 2;
    for (int i = 0; i < loads; i++)
        e.stalls |= profile->loads[i].stalls;
    uint64_t slowest = 0;
    for (int i = 0; i < loads; i++) {
        uint64_t time = predict_rank(&profile->loads[i], &e);
        slowest = TT_MAX(slowest, time);
    }
    if (shape->key.shares && !shape->key.shares->is_regular && !tt_plan_packs_subtrees(shape))
        return plus(slowest, (uint64_t)costs->unpacked_subtrees_ns * PS_PER_NS);
    return slowest;
}
