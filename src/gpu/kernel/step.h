/* Finds the operands of one step of a plan, on one channel. */
#ifndef TT_GPU_KERNEL_STEP_H
#define TT_GPU_KERNEL_STEP_H

#include "gpu/kernel/report.h"

#define NO_PEER UINT64_MAX

/* What the threads of a block share. */
typedef struct {
    alignas(16) char work[TT_GPU_INLINE_BYTES];
    char *operands[2 * TT_GPU_MAX_RANKS];
    tt_gpu_form forms[TT_GPU_MAX_RANKS];
    uint32_t counts[2 * TT_GPU_MAX_RANKS];    /* of the operands' FIFO ends */
    uint32_t lengths[TT_GPU_MAX_GROUP_STEPS]; /* of the steps, in units */
    uint64_t blocked_on;                      /* a peer that the last blocked step waits for */
    uint64_t mark; /* the cycle at which the block last began to work, or to wait */
} block_shared;

/* One channel's view of one call; the same in all threads of the block. */
typedef struct {
    block_shared *shared;
    const char *work;
    tt_gpu_work_queue *queue;
    const tt_gpu_call *call;
    const tt_gpu_plan *plan;
    uint32_t channel;
    uint32_t polls;    /* of a FIFO, before the block tries another channel */
    uint64_t doorbell; /* 1 + the rank whose doorbell wakes this launch; 0 if it spins */
} channel_view;

typedef struct {
    const tt_step *step;
    const tt_operand *operands;
    tt_layout layout;
    uint64_t round;
    uint64_t stride;
    uint64_t count;
    bool copies;
    int exposed; /* the operand that receivers may read by zero copy, or -1 */
} step_view;

TT_DEVICE const tt_gpu_step *steps_of(const tt_gpu_plan *plan)
{
    return (const tt_gpu_step *)(plan + 1);
}

TT_DEVICE const tt_operand *operands_of(const tt_gpu_plan *plan)
{
    return (const tt_operand *)(steps_of(plan) + plan->step_count);
}

TT_DEVICE const tt_gpu_connector *connectors_of(const tt_gpu_plan *plan)
{
    return (const tt_gpu_connector *)(operands_of(plan) + plan->operand_count);
}

TT_DEVICE bool is_scaled(const channel_view *at, tt_operand operand)
{
    return at->call->signature.op == TT_OP_PREMUL_SUM && operand.form == TT_RAW &&
           operand.space == TT_IN;
}

TT_DEVICE bool is_wide(const channel_view *at, tt_operand operand)
{
    return operand.form == TT_PARTIAL || (at->call->signature.op == TT_OP_PREMUL_SUM &&
                                          operand.form == TT_RAW && operand.space != TT_IN);
}

/* The bytes of one unit in the caller's buffers, or in scratch memory. */
TT_DEVICE unsigned unit_of(const tt_gpu_call *call, tt_space space)
{
    return space == TT_SCRATCH ? call->wide_unit : call->unit;
}

TT_DEVICE bool only_copies(const channel_view *at, const tt_step *step)
{
    const tt_operand *operands = operands_of(at->plan) + step->first_operand;
    return step->source_count == 1 && operands[0].form == operands[1].form &&
           !is_scaled(at, operands[0]);
}

TT_DEVICE int zero_copy_operand(const channel_view *at, const step_view *v)
{
    unsigned allowed =
        TT_STEP_ZERO_COPY | (at->call->in_place ? 0 : TT_STEP_ZERO_COPY_OUT_OF_PLACE);
    if (!at->call->zero_copy || !(v->step->flags & allowed) || v->count == 0)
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

/* The caller fills in any variable-size parts. */
TT_DEVICE tt_layout layout_of(const tt_gpu_call *call, const tt_gpu_plan *plan)
{
    tt_layout layout = {call->count,  call->chunk, {NULL, NULL},
                        plan->blocks, call->grain, plan->split != 0};
    return layout;
}

TT_DEVICE step_view view_step(const channel_view *at, uint64_t round, uint32_t index)
{
    const tt_gpu_call *call = at->call;
    const tt_extent *parts = call->parts ? TT_GPU_AT(const tt_extent, at->work, call->parts) : NULL;
    step_view v;
    v.step = &steps_of(at->plan)[index].step;
    v.operands = operands_of(at->plan) + v.step->first_operand;
    v.layout = layout_of(call, at->plan);
    v.layout.parts[TT_IN] = parts;
    v.layout.parts[TT_OUT] = parts ? parts + at->queue->ranks : NULL;
    v.round = round;
    v.stride = tt_layout_stride(&v.layout, round);
    v.count = piece_of(&v, v.step->measured, v.step->block).count;
    v.copies = only_copies(at, v.step);
    v.exposed = zero_copy_operand(at, &v);
    return v;
}

/* The offset of a block of the caller's input or output. */
TT_DEVICE uint64_t offset_of(const channel_view *at, const step_view *v, tt_operand operand)
{
    return piece_of(v, operand.space, operand.index).offset * unit_of(at->call, TT_IN);
}

TT_DEVICE char *local_address(const channel_view *at, const step_view *v, tt_operand operand)
{
    if (v->count == 0)
        return NULL;
    if (operand.space != TT_SCRATCH)
        return at->call->buffers[operand.space] + offset_of(at, v, operand);
    return at->queue->scratch + (uint64_t)at->channel * at->queue->scratch_bytes +
           operand.index * v->stride * unit_of(at->call, TT_SCRATCH);
}

TT_DEVICE char *zero_copy_address(const channel_view *at, const step_view *v, uint32_t connector)
{
    if (v->exposed < 0)
        return NULL;
    tt_operand exposed = v->operands[v->exposed];
    char *base =
        TT_GPU_AT(char *const, at->work, at->call->zero_copy)[2 * connector + exposed.space];
    return base ? base + offset_of(at, v, exposed) : NULL;
}

/* The size that a message's tag includes beyond the signature's. */
TT_DEVICE uint64_t part_bytes(const channel_view *at, const step_view *v, uint64_t peer, bool sends)
{
    if (at->call->signature.kind != TT_ALLTOALLV)
        return 0;
    return (sends ? v->layout.parts[TT_IN] : v->layout.parts[TT_OUT])[peer].count;
}

TT_DEVICE bool accept(const channel_view *at, const fifo_end *p, uint64_t peer, uint64_t extra)
{
    const tt_signature *call = &at->call->signature;
    uint64_t due = tt_tag_add_bytes(tt_signature_tag(call), extra);
    if (tt_tags_match(p->envelope->tag, due))
        return !p->envelope->zero_copy || !load_relaxed(&p->channel->revoked);
    tt_gpu_stall mismatch = {*call, p->envelope->tag, due, tt_signature_bytes(call) + extra, peer,
                             0};
    report_mismatch(at->queue, &mismatch);
    return false;
}

/* Stores operand i's address at `position` in the step group. False if its FIFO is not ready. */
TT_DEVICE bool find_operand(const channel_view *at, const step_view *v, uint32_t i,
                            uint32_t position, bool *reads_peer)
{
    tt_operand operand = v->operands[i];
    bool sends = i >= v->step->source_count;
    if (!sends) {
        tt_gpu_form form = {at->call->scalar, at->call->scalar_on_gpu, is_scaled(at, operand),
                            is_wide(at, operand)};
        at->shared->forms[position] = form;
    }
    char **address = &at->shared->operands[position];
    if (operand.space != TT_PEER) {
        *address = local_address(at, v, operand);
        if (sends && v->copies && v->operands[0].space != TT_PEER &&
            *address == local_address(at, v, v->operands[0]))
            *address = NULL;
        return true;
    }

    const tt_gpu_connector *connector = connectors_of(at->plan) + operand.index;
    fifo_end p = fifo_open(at->plan, connector, at->channel, sends);
    at->shared->counts[position] = p.count;
    uint64_t extra = part_bytes(at, v, connector->peer, sends);
    if (!fifo_poll(&p, fifo_due(&p), at->polls, at->doorbell) ||
        (!sends && !accept(at, &p, connector->peer, extra))) {
        store_shared(&at->shared->blocked_on, connector->peer);
        return false;
    }
    if (sends) {
        p.envelope->tag = tt_tag_add_bytes(tt_signature_tag(&at->call->signature), extra);
        p.envelope->zero_copy = zero_copy_address(at, v, operand.index);
    }
    char *zero_copy = p.envelope->zero_copy;
    *reads_peer |= zero_copy && !sends;
    *address = !zero_copy ? p.slot : sends ? NULL : zero_copy;
    return true;
}

#endif
