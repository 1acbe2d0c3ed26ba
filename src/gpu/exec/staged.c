#include "gpu/exec/staged.h"

#include "control/peer_memory.h"
#include "gpu/buffers.h"
#include "gpu/exec/memory.h"
#include "gpu/exec/rank.h"

/* A loan saves a copy but makes its sender wait, for a whole turn where processes take turns. */
#define LEAST_LOAN ((size_t)64 << 10)
#define LEAST_LOAN_IN_TURNS ((size_t)256 << 20)

/* Of one round. Past this, the general loops' loads in flight make up for their slow start. */
#define MOST_SPRINT_BYTES ((size_t)64 << 10)

/* An attempt that is not needed costs microseconds; one too few costs a time slice of spinning. */
#define SPARE_ATTEMPTS_FOR_PEERS 6
#define MOST_ATTEMPTS 512

static tt_gpu *leader_of(const tt_gpu_staging *staging)
{
    return staging->crew->turns[0]->gpu;
}

tutti_status tt_gpu_staged_start(tt_gpu_staging *staging, const tt_gpu_crew *crew)
{
    static _Atomic uint64_t serials; /* relaxed: they need only differ */
    *staging = (tt_gpu_staging){
        crew, atomic_fetch_add_explicit(&serials, 1, memory_order_relaxed) + 1, .parks = true};
    TT_TRY(tt_gpu_order_gather(crew->turns, crew->count, crew->kind));
    return tt_gpu_table_start(leader_of(staging));
}

/* Where the peer's kernels see a buffer, or NULL. */
static char *address_at(const tt_gpu *gpu, int peer, const tt_call *call, tt_space space)
{
    char *buffer = space == TT_IN ? (char *)call->in : call->out;
    tt_gpu_range used = tt_gpu_span_of(call, gpu->team->size, space);
    if (!used.start)
        return NULL;
    if (tt_team_same_process(gpu->team, gpu->team->rank, peer))
        return tt_gpu_is_sibling(gpu, peer) || tt_cuda_is_exportable(used.start) ? buffer : NULL;
    uintptr_t at = tt_team_share_gpu(gpu->team, peer, used.start, used.bytes);
    return at ? (char *)(at - (uintptr_t)(used.start - buffer)) : NULL;
}

static tutti_status add_loans(tt_gpu_table *table, const tt_gpu *gpu, const tt_gpu_entry *entry,
                              uint32_t *at)
{
    const tt_gpu_cached_route *route = entry->route;
    size_t least = route->shape.rings ? LEAST_LOAN_IN_TURNS : LEAST_LOAN;
    if (!route->lends || entry->call->count * entry->call->unit < least)
        return TUTTI_OK;
    char *addresses[2 * TT_MAX_LOCAL_RANKS];
    size_t count = 2 * (size_t)route->image->link_count;
    bool lends[2] = {false, false};
    for (size_t i = 0; i < count; i++) {
        const tt_gpu_link_use *use = &route->uses[i / 2];
        addresses[i] = use->sends && !use->on_host[true]
                           ? address_at(gpu, (int)route->links[i / 2].peer, entry->call, i % 2)
                           : NULL;
        lends[i % 2] |= addresses[i] != NULL;
    }
    for (tt_space space = TT_IN; gpu->turn.capture && space <= TT_OUT; space++)
        if (lends[space])
            TT_TRY(tt_gpu_memory_retain_in_graph(
                tt_gpu_span_of(entry->call, gpu->team->size, space).start,
                gpu->turn.streams[TT_GPU_DIRECT]));
    bool any = lends[TT_IN] || lends[TT_OUT];
    return any ? tt_gpu_table_add(table, addresses, count * sizeof *addresses, at) : TUTTI_OK;
}

/* Both ends of every message come to the same channel, and consecutive calls to different ones. */
static uint8_t first_channel_of(const tt_gpu *gpu, const tt_gpu_entry *entry)
{
    const tt_signature *call = &entry->call->signature;
    int pair = tt_kind_is_collective(call->kind) ? 0 : gpu->team->rank + call->root;
    return (uint8_t)((call->number + (uint64_t)pair) % entry->route->shape.channels);
}

static tutti_status describe_call(const tt_gpu_staging *staging, const tt_gpu *gpu,
                                  const tt_gpu_entry *entry, tt_gpu_call *described)
{
    tt_gpu_table *table = &leader_of(staging)->table;
    tt_gpu_cached_route *route = entry->route;
    const tt_call *call = entry->call;
    if (route->table_serial != staging->serial)
        TT_TRY(tt_gpu_table_add(table, route->image, route->image_bytes, &route->table_offset));
    route->table_serial = staging->serial;
    *described = (tt_gpu_call){.signature = call->signature,
                               .buffers = {(char *)call->in, call->out},
                               .scalar = call->scalar,
                               .count = call->count,
                               .chunk = entry->chunk,
                               .rounds = entry->rounds,
                               .route = route->table_offset,
                               .first_channel = first_channel_of(gpu, entry),
                               .grain = (uint8_t)entry->grain,
                               .wide_unit = (uint8_t)tt_call_accumulator_size(call),
                               .unit = call->unit,
                               .scalar_on_gpu = call->scalar_on_gpu,
                               .in_place = call->in_place};
    if (call->parts)
        TT_TRY(tt_gpu_table_add(table, call->parts, 2 * (size_t)gpu->team->size * sizeof(tt_extent),
                                &described->parts));
    return add_loans(table, gpu, entry, &described->loans);
}

/* A run is a call that depends on earlier ones, or the first, and those up to the next such. */
static size_t end_of_run(const tt_gpu_entry *entries, size_t first, size_t count)
{
    size_t end = first + 1;
    while (end < count && !entries[end].depends)
        end++;
    return end;
}

static void order_runs(tt_gpu_staging *staging, tt_gpu_call *calls, const tt_gpu_entry *entries,
                       size_t count)
{
    uint32_t pieces = 0;
    uint64_t wakes = 0;
    for (size_t first = 0, end; first < count; first = end) {
        end = end_of_run(entries, first, count);
        uint32_t after = pieces;
        double hops_per_channel = 0;
        uint32_t longest_chain = 0;
        for (size_t i = first; i < end; i++) {
            const tt_gpu_cached_route *route = entries[i].route;
            uint32_t hops = route->plan->hops + (calls[i].loans != 0);
            pieces += TT_MIN(entries[i].rounds, route->shape.channels);
            hops_per_channel += (double)hops * entries[i].rounds / route->shape.channels;
            longest_chain = TT_MAX(longest_chain, hops);
        }
        for (size_t i = first; i < end; i++) {
            calls[i].after = after;
            calls[i].until = end < count ? pieces : 0;
        }
        staging->counts_pieces |= end < count;
        wakes += longest_chain + (uint64_t)hops_per_channel + (end < count);
    }
    staging->wakes = TT_MAX(staging->wakes, wakes);
}

/* Only one bell can wake a stream, so a launch that serves several communicators spins. So does one
 * on a forked stream, whose wait could hold up the other streams in its hardware queue. */
static bool may_park(const tt_gpu_staging *staging, const tt_gpu_turn *turn,
                     const tt_gpu_cached_route *route)
{
    return route->shape.rings && turn->gpu->house == leader_of(staging)->house && !turn->forked &&
           (!tt_gpu_lane_is_collective(route->lane) || turn->gpu->census.takes_turns);
}

/* Calls that all start on one channel need only as many as they have rounds. */
static void cover(tt_gpu_staging *staging, const tt_gpu_call *call, uint32_t channels)
{
    bool alike = staging->all_channels == 0 || (staging->all_channels == channels &&
                                                staging->first_channel == call->first_channel);
    staging->all_channels = TT_MAX(staging->all_channels, channels);
    staging->first_channel = alike ? call->first_channel : 0;
    staging->channels =
        alike ? TT_MAX(staging->channels, TT_MIN(call->rounds, channels)) : staging->all_channels;
}

tutti_status tt_gpu_staged_add(tt_gpu_staging *staging, const tt_gpu_turn *turn,
                               const tt_gpu_entry *entries, size_t count)
{
    const tt_gpu *gpu = turn->gpu;
    tt_gpu *leader = leader_of(staging);
    tt_gpu_track track = {.state = gpu->state,
                          .pages = gpu->house->pages_on_gpu,
                          .stats = gpu->books.ledger_on_gpu,
                          .call_count = (uint32_t)count,
                          .rank = (uint16_t)gpu->team->rank,
                          .ranks = (uint16_t)gpu->team->size};
    if (tt_gpu_lane_is_collective(entries->route->lane)) {
        track.scratch = gpu->routes.scratch;
        track.scratch_bytes = TT_GPU_SCRATCH_BYTES / entries->route->shape.most_channels;
    }
    TT_TRY(tt_gpu_table_add(&leader->table, NULL, count * sizeof(tt_gpu_call), &track.calls));
    for (size_t i = 0; i < count; i++) {
        tt_gpu_call described;
        TT_TRY(describe_call(staging, gpu, &entries[i], &described));
        TT_GPU_AT(tt_gpu_call, leader->table.bytes, track.calls)[i] = described;
        cover(staging, &described, entries[i].route->shape.channels);
    }
    order_runs(staging, TT_GPU_AT(tt_gpu_call, leader->table.bytes, track.calls), entries, count);
    staging->lone = count == 1 && leader->items.used == 0 ? entries : NULL;
    staging->parks &= may_park(staging, turn, entries->route);
    uint32_t at;
    return tt_gpu_table_add(&leader->items, &track, sizeof track, &at);
}

/* Blocks that spin keep their multiprocessors, so all ranks on a GPU together take half at most. */
static unsigned blocks_for(const tt_gpu_staging *staging, bool spins)
{
    const tt_gpu *gpu = leader_of(staging);
    unsigned blocks = (unsigned)gpu->context->device.sms;
    size_t sharers = (size_t)TT_MAX(gpu->census.sharers, 1);
    if (spins)
        blocks = (unsigned)(blocks / 2 * TT_MIN(staging->crew->count, sharers) / sharers);
    return tt_gpu_crew_blocks(staging->crew, TT_MIN(blocks, staging->channels));
}

static uint16_t attempts_for(const tt_gpu_staging *staging)
{
    if (!staging->parks)
        return 1;
    uint64_t spare = (uint64_t)TT_MIN(leader_of(staging)->team->size - 2, SPARE_ATTEMPTS_FOR_PEERS);
    return (uint16_t)TT_MIN(2 + staging->wakes + staging->wakes / 2 + spare, MOST_ATTEMPTS);
}

/* These two algorithms need no scratch memory, and combine all ranks' inputs in one step. */
static bool can_sprint(const tt_gpu_staging *staging)
{
    const tt_gpu_entry *entry = staging->lone;
    if (!entry || entry->route->shape.rings || leader_of(staging)->settings.profile)
        return false;
    const tt_call *call = entry->call;
    const tt_plan *plan = entry->route->plan;
    bool is_few =
        plan->key.ranks <= TT_GPU_SPRINT_SOURCES || !tt_kind_is_collective(call->signature.kind);
    return (plan->key.algorithm == TT_ALGO_ONE_SHOT || plan->key.algorithm == TT_ALGO_TWO_SHOT) &&
           is_few && !call->parts && call->signature.op != TT_OP_PREMUL_SUM &&
           entry->rounds == blocks_for(staging, true) &&
           (size_t)entry->chunk * call->unit * plan->blocks <= MOST_SPRINT_BYTES;
}

tutti_status tt_gpu_staged_finish(tt_gpu_staging *staging)
{
    const tt_gpu_crew *crew = staging->crew;
    tt_gpu *gpu = leader_of(staging);
    void *stream = crew->turns[0]->streams[crew->kind];
    size_t tracks = gpu->items.used / sizeof(tt_gpu_track);
    tt_gpu_needs needs = {sizeof(tt_gpu_track), tracks * staging->channels * sizeof(tt_gpu_cursor),
                          staging->counts_pieces};
    tt_gpu_header *header = tt_gpu_table_header(&gpu->table);
    header->channels = staging->channels;
    header->first_channel = staging->first_channel;
    header->all_channels = staging->all_channels;
    header->sprints = can_sprint(staging);
    tt_gpu_arguments arguments;
    TT_TRY(tt_gpu_table_seal(crew, needs, &arguments));

    arguments.attempts = attempts_for(staging);
    for (arguments.attempt = 0; arguments.attempt < arguments.attempts; arguments.attempt++) {
        if (arguments.attempt > 0)
            TT_TRY(tt_cuda_await_bell(&tt_gpu_page_on_gpu(gpu)->bell, stream));
        TT_TRY(tt_cuda_launch(gpu->context->kernels[TT_KERNEL_STAGED],
                              blocks_for(staging, arguments.attempt + 1 == arguments.attempts),
                              TT_GPU_STAGED_THREADS, &arguments, stream));
    }
    return tt_gpu_order_scatter(crew->turns, crew->count, crew->kind);
}
