/* The low-latency path, for a lone short call or a group of short sends and receives. There, the
 * general loop's bookkeeping takes twice as long as the exchange. Block b runs round b, and
 * any later one on the same channel, in up to three phases: it sends, reduces and receives. Each
 * set of warps serves one peer. A sum over irregular shares instead adds up its own subtrees, sends
 * and receives them, and adds up everybody's.
 *
 * The messages are the plan's, so a peer may run the general loop, and that takes over here before
 * any phase that meets something unusual: a late peer, another tag, an abort, a slot to clean. */
#ifndef TT_GPU_KERNEL_LOW_LATENCY_H
#define TT_GPU_KERNEL_LOW_LATENCY_H

#include "gpu/kernel/fifo.h"
#include "gpu/kernel/flagged_loops.h"
#include "gpu/kernel/local_steps.h"
#include "gpu/kernel/stats.h"
#include "gpu/kernel/worker.h"

#define PATIENCE_NANOSECONDS 200000

/* A tt_gpu_transfer in this block's round. */
typedef struct {
    tt_gpu_channel *own; /* NULL for a copy within the rank, or for nothing */
    tt_gpu_channel *other;
    char *slots; /* the channel's, or the copy's destination */
    char *data;
    uint64_t tag;
    uint32_t bytes;
    uint32_t count;
    bool exists; /* in this round */
} transfer_view;

/* One thread's view of the launch. */
typedef struct {
    const tt_gpu_work_header *header;
    const char *work;
    const tt_gpu_link *link;
    transfer_view out;
    transfer_view in;
    uint32_t round;
    uint32_t thread; /* in its set */
    uint32_t threads;
} link_view;

TT_DEVICE bool is_last_round(const tt_gpu_piece *piece, uint32_t round)
{
    return round + 1 == piece->rounds;
}

TT_DEVICE uint32_t bytes_in_round(const tt_gpu_piece *piece, uint32_t round)
{
    return is_last_round(piece, round) ? piece->last_bytes
           : round < piece->rounds     ? piece->bytes
                                       : 0;
}

TT_DEVICE uint32_t offset_in_round(const tt_gpu_piece *piece, uint32_t round)
{
    return is_last_round(piece, round) ? piece->last_offset : round * piece->round_bytes;
}

/* After the first round, both ends of a message skip an empty one. */
TT_DEVICE bool exists_in_round(const tt_gpu_piece *piece, uint32_t round)
{
    return round == 0 ? piece->rounds > 0 : bytes_in_round(piece, round) > 0;
}

TT_DEVICE uint32_t channel_of_block(const tt_gpu_low_latency *call, uint32_t first_channel)
{
    uint32_t channel = first_channel + block_index();
    return channel - (channel >= call->channels ? call->channels : 0);
}

TT_DEVICE transfer_view view_transfer(const tt_gpu_low_latency *call, tt_gpu_transfer transfer,
                                      uint32_t round)
{
    uint32_t channel = channel_of_block(call, transfer.first_channel);
    uint32_t offset = offset_in_round(&transfer.piece, round);
    bool is_message = transfer.fifo.own != NULL;
    transfer_view view = {is_message ? transfer.fifo.own + channel : NULL,
                          is_message ? transfer.fifo.other + channel : NULL,
                          transfer.fifo.slots +
                              (is_message ? channel * TT_GPU_DEPTH * call->slot_bytes : offset),
                          transfer.data + offset,
                          transfer.tag,
                          bytes_in_round(&transfer.piece, round),
                          0,
                          exists_in_round(&transfer.piece, round)};
    return view;
}

TT_DEVICE link_view view_link(const tt_gpu_work_header *header, const char *work, uint32_t round)
{
    const tt_gpu_low_latency *call = &header->low_latency;
    link_view v;
    v.header = header;
    v.work = work;
    v.link = TT_GPU_AT(const tt_gpu_link, work, call->links) +
             (thread_index() / WARP_THREADS >> call->warp_bits);
    v.out = view_transfer(call, v.link->out, round);
    v.in = view_transfer(call, v.link->in, round);
    v.round = round;
    v.threads = WARP_THREADS << call->warp_bits;
    v.thread = thread_index() & (v.threads - 1);
    return v;
}

TT_DEVICE char *next_slot(const link_view *v, const transfer_view *transfer)
{
    return transfer->slots + transfer->count % TT_GPU_DEPTH * v->header->low_latency.slot_bytes;
}

TT_DEVICE data_wait wait_of(const link_view *v)
{
    data_wait wait = {TT_GPU_AT(const tt_gpu_work_queue, v->work, v->header->items) +
                          v->link->in.queue,
                      NULL, v->work, v->link->in.peer, 0};
    return wait;
}

TT_DEVICE bool has_room(const transfer_view *out, pack counts)
{
    return out->count - (uint32_t)counts.upper < TT_GPU_DEPTH && !is_cleaning_due(out->count);
}

TT_DEVICE bool has_envelope(const transfer_view *in, pack line)
{
    return has_arrived(line, flag_for(in->count), sizeof in->tag) &&
           tt_tags_match(word_of(line), in->tag);
}

TT_DEVICE bool poll_link(const link_view *v, bool receives, bool sends)
{
    pack envelope = {0, 0};
    pack counts = {0, 0};
    if (receives)
        envelope = load_line((const char *)envelope_in(v->in.own, v->in.count));
    if (sends)
        counts = load_line((const char *)&v->out.own->count);
    return (!receives || has_envelope(&v->in, envelope)) && (!sends || has_room(&v->out, counts));
}

/* For a set's first thread. False if it has run out of patience. */
TT_DEVICE bool await_link(const link_view *v, bool receives, bool sends)
{
    uint64_t since = 0;
    bool ready;
    TT_NO_UNROLL
    for (uint32_t polls = 0; !(ready = poll_link(v, receives, sends)); polls++) {
        if (polls < QUICK_POLLS)
            continue;
        relax();
        since = since ? since : nanoseconds();
        if (nanoseconds() - since > PATIENCE_NANOSECONDS)
            break;
    }
    if (since && receives && block_index() == 0)
        add_relaxed(&wait_of(v).queue->waited[v->link->in.peer], nanoseconds() - since);
    return ready;
}

/* For all of a set's threads, after a barrier that follows their loads of the count. */
TT_DEVICE void begin_send(link_view *v)
{
    if (v->thread == 0) {
        store_line((char *)envelope_in(v->out.other, v->out.count),
                   line_of(v->out.tag, flag_for(v->out.count)));
        store_relaxed(&v->out.own->count, v->out.count + 1);
    }
    v->out.count++;
}

/* For a set's first thread, after a barrier that follows the loads of the data. */
TT_DEVICE void end_receive(const link_view *v)
{
    store_after_loads(&v->in.other->peer_count, v->in.count);
    store_relaxed(&v->in.own->count, v->in.count);
}

/* False if it is left to the general loop. */
TT_DEVICE bool send_phase(link_view *v, const tt_gpu_rank *rank, block_shared *shared)
{
    bool sends = v->out.exists && v->out.own;
    word_range range = words_of(v->thread, v->threads, v->out.bytes);
    pack counts = {0, 0};
    if (v->out.own)
        counts = load_line((const char *)&v->out.own->count);
    if (v->in.own)
        v->in.count = (uint32_t)load_relaxed(&v->in.own->count);
    bool aborted = load_relaxed(&rank->state->aborted) != 0;
    uint64_t so_far = time_so_far(rank);
    word_rows words = load_words(v->out.data, range.first, range);
    v->out.count = (uint32_t)counts.lower;
    bool blocked =
        sends && v->thread == 0 && !has_room(&v->out, counts) && !await_link(v, false, true);
    if (thread_index() == 0)
        shared->time_so_far = so_far;
    if (block_any(blocked || aborted))
        return false;
    char *to = v->out.own ? next_slot(v, &v->out) : v->out.slots;
    uint32_t flag = flag_for(v->out.count);
    if (sends)
        begin_send(v);
    send_words(v->out.data, to, sends, flag, range, words);
    return true;
}

/* Lists the reduction's operands, and waits for the envelopes. False if the general loop is to. */
TT_DEVICE bool prepare_reduction(const link_view *v, block_shared *shared)
{
    const tt_gpu_low_latency *call = &v->header->low_latency;
    uint32_t offset = offset_in_round(&call->reduced, v->round);
    if (thread_index() == 0) {
        shared->operands[call->own] = call->input + offset;
        shared->operands[call->sources] = call->output + offset;
    }
    bool late = false;
    if (v->thread == 0 && v->in.own) {
        uint32_t peer = v->link->in.peer;
        uint32_t reply = call->sources + 1 + peer - (peer > call->own);
        shared->operands[peer] = next_slot(v, &v->in);
        shared->infos[peer].count = v->in.count;
        shared->operands[reply] = next_slot(v, &v->out);
        shared->infos[reply].count = v->out.count;
        late = !await_link(v, true, call->replies);
    }
    return !block_any(late);
}

TT_DEVICE bool reduce_phase(link_view *v, const block_shared *shared)
{
    const tt_gpu_low_latency *call = &v->header->low_latency;
    word_reduction s = {shared->operands,
                        shared->infos,
                        call->sources,
                        call->sources + (call->replies ? call->sources : 1U),
                        call->own,
                        call->divisor,
                        true,
                        (tutti_dtype)call->type,
                        (tutti_op)call->op};
    if (call->replies && v->out.own)
        begin_send(v);
    v->in.count++;
    return reduce_words(
        &s, words_of(thread_index(), thread_count(), bytes_in_round(&call->reduced, v->round)),
        wait_of(v));
}

/* Returns the number of phases that are done, of TT_GPU_PHASES. After an abort that number does not
 * matter, unless it is all of them. */
TT_DEVICE uint32_t run_phases(link_view *v, const tt_gpu_rank *rank, block_shared *shared)
{
    const tt_gpu_low_latency *call = &v->header->low_latency;
    if (!send_phase(v, rank, shared))
        return 0;
    bool reduces = exists_in_round(&call->reduced, v->round);
    bool leads = v->thread == 0 && v->in.own;
    bool valid = true;
    if (reduces && !prepare_reduction(v, shared))
        return 1;
    if (reduces)
        valid = reduce_phase(v, shared);

    bool late = leads && v->in.exists && !await_link(v, true, false);
    bool stops = block_any(late || !valid);
    if (leads && reduces)
        end_receive(v);
    if (stops)
        return 2;
    if (!call->receives)
        return TT_GPU_PHASES;
    valid = receive_words(next_slot(v, &v->in), flag_for(v->in.count), v->in.data,
                          words_of(v->thread, v->threads, v->in.bytes), wait_of(v));
    if (block_any(!valid))
        return 2;
    v->in.count++;
    if (leads && v->in.exists)
        end_receive(v);
    return TT_GPU_PHASES;
}

/* The launch's only call. */
TT_DEVICE channel_view view_call(const link_view *v)
{
    channel_view at;
    at.work = v->work;
    at.queue = TT_GPU_AT(tt_gpu_work_queue, v->work, v->header->items);
    at.call = TT_GPU_AT(const tt_gpu_call, v->work, at.queue->calls);
    at.plan = TT_GPU_AT(const tt_gpu_plan, v->work, at.call->plan);
    at.channel = channel_of_block(&v->header->low_latency, at.call->first_channel);
    return at;
}

/* It touches only the launch's parameters. */
TT_DEVICE void find_subtrees(link_view *v, block_shared *shared)
{
    channel_view at = view_call(v);
    v->out.data = scratch_address(&at, v->round, v->link->out.scratch_block);
    v->in.data = scratch_address(&at, v->round, v->link->in.scratch_block);
    find_local_operands(&at, v->round, shared->operands);
    block_sync();
}

/* The first steps write only scratch memory, so the general loop may repeat them. */
TT_DEVICE uint32_t run_phases_over_terms(link_view *v, const tt_gpu_rank *rank,
                                         block_shared *shared)
{
    channel_view at = view_call(v);
    const uint8_t *before = at.queue->groups_before;
    run_local_steps(&at, v->round, shared->operands, 0, before[1]);
    block_sync();
    uint32_t phases = run_phases(v, rank, shared);
    run_local_steps(&at, v->round, shared->operands, before[2], before[phases]);
    return phases;
}

typedef struct {
    uint32_t pass;
    uint32_t phases;
} progress;

/* `adds_terms` is a constant. */
TT_DEVICE progress run_rounds(const tt_gpu_work_header *header, const char *work,
                              const tt_gpu_rank *rank, block_shared *shared, bool adds_terms)
{
    progress reached = {0, 0};
    for (uint32_t round = block_index();; reached.pass++) {
        link_view v = view_link(header, work, round);
        if (adds_terms)
            find_subtrees(&v, shared);
        if (reached.pass == 0)
            await_previous_kernel();
        if (reached.pass == 0 && thread_index() == 0)
            shared->began = nanoseconds();
        reached.phases =
            adds_terms ? run_phases_over_terms(&v, rank, shared) : run_phases(&v, rank, shared);
        round += header->low_latency.channels;
        if (warp_uniform(reached.phases < TT_GPU_PHASES || round >= header->low_latency.rounds))
            return reached;
        /* For the counts. */
        block_sync();
    }
}

TT_DEVICE progress run_low_latency(const tt_gpu_work_header *header, const char *work,
                                   const tt_gpu_rank *rank, block_shared *shared)
{
    if (header->low_latency.adds_terms)
        return run_rounds(header, work, rank, shared, true);
    return run_rounds(header, work, rank, shared, false);
}

/* The cursors of the block's channel in each queue, for the general loop or for a shrink. */
TT_DEVICE void save_cursors(const tt_gpu_work_header *header, const char *work, progress reached)
{
    const tt_gpu_work_queue *queues = TT_GPU_AT(const tt_gpu_work_queue, work, header->items);
    TT_NO_UNROLL
    for (uint32_t i = thread_index(); i < header->item_count; i += thread_count()) {
        tt_gpu_cursor cursor = {1, 0, 0, 0, 0};
        if (reached.phases < TT_GPU_PHASES) {
            uint32_t group = queues[i].groups_before[reached.phases];
            bool ends_round = group == queues[i].groups_before[TT_GPU_PHASES];
            cursor.pass = reached.pass + ends_round;
            cursor.group = ends_round ? 0 : group;
            cursor.call = block_index() + cursor.pass * header->low_latency.channels >=
                          TT_GPU_AT(const tt_gpu_call, work, queues[i].calls)->rounds;
        }
        header->cursors[i * block_count() + block_index()] = cursor;
    }
}

#endif
