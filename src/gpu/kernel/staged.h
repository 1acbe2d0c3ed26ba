/* The kernel that runs plans over FIFOs. Each block visits its channels of every track in turn and
 * takes each as far as it will go. When none can go on it either spins, or parks: it exits, and the
 * next attempt resumes from the cursors once a peer has rung the bell. */
#ifndef TT_GPU_KERNEL_STAGED_H
#define TT_GPU_KERNEL_STAGED_H

#include "gpu/kernel/finish.h"
#include "gpu/kernel/low_latency.h"

/* A prime, so that the reports rotate over a block's tracks. */
#define VISITS_BETWEEN_REPORTS 257

/* A visit costs several looks, so a block that has nothing else to do stays for a while. */
#define LOOKS_WHEN_IDLE 16

typedef struct {
    uint32_t futile_visits;
    tt_gpu_page *reported; /* where this block has said that it waits */
} patience;

/* Has the blocks that have parked come back. */
TT_DEVICE void ring_own_bell(const place *at)
{
    if (at->bell)
        store_relaxed(&page_of(at->track->pages, at->bell - 1)->bell, 1);
}

/* Whether the calls that this one depends on are done on every channel. */
TT_DEVICE bool may_start(const place *at)
{
    if (agreed(at->call->after == 0))
        return true;
    if (thread_index() == 0)
        store_shared(&at->shared->lacking, NO_PEER);
    /* Acquire: pairs with count_piece. */
    return block_any(thread_index() == 0 &&
                     load_acquire(&at->track->pieces_done, TT_GPU_NEARBY) >= at->call->after);
}

TT_DEVICE void count_piece(const place *at)
{
    if (at->call->until == 0 || thread_index() != 0)
        return;
    if (add_acquire_release(&at->track->pieces_done, 1) + 1 == at->call->until)
        ring_own_bell(at);
}

TT_DEVICE bool loans_returned(const place *at)
{
    if (agreed(!at->call->loans))
        return true;
    bool returned = true;
    for (uint32_t i = thread_index(); i < at->route->link_count; i += thread_count()) {
        const tt_gpu_link *link = links_of(at->route) + i;
        if (!link->out)
            continue;
        port p = port_open(at->route, link, at->channel, true);
        if (!port_reached(&p, p.count, at->looks, at->bell)) {
            store_shared(&at->shared->lacking, link->peer);
            returned = false;
        }
    }
    return block_all(returned);
}

/* Moves the cursor one wave on, or past a call. False if it has to wait. */
TT_DEVICE bool take_step(const place *at, tt_gpu_cursor *cursor)
{
    uint32_t channels = at->route->channels;
    uint64_t first = (at->channel + channels - at->call->first_channel) % channels;
    uint64_t round = first + (uint64_t)cursor->pass * channels;
    if (agreed(at->channel < channels && round < at->call->rounds)) {
        if (agreed(cursor->pass == 0 && cursor->step == 0) && !may_start(at))
            return false;
        uint32_t taken = run_wave(at, round, cursor->step);
        if (agreed(taken == 0))
            return false;
        cursor->step = (cursor->step + taken) % at->route->step_count;
        cursor->pass += cursor->step == 0;
        return true;
    }
    if (agreed(cursor->pass > 0)) {
        if (!loans_returned(at))
            return false;
        count_piece(at);
    }
    cursor->call++;
    cursor->pass = 0;
    return true;
}

TT_DEVICE bool is_abandoned(const tt_gpu_track *track)
{
    return block_any(thread_index() == 0 && load_relaxed(&track->state->abandoned));
}

/* One thread of one block at a time tells the host of its wait, and takes the verdict; any of a
 * rank's waits will do. An attempt that parks keeps the lock, so that it does so only once. */
TT_DEVICE void consult_host(const place *at)
{
    tt_gpu_state *state = at->track->state;
    if (at->shared->lacking == NO_PEER || !try_lock(&state->stall_lock))
        return;
    uint64_t verdict = load_relaxed(&page_of(at->track->pages, at->track->rank)->verdict);
    if (verdict == TT_GPU_FAIL)
        trap();
    if (verdict == TT_GPU_CARRY_ON) {
        report_stall(at->track, &at->call->signature, at->shared->lacking);
    } else {
        store_relaxed(&state->abandoned, 1);
        ring_own_bell(at);
    }
    if (!at->bell)
        store_release(&state->stall_lock, 0, TT_GPU_NEARBY);
}

/* The fence comes before anything that the stream goes on to write into the lent buffers. */
TT_DEVICE void revoke_loans(const place *at)
{
    for (uint32_t i = thread_index(); at->call->loans && i < at->route->link_count;
         i += thread_count()) {
        if (links_of(at->route)[i].out) {
            store_relaxed(&links_of(at->route)[i].out[at->channel].revoked, 1);
            fence(TT_GPU_EVERYWHERE);
        }
    }
}

/* After a visit that ended in a wait. True if the track is to be given up. */
TT_DEVICE bool gives_up(const place *at, patience *waits)
{
    if (at->bell || ++waits->futile_visits % VISITS_BETWEEN_REPORTS == 0) {
        if (thread_index() == 0)
            consult_host(at);
        waits->reported = page_of(at->track->pages, at->track->rank);
    }
    if (!is_abandoned(at->track))
        return false;
    revoke_loans(at);
    return true;
}

TT_DEVICE void note_progress(const place *at, patience *waits)
{
    if (waits->reported && !at->bell && thread_index() == 0)
        store_relaxed(&waits->reported->waiting, 0);
    waits->reported = NULL;
    waits->futile_visits = 0;
}

/* One thread, after a visit that began at time `now`, which is when an earlier wait has ended. */
TT_DEVICE void time_waits(const place *at, tt_gpu_cursor *cursor, uint64_t now, bool moved)
{
    if (cursor->since && moved) {
        add_relaxed(&at->track->stats->waited[cursor->awaited], now - cursor->since);
        cursor->since = 0;
    }
    if (cursor->call < at->track->call_count && at->shared->lacking != NO_PEER) {
        cursor->awaited = (uint32_t)at->shared->lacking;
        cursor->since = cursor->since ? cursor->since : nanoseconds();
    }
}

/* Takes one channel of one track as far as it goes. True once that is its end. */
TT_DEVICE bool visit(place *at, tt_gpu_cursor *saved, bool fresh, bool timed, patience *waits)
{
    const tt_gpu_call *calls = TT_GPU_AT(const tt_gpu_call, at->table, at->track->calls);
    uint32_t end = at->track->call_count;
    tt_gpu_cursor cursor = {0, 0, 0, 0, 0};
    if (!fresh)
        cursor = *saved;
    else if (is_abandoned(at->track))
        cursor.call = end;
    tt_gpu_cursor start = cursor;
    uint64_t now = cursor.since ? nanoseconds() : 0;

    for (bool going = true; agreed(going && cursor.call < end);) {
        at->call = &calls[cursor.call];
        at->route = TT_GPU_AT(const tt_gpu_route, at->table, at->call->route);
        going = take_step(at, &cursor);
    }
    bool moved =
        cursor.call != start.call || cursor.pass != start.pass || cursor.step != start.step;
    if (moved)
        note_progress(at, waits);
    if (agreed(cursor.call < end) && gives_up(at, waits))
        cursor.call = end;
    block_sync();
    if (timed && thread_index() == 0)
        time_waits(at, &cursor, now, moved);
    if (thread_index() == 0)
        *saved = cursor;
    block_sync();
    return cursor.call == end;
}

/* True if all are done. A launch that spins goes round until they are. */
TT_DEVICE bool visit_all(place *at, char *table, bool fresh)
{
    const tt_gpu_header *header = TT_GPU_AT(const tt_gpu_header, table, 0);
    patience waits = {0, NULL};
    uint32_t track = 0;
    bool done = true;
    for (uint32_t i = block_index(); agreed(track < header->item_count);) {
        at->track = TT_GPU_AT(tt_gpu_track, table, header->items) + track;
        at->channel = (header->first_channel + i) % header->all_channels;
        done &= visit(at, &header->cursors[track * header->channels + i], fresh, i == 0, &waits);
        i += block_count();
        if (i >= header->channels) {
            i = block_index();
            track++;
        }
        if (track == header->item_count && !done && !at->bell) {
            track = 0;
            done = true;
            fresh = false;
            relax();
        }
    }
    return done;
}

/* One thread, once the work is complete. Only the last attempt leaves the receipt, because the next
 * call may start as soon as it is there; the others just let their successors through. */
TT_DEVICE void conclude(const tt_gpu_header *header, const tt_gpu_rank *ranks, bool last_attempt)
{
    if (!last_attempt) {
        store_relaxed(&ranks[0].page->bell, 1);
        return;
    }
    for (uint32_t i = 0; i < header->rank_count; i++) {
        store_relaxed(&ranks[i].page->waiting, 0);
        count_time(&ranks[i], header->tally);
        finish_rank(&ranks[i]);
    }
}

/* An inline table moves to shared memory, where the fences of a wait do not evict it. */
TT_DEVICE char *fetch_table(const tt_gpu_arguments *arguments, block_memory *shared)
{
    if (arguments->uploaded)
        return arguments->uploaded;
    for (uint32_t at = thread_index() * PACK_BYTES; at < arguments->bytes;
         at += thread_count() * PACK_BYTES)
        store_aligned(shared->table + at, load_aligned(arguments->table + at));
    block_sync();
    return shared->table;
}

/* True if the block's work is done. Otherwise it may leave a cursor, and is then not `fresh`. */
TT_DEVICE bool try_sprint(block_memory *shared, bool *fresh)
{
    const tt_gpu_header *header = TT_GPU_AT(const tt_gpu_header, shared->table, 0);
    bool finished;
    tt_gpu_cursor cursor = {0, 0, run_sprint(shared, &finished), 0, 0};
    if (agreed(finished))
        return true;
    *fresh = cursor.step == 0;
    if (thread_index() == 0)
        header->cursors[block_index()] = cursor;
    block_sync();
    return false;
}

TT_DEVICE void run_staged(const tt_gpu_arguments *arguments, block_memory *shared)
{
    char *table = fetch_table(arguments, shared);
    const tt_gpu_header *header = TT_GPU_AT(const tt_gpu_header, table, 0);
    bool last_attempt = arguments->attempt + 1 == arguments->attempts;
    bool has_one_task = header->item_count == 1 && header->channels == block_count();
    place at = {shared,
                table,
                NULL,
                NULL,
                NULL,
                0,
                last_attempt && has_one_task ? LOOKS_WHEN_IDLE : 1U,
                last_attempt ? 0 : 1 + header->bell_rank};
    bool fresh = arguments->attempt == 0;
    if (fresh && block_index() == 0 && thread_index() == 0)
        note_beginning(header->tally);
    if (thread_index() == 0) {
        shared->mark = cycles();
        store_shared(&shared->lacking, NO_PEER);
    }
    block_sync();
    bool done = agreed(!fresh && load_relaxed(&header->tally->complete));
    if (agreed(header->sprints))
        done = try_sprint(shared, &fresh);
    done = agreed(done) || visit_all(&at, table, fresh);
    block_sync();
    uint64_t exits = thread_index() == 0 ? leave(header->tally, !done) : 0;
    if (exits == 0)
        return;
    const tt_gpu_rank *ranks = TT_GPU_AT(const tt_gpu_rank, table, header->ranks);
    for (uint32_t i = 0; !last_attempt && i < header->rank_count; i++)
        store_relaxed(&ranks[i].state->stall_lock, 0);
    store_relaxed(&header->tally->complete, exits < LEFT_WORK);
    if (exits < LEFT_WORK)
        conclude(header, ranks, last_attempt);
}

#endif
