/* The staged kernel, which runs plans over FIFOs. Each block visits its channels of every work
 * queue round-robin, and advances each until it blocks. When all are blocked the kernel either
 * spins or parks: it exits, and the next attempt resumes from the cursors once a peer rings the
 * doorbell. */
#ifndef TT_GPU_KERNEL_STAGED_H
#define TT_GPU_KERNEL_STAGED_H

#include "gpu/kernel/finish.h"
#include "gpu/kernel/low_latency.h"

/* A prime, so that the reports rotate over a block's queues. */
#define VISITS_BETWEEN_REPORTS 257

/* A visit costs as much as several polls, so a block with a single channel polls for longer. */
#define POLLS_WHEN_IDLE 16

typedef struct {
    uint32_t blocked_visits;
    tt_gpu_page *reported; /* the page whose `waiting` this block has set */
} wait_state;

/* Resumes the blocks that have parked. */
TT_DEVICE void ring_own_doorbell(const channel_view *at)
{
    if (at->doorbell)
        store_relaxed(&page_of(at->queue->pages, at->doorbell - 1)->doorbell, 1);
}

/* Whether the calls that this one depends on are done on every channel. */
TT_DEVICE bool may_start(const channel_view *at)
{
    if (warp_uniform(at->call->after == 0))
        return true;
    if (thread_index() == 0)
        store_shared(&at->shared->blocked_on, NO_PEER);
    /* Acquire: pairs with count_piece. */
    return block_any(thread_index() == 0 &&
                     load_acquire(&at->queue->pieces_done, TT_GPU_SCOPE_GPU) >= at->call->after);
}

TT_DEVICE void count_piece(const channel_view *at)
{
    if (at->call->until == 0 || thread_index() != 0)
        return;
    if (add_acquire_release(&at->queue->pieces_done, 1) + 1 == at->call->until)
        ring_own_doorbell(at);
}

TT_DEVICE bool zero_copy_is_read(const channel_view *at)
{
    if (warp_uniform(!at->call->zero_copy))
        return true;
    bool returned = true;
    for (uint32_t i = thread_index(); i < at->plan->connector_count; i += thread_count()) {
        const tt_gpu_connector *connector = connectors_of(at->plan) + i;
        if (!connector->out)
            continue;
        fifo_end p = fifo_open(at->plan, connector, at->channel, true);
        if (!fifo_poll(&p, p.count, at->polls, at->doorbell)) {
            store_shared(&at->shared->blocked_on, connector->peer);
            returned = false;
        }
    }
    return block_all(returned);
}

/* Advances the cursor by one step group, or past a call. False if it has to wait. */
TT_DEVICE bool take_step(const channel_view *at, tt_gpu_cursor *cursor)
{
    uint32_t channels = at->plan->channels;
    uint64_t first = (at->channel + channels - at->call->first_channel) % channels;
    uint64_t round = first + (uint64_t)cursor->pass * channels;
    if (warp_uniform(at->channel < channels && round < at->call->rounds)) {
        if (warp_uniform(cursor->pass == 0 && cursor->step == 0) && !may_start(at))
            return false;
        uint32_t taken = run_step_group(at, round, cursor->step);
        if (warp_uniform(taken == 0))
            return false;
        cursor->step = (cursor->step + taken) % at->plan->step_count;
        cursor->pass += cursor->step == 0;
        return true;
    }
    if (warp_uniform(cursor->pass > 0)) {
        if (!zero_copy_is_read(at))
            return false;
        count_piece(at);
    }
    cursor->call++;
    cursor->pass = 0;
    return true;
}

TT_DEVICE bool is_aborted(const tt_gpu_work_queue *queue)
{
    return block_any(thread_index() == 0 && load_relaxed(&queue->state->aborted));
}

/* Reports this wait to the host, and reads the abort flag. Any of a rank's waits will do, so one
 * thread at a time does it. An attempt that parks keeps the lock, and so reports only once. */
TT_DEVICE void sync_with_host(const channel_view *at)
{
    tt_gpu_state *state = at->queue->state;
    if (at->shared->blocked_on == NO_PEER || !try_lock(&state->stall_lock))
        return;
    uint64_t abort_flag = load_relaxed(&page_of(at->queue->pages, at->queue->rank)->abort_flag);
    if (abort_flag == TT_GPU_ABORT_FAIL)
        trap();
    if (abort_flag == TT_GPU_ABORT_NONE) {
        report_stall(at->queue, &at->call->signature, at->shared->blocked_on);
    } else {
        store_relaxed(&state->aborted, 1);
        ring_own_doorbell(at);
    }
    if (!at->doorbell)
        store_release(&state->stall_lock, 0, TT_GPU_SCOPE_GPU);
}

/* The fence orders the revocation before the stream's later writes to the exposed buffers. */
TT_DEVICE void revoke_zero_copy(const channel_view *at)
{
    for (uint32_t i = thread_index(); at->call->zero_copy && i < at->plan->connector_count;
         i += thread_count()) {
        if (connectors_of(at->plan)[i].out) {
            store_relaxed(&connectors_of(at->plan)[i].out[at->channel].revoked, 1);
            fence(TT_GPU_SCOPE_SYSTEM);
        }
    }
}

/* After a visit that ended in a wait. True if the queue is to be aborted. */
TT_DEVICE bool should_abort(const channel_view *at, wait_state *waits)
{
    if (at->doorbell || ++waits->blocked_visits % VISITS_BETWEEN_REPORTS == 0) {
        if (thread_index() == 0)
            sync_with_host(at);
        waits->reported = page_of(at->queue->pages, at->queue->rank);
    }
    if (!is_aborted(at->queue))
        return false;
    revoke_zero_copy(at);
    return true;
}

TT_DEVICE void reset_wait(const channel_view *at, wait_state *waits)
{
    if (waits->reported && !at->doorbell && thread_index() == 0)
        store_relaxed(&waits->reported->waiting, 0);
    waits->reported = NULL;
    waits->blocked_visits = 0;
}

/* One thread, after a visit that began at `now`. If it `moved`, an earlier wait ended then. */
TT_DEVICE void time_waits(const channel_view *at, tt_gpu_cursor *cursor, uint64_t now, bool moved)
{
    if (cursor->since && moved) {
        add_relaxed(&at->queue->stats->waited[cursor->awaited], now - cursor->since);
        cursor->since = 0;
    }
    if (cursor->call < at->queue->call_count && at->shared->blocked_on != NO_PEER) {
        cursor->awaited = (uint32_t)at->shared->blocked_on;
        cursor->since = cursor->since ? cursor->since : nanoseconds();
    }
}

/* Advances one channel of one queue until it blocks. True once it has finished. */
TT_DEVICE bool visit(channel_view *at, tt_gpu_cursor *saved, bool fresh, bool timed,
                     wait_state *waits)
{
    const tt_gpu_call *calls = TT_GPU_AT(const tt_gpu_call, at->work, at->queue->calls);
    uint32_t end = at->queue->call_count;
    tt_gpu_cursor cursor = {0, 0, 0, 0, 0};
    if (!fresh)
        cursor = *saved;
    else if (is_aborted(at->queue))
        cursor.call = end;
    tt_gpu_cursor start = cursor;
    uint64_t now = cursor.since ? nanoseconds() : 0;

    for (bool going = true; warp_uniform(going && cursor.call < end);) {
        at->call = &calls[cursor.call];
        at->plan = TT_GPU_AT(const tt_gpu_plan, at->work, at->call->plan);
        going = take_step(at, &cursor);
    }
    bool moved =
        cursor.call != start.call || cursor.pass != start.pass || cursor.step != start.step;
    if (moved)
        reset_wait(at, waits);
    if (warp_uniform(cursor.call < end) && should_abort(at, waits))
        cursor.call = end;
    block_sync();
    if (timed && thread_index() == 0)
        time_waits(at, &cursor, now, moved);
    if (thread_index() == 0)
        *saved = cursor;
    block_sync();
    return cursor.call == end;
}

/* True if all channels have finished. A launch that spins loops until they have. */
TT_DEVICE bool visit_all(channel_view *at, char *work, bool fresh)
{
    const tt_gpu_work_header *header = TT_GPU_AT(const tt_gpu_work_header, work, 0);
    wait_state waits = {0, NULL};
    uint32_t queue = 0;
    bool done = true;
    for (uint32_t i = block_index(); warp_uniform(queue < header->item_count);) {
        at->queue = TT_GPU_AT(tt_gpu_work_queue, work, header->items) + queue;
        at->channel = (header->first_channel + i) % header->all_channels;
        done &= visit(at, &header->cursors[queue * header->channels + i], fresh, i == 0, &waits);
        i += block_count();
        if (i >= header->channels) {
            i = block_index();
            queue++;
        }
        if (queue == header->item_count && !done && !at->doorbell) {
            queue = 0;
            done = true;
            fresh = false;
            relax();
        }
    }
    return done;
}

/* One thread, once the work is done. Only the last attempt sets the completion flag, since the next
 * call may start as soon as it is set. Earlier attempts ring the doorbell for the next one. */
TT_DEVICE void complete_launch(const tt_gpu_work_header *header, const tt_gpu_rank *ranks,
                               bool last_attempt)
{
    if (!last_attempt) {
        store_relaxed(&ranks[0].page->doorbell, 1);
        return;
    }
    for (uint32_t i = 0; i < header->rank_count; i++) {
        store_relaxed(&ranks[i].page->waiting, 0);
        count_time(&ranks[i], header->launch);
        finish_rank(&ranks[i]);
    }
}

/* An inline work buffer is copied to shared memory, where the fences of a wait do not evict it. */
TT_DEVICE char *load_work_buffer(const tt_gpu_arguments *arguments, block_shared *shared)
{
    if (arguments->uploaded)
        return arguments->uploaded;
    for (uint32_t at = thread_index() * PACK_BYTES; at < arguments->bytes;
         at += thread_count() * PACK_BYTES)
        store_aligned(shared->work + at, load_aligned(arguments->work + at));
    block_sync();
    return shared->work;
}

/* True if the block's work is done. Otherwise it may save a cursor, and then clears `fresh`. */
TT_DEVICE bool try_low_latency(block_shared *shared, bool *fresh)
{
    const tt_gpu_work_header *header = TT_GPU_AT(const tt_gpu_work_header, shared->work, 0);
    bool finished;
    tt_gpu_cursor cursor = {0, 0, run_low_latency(shared, &finished), 0, 0};
    if (warp_uniform(finished))
        return true;
    *fresh = cursor.step == 0;
    if (thread_index() == 0)
        header->cursors[block_index()] = cursor;
    block_sync();
    return false;
}

TT_DEVICE void run_staged(const tt_gpu_arguments *arguments, block_shared *shared)
{
    char *work = load_work_buffer(arguments, shared);
    const tt_gpu_work_header *header = TT_GPU_AT(const tt_gpu_work_header, work, 0);
    bool last_attempt = arguments->attempt + 1 == arguments->attempts;
    bool has_one_channel = header->item_count == 1 && header->channels == block_count();
    channel_view at = {shared,
                       work,
                       NULL,
                       NULL,
                       NULL,
                       0,
                       last_attempt && has_one_channel ? POLLS_WHEN_IDLE : 1U,
                       last_attempt ? 0 : 1 + header->doorbell_rank};
    bool fresh = arguments->attempt == 0;
    if (fresh && block_index() == 0 && thread_index() == 0)
        record_start_time(header->launch);
    if (thread_index() == 0) {
        shared->mark = cycles();
        store_shared(&shared->blocked_on, NO_PEER);
    }
    block_sync();
    bool done = warp_uniform(!fresh && load_relaxed(&header->launch->complete));
    if (warp_uniform(header->low_latency))
        done = try_low_latency(shared, &fresh);
    done = warp_uniform(done) || visit_all(&at, work, fresh);
    block_sync();
    uint64_t exits = thread_index() == 0 ? exit_block(header->launch, !done) : 0;
    if (exits == 0)
        return;
    const tt_gpu_rank *ranks = TT_GPU_AT(const tt_gpu_rank, work, header->ranks);
    for (uint32_t i = 0; !last_attempt && i < header->rank_count; i++)
        store_relaxed(&ranks[i].state->stall_lock, 0);
    store_relaxed(&header->launch->complete, exits < UNFINISHED_BLOCK);
    if (exits < UNFINISHED_BLOCK)
        complete_launch(header, ranks, last_attempt);
}

#endif
