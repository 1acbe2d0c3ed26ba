#include "gpu/exec/low_latency.h"

#include <string.h>

#define WARP_BYTES (sizeof(uint64_t) * TT_GPU_WARP_THREADS) /* a word for each thread */

enum { SENDING, REDUCING, RECEIVING };

typedef struct {
    tt_gpu_low_latency_launch *launch;
    const char *work;
    const tt_gpu_call *call;
    uint16_t rank;
    uint8_t queue_index;
} describer;

static uint32_t bytes_of(const tt_gpu_call *call, const tt_gpu_operand *operand, bool last)
{
    unsigned unit = operand->form == TT_PARTIAL ? call->wide_unit : call->unit;
    return tt_gpu_round_length(call->shapes[last], operand) * unit;
}

static tt_gpu_piece piece_of(const tt_gpu_call *call, const tt_gpu_operand *operand)
{
    tt_gpu_piece piece = {(uint16_t)call->rounds, (uint16_t)bytes_of(call, operand, false),
                          bytes_of(call, operand, true)};
    if (operand->space == TT_SCRATCH)
        return piece;
    /* The blocks of a last round that is shorter lie closer together. */
    uint64_t shift = operand->index * (call->shapes[0].block_bytes - call->shapes[1].block_bytes);
    piece.round_bytes = call->round_bytes;
    piece.last_offset = (uint32_t)((call->rounds - 1) * call->round_bytes - shift);
    return piece;
}

static char *address_of(const describer *d, const tt_gpu_operand *operand)
{
    const tt_gpu_call *call = d->call;
    char *buffer = call->buffers[operand->space];
    if (operand->term)
        buffer = TT_GPU_AT(char *const, d->work, call->inputs)[operand->term - 1];
    return buffer ? buffer + operand->index * call->shapes[0].block_bytes : NULL;
}

/* NULL if there are too many. A link has at least one transfer, which names its peer. */
static tt_gpu_link *link_to(tt_gpu_low_latency_launch *launch, uint16_t peer)
{
    for (tt_gpu_link *link = launch->links; link < launch->links + launch->link_count; link++)
        if (link->in.peer == peer)
            return link;
    if (launch->link_count == TT_GPU_MAX_LINKS)
        return NULL;
    tt_gpu_link *added = &launch->links[launch->link_count++];
    *added = (tt_gpu_link){.in.peer = peer};
    return added;
}

/* Gives the message's transfer its FIFO, and returns it. */
static tt_gpu_transfer *connect_transfer(const describer *d, const tt_gpu_operand *message)
{
    tt_gpu_link *link = link_to(d->launch, message->index);
    if (!link)
        return NULL;
    tt_gpu_transfer *transfer = message->is_destination ? &link->out : &link->in;
    transfer->fifo = message->fifo;
    transfer->tag = d->call->tag;
    transfer->first_channel = d->call->first_channel;
    transfer->queue = d->queue_index;
    return transfer;
}

static bool add_copy(const describer *d, const tt_gpu_operand *from, const tt_gpu_operand *to)
{
    const tt_gpu_operand *local = from->space == TT_PEER ? to : from;
    tt_gpu_transfer *transfer;
    if (from->space == TT_PEER || to->space == TT_PEER) {
        transfer = connect_transfer(d, from->space == TT_PEER ? from : to);
    } else if (address_of(d, from) != address_of(d, to)) {
        tt_gpu_link *link = link_to(d->launch, d->rank);
        transfer = link ? &link->out : NULL;
        if (transfer)
            transfer->fifo.slots = address_of(d, to);
    } else {
        return true;
    }
    if (!transfer || local->space == TT_PEER || transfer->piece.rounds)
        return false;
    if (local->space == TT_SCRATCH)
        transfer->scratch_block = local->index;
    else
        transfer->data = address_of(d, local);
    transfer->piece = piece_of(d->call, local);
    return true;
}

/* The result goes to the output, and to all peers or to none. */
static bool add_reduction(const describer *d, const tt_gpu_step_group *group,
                          const tt_gpu_operand *operands)
{
    tt_gpu_low_latency *call = &d->launch->call;
    const tt_gpu_operand *input = &operands[group->own_source];
    const tt_gpu_operand *output = &operands[group->sources];
    call->replies = group->width == 2 * group->sources;
    if (output->space != TT_OUT || group->sources == 1 ||
        (!call->replies && group->width != group->sources + 1))
        return false;
    for (const tt_gpu_operand *operand = operands; operand < operands + group->width; operand++)
        if (operand->space == TT_PEER && !connect_transfer(d, operand))
            return false;
    call->input = address_of(d, input);
    call->output = address_of(d, output);
    call->reduced = piece_of(d->call, input);
    call->sources = (uint8_t)group->sources;
    call->own = (uint8_t)group->own_source;
    call->type = d->call->signature.type;
    call->op = d->call->signature.op;
    call->divisor = d->call->reduced_ranks;
    return true;
}

static bool add_group(const describer *d, const tt_gpu_step_group *group,
                      const tt_gpu_operand *operands)
{
    if (group->primitive & TT_REDUCES)
        return add_reduction(d, group, operands);
    d->launch->call.receives |= group->primitive & TT_RECEIVES;
    for (uint32_t step = 0; step < group->steps; step++, operands += group->width)
        for (uint32_t i = 1; i < group->width; i++)
            if (!add_copy(d, operands, operands + i))
                return false;
    return true;
}

static bool add_queue(const describer *d, const tt_gpu_plan *plan, uint8_t *groups_before)
{
    const tt_gpu_step_group *groups = (const tt_gpu_step_group *)(plan + 1);
    int reached = SENDING;
    if (plan->group_count > UINT8_MAX)
        return false;
    for (uint32_t i = 0; i < plan->group_count; i++) {
        unsigned primitive = groups[i].primitive;
        bool is_local_step = d->launch->call.adds_terms && !(primitive & (TT_SENDS | TT_RECEIVES));
        int phase = is_local_step             ? reached
                    : primitive & TT_REDUCES  ? REDUCING
                    : primitive & TT_RECEIVES ? RECEIVING
                                              : SENDING;
        const tt_gpu_operand *operands = TT_GPU_AT(const tt_gpu_operand, plan, groups[i].operands);
        if (phase < reached || (!is_local_step && !add_group(d, &groups[i], operands)))
            return false;
        reached = phase;
        for (int later = phase + 1; later <= TT_GPU_PHASES; later++)
            groups_before[later] = (uint8_t)(i + 1);
    }
    return true;
}

bool tt_gpu_low_latency_describe(tt_gpu_low_latency_launch *launch, int rank, const char *work,
                                 tt_gpu_work_queue *queues, size_t queue_count)
{
    launch->call = (tt_gpu_low_latency){0};
    launch->link_count = 0;
    for (size_t i = 0; i < queue_count; i++) {
        const tt_gpu_call *call = TT_GPU_AT(const tt_gpu_call, work, queues[i].calls);
        const tt_gpu_plan *plan = TT_GPU_AT(const tt_gpu_plan, work, call->plan);
        /* Transfers have FIFOs of one shape, which is not the collectives'. */
        if (queue_count > 1 && tt_kind_is_collective(call->signature.kind))
            return false;
        launch->call.adds_terms = call->adds_terms;
        launch->call.channels = (uint8_t)plan->channels;
        launch->call.slot_bytes = plan->slot_bytes;
        launch->call.rounds = (uint16_t)TT_MAX(launch->call.rounds, call->rounds);
        describer d = {launch, work, call, (uint16_t)rank, (uint8_t)i};
        if (!add_queue(&d, plan, queues[i].groups_before))
            return false;
    }
    return true;
}

static unsigned bits_for(uint32_t count)
{
    unsigned bits = 0;
    while (1U << bits < count && 1U << bits < TT_GPU_STAGED_WARPS)
        bits++;
    return bits;
}

static uint32_t warps_for(tt_gpu_piece piece)
{
    return (uint32_t)TT_DIVIDE_UP(TT_MAX(piece.bytes, piece.last_bytes), WARP_BYTES);
}

/* Warps without work would only slow down the others. */
unsigned tt_gpu_low_latency_divide(tt_gpu_low_latency_launch *launch)
{
    unsigned link_bits = bits_for(launch->link_count);
    uint32_t warps = warps_for(launch->call.reduced);
    for (const tt_gpu_link *link = launch->links; link < launch->links + launch->link_count; link++)
        warps = TT_MAX(warps, TT_MAX(warps_for(link->out.piece), warps_for(link->in.piece))
                                  << link_bits);
    unsigned bits = TT_MAX(bits_for(warps), link_bits);
    launch->call.warp_bits = (uint8_t)(bits - link_bits);
    while (launch->link_count < 1U << link_bits)
        launch->links[launch->link_count++] = (tt_gpu_link){0};
    return bits;
}
