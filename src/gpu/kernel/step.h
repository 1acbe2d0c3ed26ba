/* Finds one operand of a plan's step, on one channel. One thread does this for each. */
#ifndef TT_GPU_KERNEL_STEP_H
#define TT_GPU_KERNEL_STEP_H

#include "gpu/kernel/fifo.h"
#include "gpu/kernel/proxied.h"
#include "gpu/kernel/worker.h"

TT_DEVICE const tt_gpu_step_group *groups_of(const tt_gpu_plan *plan)
{
    return (const tt_gpu_step_group *)(plan + 1);
}

TT_DEVICE const tt_gpu_operand *operands_of(const tt_gpu_plan *plan)
{
    return (const tt_gpu_operand *)(groups_of(plan) + plan->group_count);
}

TT_DEVICE bool is_flagged(const channel_view *at)
{
    return at->plan->protocol == TT_GPU_FLAGGED;
}

/* ---- Pieces ---- */

TT_DEVICE bool has_parts(const channel_view *at)
{
    return at->call->parts;
}

TT_DEVICE tt_extent part_of(const channel_view *at, unsigned space, uint32_t block)
{
    return TT_GPU_AT(const tt_extent, at->work, at->call->parts)[space * at->queue->ranks + block];
}

TT_DEVICE tt_gpu_round shape_of(const channel_view *at, uint32_t round)
{
    return at->call->shapes[round + 1 == at->call->rounds];
}

/* Of the operand's step, in units. A step with a lag also comes to rounds that do not exist. */
TT_DEVICE uint32_t length_of(const channel_view *at, uint32_t round, const tt_gpu_operand *operand)
{
    tt_gpu_round shape = shape_of(at, round);
    if (round >= at->call->rounds)
        return 0;
    if (has_parts(at)) {
        uint64_t count = part_of(at, operand->measured, operand->block).count;
        uint64_t done = (uint64_t)round * at->call->shapes[0].stride;
        return count > done ? (uint32_t)TT_MIN(count - done, shape.stride) : 0;
    }
    return tt_gpu_round_length(shape, operand);
}

/* In the caller's input or output. */
TT_DEVICE uint64_t offset_of(const channel_view *at, uint32_t round, const tt_gpu_operand *operand)
{
    uint64_t block = has_parts(at)
                         ? part_of(at, operand->space, operand->index).offset * at->call->unit
                         : operand->index * shape_of(at, round).block_bytes;
    return block + (uint64_t)round * at->call->round_bytes;
}

TT_DEVICE char *scratch_address(const channel_view *at, uint32_t round, uint32_t block)
{
    uint64_t area = at->channel + (round & at->plan->scratch_mask);
    return at->queue->scratch + area * at->queue->scratch_bytes +
           (uint64_t)block * shape_of(at, round).stride * at->call->wide_unit;
}

/* For a piece that is not empty. */
TT_DEVICE char *local_address(const channel_view *at, uint32_t round, const tt_gpu_operand *operand)
{
    if (operand->term) {
        unsigned widening = operand->form == TT_PARTIAL ? at->call->wide_unit / at->call->unit : 1;
        return TT_GPU_AT(char *const, at->work, at->call->inputs)[operand->term - 1] +
               offset_of(at, round, operand) * widening;
    }
    if (operand->space != TT_SCRATCH)
        return at->call->buffers[operand->space] + offset_of(at, round, operand);
    return scratch_address(at, round, operand->index);
}

/* After the first round, both ends of a message skip an empty step. */
TT_DEVICE bool is_skipped(uint32_t round, uint32_t length)
{
    return round > 0 && length == 0;
}

/* ---- Messages ---- */

TT_DEVICE fifo_end open_end(const channel_view *at, const tt_gpu_operand *message)
{
    fifo_end p = {message->fifo.own + at->channel, message->fifo.other + at->channel, 0,
                  message->is_destination, at->plan->gpu_scope};
    return p;
}

/* The size that a message's tag includes beyond the signature's. */
TT_DEVICE uint64_t part_bytes(const channel_view *at, const tt_gpu_operand *message)
{
    if (!tt_kind_is_pairwise((tt_kind)at->call->signature.kind))
        return 0;
    return part_of(at, message->measured, message->block).count;
}

TT_DEVICE uint64_t tag_of(const channel_view *at, const tt_gpu_operand *message)
{
    uint64_t extra = part_bytes(at, message);
    return extra ? tt_tag_add_bytes(at->call->tag, extra) : at->call->tag;
}

TT_DEVICE_NOINLINE bool accept_other_tag(const tt_gpu_work_queue *queue, const tt_signature *call,
                                         uint64_t seen, uint64_t due, uint64_t extra, uint32_t peer)
{
    if (tt_tags_match(seen, due))
        return true;
    tt_gpu_stall mismatch = {*call, seen, due, tt_signature_bytes(call) + extra, peer, 0};
    report_mismatch(queue, &mismatch);
    return false;
}

TT_DEVICE bool accept_tag(const channel_view *at, const tt_gpu_operand *message, uint64_t seen)
{
    uint64_t due = tag_of(at, message);
    return seen == due || accept_other_tag(at->queue, &at->call->signature, seen, due,
                                           part_bytes(at, message), message->index);
}

TT_DEVICE char *slot_at(const channel_view *at, const tt_gpu_operand *message, uint32_t count)
{
    return message->fifo.slots +
           (at->channel * TT_GPU_DEPTH + count % TT_GPU_DEPTH) * at->plan->slot_bytes;
}

typedef struct {
    char *address; /* NULL for a destination that needs no data */
    uint32_t count;
    bool ready;
    bool reads_peer; /* by zero copy */
} found_operand;

TT_DEVICE found_operand find_flagged(const channel_view *at, const tt_gpu_operand *message)
{
    fifo_end p = open_end(at, message);
    uint64_t tag;
    bool ready = fifo_poll_flagged(&p, at->polls, &tag);
    found_operand found = {slot_at(at, message, p.count), p.count, ready, false};
    if (ready && !p.sends)
        found.ready = accept_tag(at, message, tag);
    else if (ready && is_cleaning_due(p.count))
        clean_slot(found.address, at->plan->slot_bytes, p.count);
    return found;
}

/* Where the peer may read the step's message instead of a copy, or NULL. */
TT_DEVICE char *zero_copy_address(const channel_view *at, uint32_t round,
                                  const tt_gpu_step_group *g, const tt_gpu_operand *message)
{
    const tt_gpu_operand *first =
        g->steps > 1 ? message - 1 : TT_GPU_AT(const tt_gpu_operand, at->plan, g->operands);
    unsigned allowed =
        TT_STEP_ZERO_COPY | (at->call->in_place ? 0 : TT_STEP_ZERO_COPY_OUT_OF_PLACE);
    bool is_source = g->sources == 1 && first->space <= TT_OUT;
    const tt_gpu_operand *exposed = is_source ? first : first + g->sources;
    bool is_copied =
        first->form == message->form && format_for(first, at->call->signature.op) != SCALED;
    if (!(g->flags & allowed) || (is_source ? !is_copied : exposed->space != TT_OUT))
        return NULL;
    uint32_t peer = message->index - at->queue->first_local;
    char *base = TT_GPU_AT(char *const, at->work, at->call->zero_copy)[2 * peer + exposed->space];
    return base ? base + offset_of(at, round, exposed) : NULL;
}

/* With `replies_in_place`, an input of a two-shot all-reduce takes all of a channel's slots, and
 * its result returns in them. That halves the rounds, each of which costs processes that share a
 * GPU two context switches. The input's sender reuses the slots only after it has the result. */
TT_DEVICE found_operand find_simple(const channel_view *at, uint32_t round,
                                    const tt_gpu_step_group *g, const tt_gpu_operand *message,
                                    uint32_t length)
{
    fifo_end p = open_end(at, message);
    bool takes_all = at->plan->replies_in_place;
    int32_t ahead = !p.sends ? 1 : takes_all && message->form != TT_FINAL ? 0 : 1 - TT_GPU_DEPTH;
    bool ready = fifo_poll(&p, ahead, at->polls, at->doorbell);
    found_operand found = {slot_at(at, message, takes_all ? 0 : p.count), p.count, ready, false};
    if (ready && p.sends) {
        if (at->call->zero_copy && length > 0 && zero_copy_address(at, round, g, message))
            found.address = NULL;
    } else if (ready) {
        tt_gpu_envelope envelope = *envelope_in(p.own, p.count);
        found.reads_peer = envelope.zero_copy != NULL;
        found.address = found.reads_peer ? envelope.zero_copy : found.address;
        found.ready = accept_tag(at, message, envelope.tag) &&
                      !(found.reads_peer && load_relaxed(&p.own->revoked));
    }
    return found;
}

TT_DEVICE found_operand find_proxied(const channel_view *at, uint32_t round,
                                     const tt_gpu_operand *message, uint32_t length)
{
    bool is_wide = tt_gpu_is_wide(message, at->call->signature.op);
    uint32_t size = length * (is_wide ? at->call->wide_unit : at->call->unit);
    if (at->channel + 1 < at->plan->channels && length_of(at, round + 1, message) > 0)
        size |= TT_GPU_CONTINUES;
    tt_gpu_channel *channel = message->fifo.own + at->channel;
    proxy_answer answer = ask_proxy(channel, tag_of(at, message), size, at->polls);
    if (answer.answered && !answer.slot)
        accept_tag(at, message, load_relaxed(&channel->request.seen_tag));
    found_operand found = {answer.slot, answer.count, answer.answered && answer.slot, false};
    return found;
}

TT_DEVICE found_operand find_operand(const channel_view *at, uint32_t round,
                                     const tt_gpu_step_group *g, const tt_gpu_operand *operand,
                                     uint32_t length)
{
    found_operand found = {NULL, 0, true, false};
    bool is_message = operand->space == TT_PEER && !is_skipped(round, length);
    if (operand->space != TT_PEER && length > 0) {
        found.address = local_address(at, round, operand);
        if (operand->copies_previous && at->call->signature.op != TT_OP_PREMUL_SUM &&
            found.address == local_address(at, round, operand - 1))
            found.address = NULL;
    } else if (is_message && !operand->is_proxied) {
        found =
            is_flagged(at) ? find_flagged(at, operand) : find_simple(at, round, g, operand, length);
    }
    /* Apart, since a third branch would nest too deeply: see warp_uniform. */
    if (is_message && operand->is_proxied)
        found = find_proxied(at, round, operand, length);
    return found;
}

#endif
