/* Carries out one step of a plan over the lanes. */
#include "control/peer_memory.h"
#include "host/state.h"
#include "host/zcopy.h"
#include "transport/slot_copy.h"

/* One step in one round. */
typedef struct {
    tt_host *host;
    tt_run *run;
    const tt_step *step;
    const tt_operand *sources;
    const tt_operand *destinations;
    uint32_t source_count;
    uint32_t destination_count;
    uint64_t round;
    uint64_t stride;
    uint64_t count;
    uint64_t tag;
    size_t bytes;  /* of each destination */
    bool spanning; /* some peers may be on other machines */
    bool copies;
    bool premultiplied;
    bool mixes_widths;
    bool reads_zcopy;
    const void *zcopy; /* the buffer that messages may point at, or NULL */
    uint32_t written;  /* entries of host->destinations */
    uint32_t pinned;   /* entries of host->pins */
} work;

static tt_receiver *receiver_of(const work *w, tt_operand source)
{
    tt_lane_kind kind = source.space == TT_ALL ? TT_LANE_MULTICAST : w->run->lane;
    return &w->host->shm.receivers[kind][source.index];
}

static tt_sender *sender_of(const work *w, tt_operand destination)
{
    tt_lane_kind kind = destination.space == TT_ALL ? TT_LANE_MULTICAST : w->run->lane;
    return tt_shm_sender(&w->host->shm, w->host->team, kind, (int)destination.index);
}

static bool is_remote(const work *w, tt_operand operand)
{
    return w->spanning && operand.space == TT_PEER &&
           !tt_team_is_local(w->host->team, (int)operand.index);
}

/* NULL only before the step has found the lane ready. */
static tt_remote_lane *remote_lane_of(const work *w, tt_operand operand)
{
    return tt_remote_lane_to(w->host->remote, w->run->lane, (int)operand.index);
}

static int reader_of(tt_operand destination)
{
    return destination.space == TT_ALL ? TT_EVERY_RANK : (int)destination.index;
}

static bool is_wide(const work *w, tt_operand operand)
{
    return operand.form == TT_PARTIAL || (operand.form == TT_RAW && w->premultiplied);
}

static bool needs_scaling(const work *w, tt_operand source)
{
    return w->premultiplied && source.space == TT_IN && source.form == TT_RAW;
}

static size_t bytes_of(const work *w, tt_operand operand)
{
    const tt_run *run = w->run;
    return w->count * (w->mixes_widths && is_wide(w, operand) ? run->wide_unit : run->call->unit);
}

static char *local_address(const work *w, tt_operand operand)
{
    const tt_run *run = w->run;
    if (operand.space == TT_SCRATCH) {
        uint64_t start = tt_plan_scratch_start(run->plan, &run->layout, w->round);
        return (char *)w->host->scratch.data + (start + operand.index * w->stride) * run->wide_unit;
    }
    const tt_call *call = run->call;
    char *base = call->out;
    if (operand.space == TT_IN)
        base = (char *)(call->terms ? call->terms->inputs[operand.input] : call->in);
    if (w->count == 0)
        return base; /* which may be NULL */
    tt_extent piece = tt_layout_piece(&run->layout, w->round, w->stride, operand.space,
                                      operand.index, w->step->span);
    bool is_sum = w->mixes_widths && operand.form == TT_PARTIAL;
    return base + piece.offset * (is_sum ? run->wide_unit : call->unit);
}

/* A message that is only to be copied can be received in its place. */
static bool remote_message_has_come(work *w, tt_operand source)
{
    tt_operand first = w->destinations[0];
    void *place =
        w->copies && w->count > 0 && !tt_plan_is_message(first) ? local_address(w, first) : NULL;
    tt_remote_lane *lane = remote_lane_of(w, source);
    const tt_message_in *message =
        lane ? tt_remote_expect(lane, w->tag, bytes_of(w, source), place) : NULL;
    return tt_host_accept(message ? &message->tag : NULL, &w->tag, (int)source.index,
                          &w->run->stall);
}

static bool messages_have_come(work *w)
{
    for (uint32_t i = 0; i < w->source_count; i++) {
        tt_operand source = w->sources[i];
        if (!tt_plan_is_message(source))
            continue;
        if (is_remote(w, source)) {
            if (!remote_message_has_come(w, source))
                return false;
            continue;
        }
        const tt_receiver *lane = receiver_of(w, source);
        if (!tt_host_expect(lane, &w->tag, (int)source.index, &w->run->stall))
            return false;
        w->reads_zcopy |= tt_receiver_cell(lane)->protocol == TT_SHM_ZCOPY;
    }
    return true;
}

static bool has_room(const work *w, tt_operand destination)
{
    if (!is_remote(w, destination))
        return tt_sender_has_room(sender_of(w, destination), w->bytes);
    tt_remote_lane *lane = remote_lane_of(w, destination);
    return lane && tt_remote_has_room(lane, w->bytes);
}

/* Asks for a slot even if the message will be zero-copy, which at worst waits a little longer. */
static bool lanes_have_room(const work *w)
{
    for (uint32_t i = 0; i < w->destination_count; i++) {
        tt_operand destination = w->destinations[i];
        if (!tt_plan_is_message(destination) || has_room(w, destination))
            continue;
        w->run->stall.refused = 0;
        w->run->stall.peer =
            destination.space == TT_ALL
                ? tt_sender_slowest_reader(w->host->team, sender_of(w, destination))
                : (int)destination.index;
        return false;
    }
    return true;
}

static const void *message_data(work *w, tt_operand source)
{
    if (is_remote(w, source)) {
        const tt_message_in *message = tt_remote_message(remote_lane_of(w, source));
        if (message->fusion_key != w->run->fusion_key)
            w->run->fusion_key = 0;
        return message->data;
    }
    const tt_receiver *lane = receiver_of(w, source);
    const tt_cell *cell = tt_receiver_cell(lane);
    if (cell->fusion_key != w->run->fusion_key)
        w->run->fusion_key = 0;
    if (cell->protocol == TT_SHM_ZCOPY)
        return tt_zcopy_map(w->host->team, &cell->zcopy, (int)source.index, w->host->pins,
                            &w->pinned);
    /* Adopted now, the slot takes this step's own message to that rank: a reply in place. */
    if (cell->protocol == TT_SHM_HANDOVER && !w->mixes_widths)
        tt_sender_adopt(sender_of(w, source), cell);
    tt_receiver_prefetch(lane, w->count * w->run->call->unit);
    return tt_receiver_data(lane);
}

static void gather_sources(work *w)
{
    tt_host *host = w->host;
    const tt_call *call = w->run->call;
    char *scaled = host->scaled.data;
    for (uint32_t i = 0; i < w->source_count; i++) {
        tt_operand source = w->sources[i];
        const void *data =
            tt_plan_is_message(source) ? message_data(w, source) : local_address(w, source);
        if (needs_scaling(w, source) && w->count > 0) {
            host->arithmetic->scale(scaled, data, &call->scalar, call->signature.type, w->count);
            data = scaled;
            scaled += w->count * w->run->wide_unit;
        }
        host->sources[i] = data;
        host->wide[i] = is_wide(w, source);
    }
}

static const void *zcopy_buffer(const work *w)
{
    unsigned allowed =
        TT_STEP_ZERO_COPY | (w->run->call->in_place ? 0 : TT_STEP_ZERO_COPY_OUT_OF_PLACE);
    bool long_enough =
        w->bytes >= w->host->min_zcopy || (w->run->zcopy_pieces && w->bytes > TT_INLINE_BYTES);
    if (!long_enough || !(w->step->flags & allowed))
        return NULL;
    tt_operand first = w->sources[0];
    if (w->source_count == 1 && first.space <= TT_OUT)
        return needs_scaling(w, first) ? NULL : w->host->sources[0];
    /* A result written with non-temporal stores would have to be fetched back from memory. And
     * after zero copy the next call must take its cache lines back, which costs two ranks more than
     * a slot handover. */
    bool is_pair = !w->spanning && w->host->team->size == 2;
    return w->run->streaming || is_pair ? NULL : local_address(w, w->destinations[0]);
}

static bool can_address(const work *w, int reader, tt_region_offset *place)
{
    const tt_team *team = w->host->team;
    bool same_process = reader == TT_EVERY_RANK ? w->host->all_threads
                                                : tt_team_same_process(team, reader, team->rank);
    return same_process || tt_team_share_host(team, reader, w->zcopy, w->bytes, place);
}

/* Returns where the message's data must be written; NULL for zero copy. */
static void *open_message(const work *w, tt_operand destination)
{
    if (is_remote(w, destination)) {
        w->run->is_zcopy |= w->zcopy != NULL;
        return tt_remote_begin(remote_lane_of(w, destination), w->bytes, w->zcopy,
                               w->run->rounds == 1);
    }
    tt_sender *lane = sender_of(w, destination);
    tt_zcopy zcopy = {w->zcopy};
    if (!w->zcopy || !can_address(w, reader_of(destination), &zcopy.place))
        return tt_sender_begin(lane, w->bytes);
    tt_sender_begin_zcopy(lane, &zcopy);
    w->run->is_zcopy = true;
    return NULL;
}

static void gather_destinations(work *w)
{
    w->zcopy = zcopy_buffer(w);
    for (uint32_t i = 0; i < w->destination_count; i++) {
        tt_operand destination = w->destinations[i];
        void *place = tt_plan_is_message(destination) ? open_message(w, destination)
                                                      : local_address(w, destination);
        if (place)
            w->host->destinations[w->written++] = place;
    }
}

static bool streams_output(const work *w)
{
    return w->run->streaming && w->destinations[0].space == TT_OUT;
}

static void copy_source(const work *w)
{
    const tt_host *host = w->host;
    const void *data = host->sources[0];
    if (w->destination_count == 1 && w->destinations[0].space == TT_PEER &&
        !is_remote(w, w->destinations[0]) &&
        tt_slot_copy_applies(sender_of(w, w->destinations[0]), w->bytes) &&
        host->destinations[0] != data) {
        tt_slot_copy(sender_of(w, w->destinations[0]), host->arithmetic, data, w->bytes);
        return;
    }
    /* Backwards, so that the peers' copies come before this rank's own. */
    for (uint32_t i = w->written; i-- > 0;) {
        if (host->destinations[i] == data)
            continue;
        if (i == 0 && streams_output(w))
            host->arithmetic->copy_streaming(host->destinations[i], data, w->bytes);
        else if (w->destinations[0].space == TT_ALL)
            host->arithmetic->copy_shared(host->destinations[i], data, w->bytes);
        else if (tt_plan_is_message(w->sources[0]))
            host->arithmetic->copy_remote(host->destinations[i], data, w->bytes);
        else
            host->arithmetic->copy_local(host->destinations[i], data, w->bytes);
    }
}

static void combine_sources(const work *w)
{
    const tt_host *host = w->host;
    const tt_signature *signature = &w->run->call->signature;
    tt_combination combination = {
        .type = signature->type,
        .op = w->premultiplied ? TUTTI_SUM : signature->op,
        .ranks = tt_call_divisor(w->run->call, host->team->rank, host->team->size),
        .source_count = (int)w->source_count,
        .destination_count = (int)w->written,
        .sources = host->sources,
        .destinations = host->destinations,
        .wide = w->mixes_widths ? host->wide : NULL,
        .final = w->destinations[0].form == TT_FINAL,
        .streaming = streams_output(w)};
    host->arithmetic->combine(&combination, w->count);
}

static void post_and_consume(const work *w)
{
    tt_stats *stats = w->host->stats;
    const tt_team *team = w->host->team;
    for (uint32_t i = 0; i < w->destination_count; i++) {
        tt_operand destination = w->destinations[i];
        if (!tt_plan_is_message(destination))
            continue;
        if (is_remote(w, destination)) {
            tt_remote_post(remote_lane_of(w, destination), w->tag, w->run->fusion_key);
            tt_counter_add(&stats->sent[w->host->via], w->bytes);
            continue;
        }
        tt_sender *lane = sender_of(w, destination);
        tt_sender_post(lane, w->tag, w->run->fusion_key);
        tt_wake(team, reader_of(destination));
        tt_counter_add(&stats->sent[TT_VIA_SHM], w->bytes);
        /* A slot that was kept comes back in its readers' caches, so the next is fetched early. */
        if (lane->protocol == TT_SHM_BCOPY && w->bytes < TT_SLOT_COPY_MIN_BYTES &&
            tt_sender_has_room(lane, w->bytes))
            tt_sender_prefetch(lane, w->bytes);
    }
    for (uint32_t i = 0; i < w->source_count; i++) {
        tt_operand source = w->sources[i];
        if (!tt_plan_is_message(source))
            continue;
        tt_via via = is_remote(w, source) ? w->host->via : TT_VIA_SHM;
        tt_counter_add(&stats->received[via], bytes_of(w, source));
        if (is_remote(w, source)) {
            tt_remote_consume(remote_lane_of(w, source));
            continue;
        }
        tt_receiver *lane = receiver_of(w, source);
        const tt_cell *cell = tt_receiver_cell(lane);
        if (cell->protocol == TT_SHM_HANDOVER && w->mixes_widths)
            tt_sender_adopt(sender_of(w, source), cell);
        tt_receiver_consume(lane);
        tt_wake(team, (int)source.index);
    }
}

static bool move_data(work *w)
{
    const tt_team *team = w->host->team;
    gather_sources(w);
    if (!w->reads_zcopy || tt_zcopy_begin_reading(team)) {
        gather_destinations(w);
        bool has_work = w->count > 0 && w->written > 0;
        if (has_work && w->copies)
            copy_source(w);
        else if (has_work)
            combine_sources(w);
    }
    if (!w->reads_zcopy)
        return true;
    bool intact = tt_zcopy_end_reading(team);
    while (w->pinned > 0)
        tt_import_unpin(w->host->pins[--w->pinned]);
    return intact;
}

/* `plain` promises one source that is copied as it is to one destination. */
static tt_progress try_step(tt_host *host, tt_run *run, const tt_step *step, uint64_t round,
                            bool plain, bool spanning)
{
    const tt_layout *layout = &run->layout;
    const tt_signature *signature = &run->call->signature;
    const tt_operand *operands = run->plan->operands + step->first_operand;
    work w = {.host = host,
              .run = run,
              .step = step,
              .sources = operands,
              .destinations = operands + (plain ? 1 : step->source_count),
              .source_count = plain ? 1 : step->source_count,
              .destination_count = plain ? 1 : step->destination_count,
              .round = round,
              .stride = tt_layout_stride(layout, round),
              .tag = run->tag,
              .spanning = spanning,
              .premultiplied = !plain && signature->op == TT_OP_PREMUL_SUM,
              .mixes_widths = !plain && run->mixes_widths};
    w.count =
        tt_layout_piece(layout, round, w.stride, step->measured, step->block, step->span).count;
    if (w.count == 0 && round > 0)
        return TT_MOVED;
    w.copies = plain || (tt_step_copies(step, operands) &&
                         is_wide(&w, w.sources[0]) == is_wide(&w, w.destinations[0]));
    w.bytes = bytes_of(&w, w.destinations[0]);
    if (tt_kind_is_pairwise(signature->kind)) {
        run->stall.due_bytes = layout->parts[step->measured][step->block].count;
        w.tag = tt_tag_add_bytes(w.tag, run->stall.due_bytes);
    }

    if (!messages_have_come(&w) || !lanes_have_room(&w))
        return TT_BLOCKED;
    if (!tt_kind_is_pairwise(signature->kind))
        run->tag = w.tag;
    uint64_t began = TT_UNLIKELY(host->stats->profiles) ? tt_cycles() : 0;
    if (!move_data(&w))
        return TT_FAILED;
    post_and_consume(&w);
    if (TT_UNLIKELY(began))
        tt_stats_profile(host->stats, tt_step_primitive(step, operands), w.bytes, began);
    return TT_MOVED;
}

/* Most steps are plain, and with all of the above inlined they get a version without its loops. */
__attribute__((flatten)) tt_progress tt_step_try(tt_host *host, tt_run *run, const tt_step *step,
                                                 uint64_t round)
{
    const tt_operand *operands = run->plan->operands + step->first_operand;
    bool plain = step->source_count == 1 && step->destination_count == 1 && !run->mixes_widths &&
                 run->call->signature.op != TT_OP_PREMUL_SUM &&
                 operands[0].form == operands[1].form;
    return plain ? try_step(host, run, step, round, true, false)
                 : try_step(host, run, step, round, false, false);
}

__attribute__((flatten)) tt_progress tt_step_try_spanning(tt_host *host, tt_run *run,
                                                          const tt_step *step, uint64_t round)
{
    return try_step(host, run, step, round, false, true);
}
