#include "transport/shm.h"

#include <stdlib.h>

#include "base/cores.h"

#define MAX_MESSAGE ((size_t)32 << 10)
/* Two ranks advance in step, and wait for a flag to cross between their cores at each message. */
#define LONG_MESSAGE_OF_A_PAIR ((size_t)64 << 10)
/* A rank has only one such lane, and all its readers wait for each flag. */
#define MULTICAST_MESSAGE ((size_t)64 << 10)
/* For the slots that a rank starts with, on all its channels. The rest of 16 MiB is for the
 * tagged lanes' few slots, and for cells, scratch memory and stacks. */
#define SLOT_BUDGET ((size_t)13 << 20)
/* What one message to every peer should add up to, for a rank's slots to stay in its cache. */
#define MESSAGES_TOGETHER ((size_t)256 << 10)
/* Between machines, every message costs system calls, and a plan has only a few in flight. */
#define NETWORK_MESSAGES_TOGETHER ((size_t)2 << 20)
/* Between slots, so that a reduction's sources do not all fall into the same cache sets. */
#define SLOT_GAP ((size_t)5 * TT_CACHE_LINE)

/* The transport's section of the segment holds each channel in turn, and a channel the cells, tails
 * and slots of each kind of lane. */
typedef struct {
    size_t ranks;
    size_t slot_bytes[TT_LANE_KINDS];
    uint8_t initial_slots[TT_LANE_KINDS]; /* of each sender */
    struct {
        size_t cells, tails, slots;
    } start[TT_LANE_KINDS];
    size_t end;
} geometry;

static size_t message_bytes_within(size_t most, size_t together, int local_ranks)
{
    while (most > TT_MIN_SHM_MESSAGE && most * (size_t)(local_ranks - 1) > together)
        most /= 2;
    return most;
}

static size_t one_machine_message(int ranks)
{
    return message_bytes_within(MAX_MESSAGE, MESSAGES_TOGETHER, ranks);
}

static size_t network_message(int local_ranks)
{
    return message_bytes_within(TT_MAX_NETWORK_MESSAGE, NETWORK_MESSAGES_TOGETHER, local_ranks);
}

size_t tt_transport_message_bytes(int machines, int fullest)
{
    return machines > 1 ? network_message(fullest) : one_machine_message(fullest);
}

static size_t long_message(int ranks, size_t message_bytes)
{
    return ranks == 2 ? TT_MAX(message_bytes, LONG_MESSAGE_OF_A_PAIR) : message_bytes;
}

static size_t multicast_message(size_t message_bytes)
{
    return TT_MAX(message_bytes, MULTICAST_MESSAGE);
}

/* Data that flows one way runs further ahead of its readers. Between two ranks that includes
 * broadcasts. */
static uint8_t initial_slots(tt_lane_kind kind, int ranks)
{
    if (kind == TT_LANE_TAGGED && ranks > 2)
        return TT_MAX_SLOTS / 8;
    return kind == TT_LANE_COLLECTIVE && ranks > 2 ? TT_MAX_SLOTS / 4 : TT_MAX_SLOTS / 2;
}

static geometry geometry_for(int ranks, size_t message_bytes)
{
    geometry g = {.ranks = (size_t)ranks};
    for (tt_lane_kind kind = 0; kind < TT_LANE_KINDS; kind++) {
        size_t lanes = kind == TT_LANE_MULTICAST ? g.ranks : g.ranks * g.ranks;
        g.slot_bytes[kind] =
            (kind == TT_LANE_MULTICAST ? multicast_message(message_bytes) : message_bytes) +
            SLOT_GAP;
        g.initial_slots[kind] = initial_slots(kind, ranks);
        g.start[kind].cells = g.end;
        g.start[kind].tails = g.start[kind].cells + lanes * TT_LANE_CELLS * sizeof(tt_cell);
        g.start[kind].slots = g.start[kind].tails + g.ranks * g.ranks * sizeof(tt_tail);
        g.end = TT_ROUND_UP(
            g.start[kind].slots + lanes * g.initial_slots[kind] * g.slot_bytes[kind], TT_PAGE);
    }
    return g;
}

static geometry one_machine_geometry(int ranks)
{
    return geometry_for(ranks, long_message(ranks, one_machine_message(ranks)));
}

/* Of one rank's lanes of a kind. A pair has no use for multicast. */
static size_t slot_bytes_of(const geometry *g, tt_lane_kind kind)
{
    size_t lanes = kind == TT_LANE_MULTICAST ? g->ranks > 2 : g->ranks - 1;
    return lanes * g->initial_slots[kind] * g->slot_bytes[kind];
}

int tt_shm_channels(int ranks)
{
    if (ranks == 1)
        return 1;
    geometry g = one_machine_geometry(ranks);
    size_t each = slot_bytes_of(&g, TT_LANE_COLLECTIVE) + slot_bytes_of(&g, TT_LANE_MULTICAST);
    /* Only channel 0 uses its lanes for sends. */
    size_t left = SLOT_BUDGET - TT_MIN(slot_bytes_of(&g, TT_LANE_TRANSFER), SLOT_BUDGET);
    return (int)TT_MAX(TT_MIN(left / each, TT_MAX_SHM_CHANNELS), 1);
}

size_t tt_shm_section_bytes(int ranks)
{
    size_t most = ranks == 1 ? 0 : (size_t)tt_shm_channels(ranks) * one_machine_geometry(ranks).end;
    for (int here = 2; here < ranks; here++) {
        size_t bytes = geometry_for(here, network_message(here)).end;
        most = TT_MAX(most, bytes);
    }
    return most;
}

/* A lane as `to` reads it. */
static tt_receiver lane_between(char *base, const geometry *g, tt_lane_kind kind, size_t from,
                                size_t to)
{
    bool multicast = kind == TT_LANE_MULTICAST;
    size_t lane = multicast ? from : from * g->ranks + to;
    /* A pair has two groups of slots side by side, the lower rank's first. */
    size_t high = TT_MAX(from, to);
    size_t first_group = multicast ? from : high * (high - 1) + 2 * TT_MIN(from, to);
    /* A reader's tails are adjacent, since it writes them all and a sender seldom reads its own. A
     * lane has none for its sender. */
    size_t tail = (to - (to > from)) * g->ranks + from;
    return (tt_receiver){.cells = (tt_cell *)(base + g->start[kind].cells) + lane * TT_LANE_CELLS,
                         .slots = base + g->start[kind].slots +
                                  first_group * g->initial_slots[kind] * g->slot_bytes[kind],
                         .slot_bytes = (uint32_t)g->slot_bytes[kind],
                         .tail = (tt_tail *)(base + g->start[kind].tails) + tail};
}

static tt_sender sender_to(const tt_team *team, char *base, const geometry *g, tt_lane_kind kind,
                           size_t to)
{
    size_t from = (size_t)team->local_rank;
    bool multicast = kind == TT_LANE_MULTICAST;
    tt_receiver lane = lane_between(base, g, kind, from, to);
    tt_sender sender = {.cells = (tt_cell *)lane.cells,
                        .slots = (char *)lane.slots,
                        .slot_bytes = lane.slot_bytes,
                        .readers = multicast ? (uint32_t)g->ranks - 1 : 1,
                        .tails = lane.tail,
                        .owned = g->initial_slots[kind],
                        .reserve = multicast ? g->initial_slots[kind] : g->initial_slots[kind] / 2};
    int first_slot = !multicast && from > to ? g->initial_slots[kind] : 0;
    for (; sender.spare_count < g->initial_slots[kind]; sender.spare_count++)
        sender.spare[sender.spare_count] = (uint8_t)(first_slot + sender.spare_count);
    tt_numa_prefer(sender.slots + first_slot * g->slot_bytes[kind],
                   g->initial_slots[kind] * g->slot_bytes[kind], team->numa_node);
    return sender;
}

void tt_shm_open_sender(const tt_shm_lanes *lanes, const tt_team *team, tt_lane_kind kind, int peer)
{
    geometry g = geometry_for(team->local_size, lanes->long_message_bytes);
    lanes->senders[kind][peer] =
        sender_to(team, lanes->base, &g, kind, (size_t)tt_team_local_index(team, peer));
}

static void open_lanes(tt_shm_lanes *lanes, const tt_team *team, tt_lane_kind kind)
{
    geometry g = geometry_for(team->local_size, lanes->long_message_bytes);
    size_t own = (size_t)team->local_rank;
    if (kind == TT_LANE_MULTICAST)
        lanes->senders[kind][0] = sender_to(team, lanes->base, &g, kind, 0);
    for (size_t index = 0; index < g.ranks; index++) {
        int peer = tt_team_local_peer(team, (int)index);
        if (index != own)
            lanes->receivers[kind][peer] = lane_between(lanes->base, &g, kind, index, own);
        if (index != own && kind != TT_LANE_MULTICAST && g.ranks == 2)
            tt_shm_open_sender(lanes, team, kind, peer);
    }
}

tutti_status tt_shm_lanes_open(tt_shm_lanes *lanes, const tt_team *team, int channel)
{
    size_t ranks = (size_t)team->size;
    *lanes = (tt_shm_lanes){.message_bytes = tt_transport_message_bytes(
                                team->topology.machines, tt_team_fullest_machine(team))};
    lanes->long_message_bytes = long_message(team->size, lanes->message_bytes);
    lanes->multicast_bytes = multicast_message(lanes->long_message_bytes);
    lanes->base = (char *)tt_segment_section(team->segment, TT_SECTION_TRANSPORT) +
                  channel * geometry_for(team->local_size, lanes->long_message_bytes).end;
    for (tt_lane_kind kind = 0; kind < TT_LANE_KINDS && team->local_size > 1; kind++) {
        lanes->senders[kind] = calloc(kind == TT_LANE_MULTICAST ? 1 : ranks, sizeof(tt_sender));
        lanes->receivers[kind] = calloc(ranks, sizeof(tt_receiver));
        if (!lanes->senders[kind] || !lanes->receivers[kind])
            return TT_FAIL_SYSTEM("cannot allocate the lanes to %zu ranks", ranks);
        open_lanes(lanes, team, kind);
    }
    return TUTTI_OK;
}

void tt_shm_lanes_close(tt_shm_lanes *lanes)
{
    for (tt_lane_kind kind = 0; kind < TT_LANE_KINDS; kind++) {
        free(lanes->senders[kind]);
        free(lanes->receivers[kind]);
    }
}

static uint64_t consumed_by(const tt_sender *sender, uint32_t reader)
{
    /* Acquire: pairs with tt_receiver_consume. */
    return atomic_load_explicit(&sender->tails[(size_t)reader * (sender->readers + 1)].count,
                                memory_order_acquire);
}

bool tt_sender_reclaim(tt_sender *sender)
{
    uint64_t consumed = UINT64_MAX;
    for (uint32_t reader = 0; reader < sender->readers; reader++) {
        uint64_t count = consumed_by(sender, reader);
        consumed = TT_MIN(consumed, count);
    }
    bool advanced = consumed > sender->freed;
    for (; sender->freed < consumed; sender->freed++) {
        uint8_t slot = sender->returning[sender->freed % TT_LANE_CELLS];
        if (slot != TT_NO_SLOT)
            sender->spare[sender->spare_count++] = slot;
    }
    return advanced;
}

int tt_sender_slowest_reader(const tt_team *team, const tt_sender *multicast)
{
    uint32_t slowest = 0;
    for (uint32_t reader = 1; reader < multicast->readers; reader++)
        if (consumed_by(multicast, reader) < consumed_by(multicast, slowest))
            slowest = reader;
    return (int)slowest + ((int)slowest >= team->rank);
}
