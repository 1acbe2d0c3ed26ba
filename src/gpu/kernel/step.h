/* Finds the operands of one step of a plan, on one channel. */
#ifndef TT_GPU_KERNEL_STEP_H
#define TT_GPU_KERNEL_STEP_H

#include "gpu/kernel/report.h"

#define NO_PEER UINT64_MAX

/* What the threads of a block share. */
typedef struct {
    alignas(16) char table[TT_GPU_INLINE_BYTES];
    char *operands[2 * TT_GPU_MAX_RANKS];
    tt_gpu_form forms[TT_GPU_MAX_RANKS];
    uint32_t counts[2 * TT_GPU_MAX_RANKS]; /* of the operands' ports */
    uint32_t lengths[TT_GPU_MAX_WAVE];     /* of the steps, in units */
    uint64_t lacking;                      /* a peer that the last blocked step waits for */
    uint64_t mark; /* the cycle at which the block last began to work, or to wait */
} block_memory;

/* One channel's view of one call; the same in all threads of the block. */
typedef struct {
    block_memory *shared;
    const char *table;
    tt_gpu_track *track;
    const tt_gpu_call *call;
    const tt_gpu_route *route;
    uint32_t channel;
    uint32_t looks; /* for a message or for room, before the block turns to something else */
    uint64_t bell;  /* 1 + the rank whose bell wakes this launch; 0 if it spins */
} place;

typedef struct {
    const tt_step *step;
    const tt_operand *operands;
    tt_layout layout;
    uint64_t round;
    uint64_t stride;
    uint64_t count;
    bool copies;
    int lender; /* the operand that receivers may read instead of a message, or -1 */
} step_view;

TT_DEVICE const tt_gpu_step *steps_of(const tt_gpu_route *route)
{
    return (const tt_gpu_step *)(route + 1);
}

TT_DEVICE const tt_operand *operands_of(const tt_gpu_route *route)
{
    return (const tt_operand *)(steps_of(route) + route->step_count);
}

TT_DEVICE const tt_gpu_link *links_of(const tt_gpu_route *route)
{
    return (const tt_gpu_link *)(operands_of(route) + route->operand_count);
}

TT_DEVICE bool is_scaled(const place *at, tt_operand operand)
{
    return at->call->signature.op == TT_OP_PREMUL_SUM && operand.form == TT_RAW &&
           operand.space == TT_IN;
}

TT_DEVICE bool is_wide(const place *at, tt_operand operand)
{
    return operand.form == TT_PARTIAL || (at->call->signature.op == TT_OP_PREMUL_SUM &&
                                          operand.form == TT_RAW && operand.space != TT_IN);
}

/* The bytes of one unit in the caller's buffers, or in scratch memory. */
TT_DEVICE unsigned unit_of(const tt_gpu_call *call, tt_space space)
{
    return space == TT_SCRATCH ? call->wide_unit : call->unit;
}

TT_DEVICE bool only_copies(const place *at, const tt_step *step)
{
    const tt_operand *operands = operands_of(at->route) + step->first_operand;
    return step->source_count == 1 && operands[0].form == operands[1].form &&
           !is_scaled(at, operands[0]);
}

TT_DEVICE int lender_of(const place *at, const step_view *v)
{
    unsigned allowed =
        TT_STEP_ZERO_COPY | (at->call->in_place ? 0 : TT_STEP_ZERO_COPY_OUT_OF_PLACE);
    if (!at->call->loans || !(v->step->flags & allowed) || v->count == 0)
        return -1;
    if (v->step->source_count == 1 && v->operands[0].space <= TT_OUT)
        return v->copies ? 0 : -1;
    return v->operands[v->step->source_count].space == TT_OUT ? (int)v->step->source_count : -1;
}

/* A constant index keeps the layout in registers. */
TT_DEVICE tt_extent piece_of(const step_view *v, unsigned space, uint32_t block)
{
    if (space == TT_IN)
        return tt_layout_piece(&v->layout, v->round, v->stride, TT_IN, block, v->step->span);
    return tt_layout_piece(&v->layout, v->round, v->stride, TT_OUT, block, v->step->span);
}

/* But for any parts. */
TT_DEVICE tt_layout layout_of(const tt_gpu_call *call, const tt_gpu_route *route)
{
    tt_layout layout = {call->count,   call->chunk, {NULL, NULL},
                        route->blocks, call->grain, route->split != 0};
    return layout;
}

TT_DEVICE step_view view_step(const place *at, uint64_t round, uint32_t index)
{
    const tt_gpu_call *call = at->call;
    const tt_extent *parts =
        call->parts ? TT_GPU_AT(const tt_extent, at->table, call->parts) : NULL;
    step_view v;
    v.step = &steps_of(at->route)[index].step;
    v.operands = operands_of(at->route) + v.step->first_operand;
    v.layout = layout_of(call, at->route);
    v.layout.parts[TT_IN] = parts;
    v.layout.parts[TT_OUT] = parts ? parts + at->track->ranks : NULL;
    v.round = round;
    v.stride = tt_layout_stride(&v.layout, round);
    v.count = piece_of(&v, v.step->measured, v.step->block).count;
    v.copies = only_copies(at, v.step);
    v.lender = lender_of(at, &v);
    return v;
}

/* The offset of a block of the caller's input or output. */
TT_DEVICE uint64_t offset_of(const place *at, const step_view *v, tt_operand operand)
{
    return piece_of(v, operand.space, operand.index).offset * unit_of(at->call, TT_IN);
}

TT_DEVICE char *local_address(const place *at, const step_view *v, tt_operand operand)
{
    if (v->count == 0)
        return NULL;
    if (operand.space != TT_SCRATCH)
        return at->call->buffers[operand.space] + offset_of(at, v, operand);
    return at->track->scratch + (uint64_t)at->channel * at->track->scratch_bytes +
           operand.index * v->stride * unit_of(at->call, TT_SCRATCH);
}

TT_DEVICE char *loan_for(const place *at, const step_view *v, uint32_t link)
{
    if (v->lender < 0)
        return NULL;
    tt_operand lent = v->operands[v->lender];
    char *base = TT_GPU_AT(char *const, at->table, at->call->loans)[2 * link + lent.space];
    return base ? base + offset_of(at, v, lent) : NULL;
}

/* The size that a message's tag includes beyond the signature's. */
TT_DEVICE uint64_t part_bytes(const place *at, const step_view *v, uint64_t peer, bool sends)
{
    if (at->call->signature.kind != TT_ALLTOALLV)
        return 0;
    return (sends ? v->layout.parts[TT_IN] : v->layout.parts[TT_OUT])[peer].count;
}

TT_DEVICE bool accept(const place *at, const port *p, uint64_t peer, uint64_t extra)
{
    const tt_signature *call = &at->call->signature;
    uint64_t due = tt_tag_add_bytes(tt_signature_tag(call), extra);
    if (tt_tags_match(p->envelope->tag, due))
        return !p->envelope->loan || !load_relaxed(&p->channel->revoked);
    tt_gpu_stall refusal = {*call, p->envelope->tag, due, tt_signature_bytes(call) + extra, peer,
                            0};
    report_refusal(at->track, &refusal);
    return false;
}

/* Fills in operand i's address, which is the wave's at `spot`. False if its message, or the room
 * for it, is not there. */
TT_DEVICE bool find_operand(const place *at, const step_view *v, uint32_t i, uint32_t spot,
                            bool *borrowed)
{
    tt_operand operand = v->operands[i];
    bool sends = i >= v->step->source_count;
    if (!sends) {
        tt_gpu_form form = {at->call->scalar, at->call->scalar_on_gpu, is_scaled(at, operand),
                            is_wide(at, operand)};
        at->shared->forms[spot] = form;
    }
    char **address = &at->shared->operands[spot];
    if (operand.space != TT_PEER) {
        *address = local_address(at, v, operand);
        if (sends && v->copies && v->operands[0].space != TT_PEER &&
            *address == local_address(at, v, v->operands[0]))
            *address = NULL;
        return true;
    }

    const tt_gpu_link *link = links_of(at->route) + operand.index;
    port p = port_open(at->route, link, at->channel, sends);
    at->shared->counts[spot] = p.count;
    uint64_t extra = part_bytes(at, v, link->peer, sends);
    if (!port_reached(&p, port_due(&p), at->looks, at->bell) ||
        (!sends && !accept(at, &p, link->peer, extra))) {
        store_shared(&at->shared->lacking, link->peer);
        return false;
    }
    if (sends) {
        p.envelope->tag = tt_tag_add_bytes(tt_signature_tag(&at->call->signature), extra);
        p.envelope->loan = loan_for(at, v, operand.index);
    }
    char *loan = p.envelope->loan;
    *borrowed |= loan && !sends;
    *address = !loan ? p.slot : sends ? NULL : loan;
    return true;
}

#endif
