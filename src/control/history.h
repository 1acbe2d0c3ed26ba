/* Each rank's ring of recent calls: written on every call, read by anyone. */
#ifndef TT_CONTROL_HISTORY_H
#define TT_CONTROL_HISTORY_H

#include "control/team.h"

/* Makes `call` the ring's record number `count`, and its newest. */
static inline void tt_history_put(tt_call_ring *ring, uint64_t count, const tt_signature *call)
{
    tt_call_record *record = &ring->records[count % TT_RECENT_CALLS];
#pragma GCC unroll 4
    for (size_t i = 0; i < TT_COUNT_OF(record->words); i++) {
        uint64_t word;
        memcpy(&word, (const char *)call + i * sizeof word, sizeof word);
        /* Release: a reader that sees an overwritten word also sees the count that warns of it. */
        atomic_store_explicit(&record->words[i], word, memory_order_release);
    }
    atomic_store_explicit(&ring->count, count, memory_order_release);
}

static inline void tt_history_record_collective(tt_rank_state *state, const tt_signature *call)
{
    tt_history_put(&state->collectives, call->number, call);
}

/* A skip's record also counts the skips just before it: skips wait for nobody, so any number of
 * them may overrun the ring. */
void tt_history_record_skip(tt_rank_state *state, const tt_signature *skip);

/* Call as the operation starts. One thread at a time, so its own counts can be read relaxed. */
static inline void tt_history_record(tt_rank_state *state, const tt_signature *call)
{
    if (tt_kind_is_collective(call->kind)) {
        tt_history_record_collective(state, call);
        return;
    }
    /* A transfer records the collective before it, which orders the two rings. */
    tt_signature record = *call;
    record.detail = (uint32_t)atomic_load_explicit(&state->collectives.count, memory_order_relaxed);
    uint64_t count = atomic_load_explicit(&state->transfers.count, memory_order_relaxed);
    tt_history_put(&state->transfers, count + 1, &record);
}

/* The number of the last collective that a rank has started. */
static inline uint64_t tt_history_started(const tt_rank_state *state)
{
    /* Acquire: its record is then readable. */
    return atomic_load_explicit(&state->collectives.count, memory_order_acquire);
}

/* False if the rank has not started that collective, or no longer remembers it. */
bool tt_history_collective(const tt_rank_state *state, uint64_t number, tt_signature *call);

/* The last collective that a rank has started, of which only the number is given unless it is a
 * skip. */
tt_signature tt_history_last(const tt_rank_state *state);

/* Finds a rank's send to, or receive from, `peer` with this number. */
bool tt_history_transfer(const tt_rank_state *state, tt_kind kind, int peer, uint64_t number,
                         tt_signature *call);

/* A ring's newest records, as they are sent to other machines. */
typedef struct {
    uint64_t newest;
    uint64_t count;
    tt_signature calls[TT_RECENT_CALLS - 1]; /* the newest first */
} tt_excerpt;

/* At most `most` records, and none up to number `after`. */
void tt_history_excerpt(const tt_call_ring *ring, uint64_t after, size_t most, tt_excerpt *excerpt);

/* Adds an excerpt to the copy of a remote rank's ring. One thread at a time. Records that were in
 * no excerpt read as overwritten. */
void tt_history_mirror(tt_call_ring *ring, uint64_t newest, const tt_signature *calls,
                       size_t count);

/* Appends up to `most` calls, oldest first, each between `before` and `after`. */
void tt_history_describe(const tt_rank_state *state, int most, const char *before,
                         const char *after, tt_text *text);

/* Appends "call 7: barrier()", or "message 3: send(...)". */
void tt_text_add_call(tt_text *text, const tt_signature *call);

#endif
