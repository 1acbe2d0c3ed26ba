#include "control/history.h"

#include <inttypes.h>

#include "control/description.h"

static bool read_record(const tt_call_ring *ring, uint64_t index, tt_signature *call)
{
    /* Acquire throughout: pairs with tt_history_record. */
    if (index == 0 || index > atomic_load_explicit(&ring->count, memory_order_acquire))
        return false;
    const tt_call_record *record = &ring->records[index % TT_RECENT_CALLS];
    uint64_t words[4];
    for (size_t i = 0; i < TT_COUNT_OF(words); i++)
        words[i] = atomic_load_explicit(&record->words[i], memory_order_acquire);
    memcpy(call, words, sizeof words);
    /* The record after the newest may be half written. */
    return call->number != 0 &&
           atomic_load_explicit(&ring->count, memory_order_acquire) + 1 - index < TT_RECENT_CALLS;
}

void tt_history_excerpt(const tt_call_ring *ring, uint64_t after, size_t most, tt_excerpt *excerpt)
{
    /* Relaxed: read_record acquires. */
    uint64_t newest = atomic_load_explicit(&ring->count, memory_order_relaxed);
    size_t count = 0;
    while (count < TT_MIN(most, TT_COUNT_OF(excerpt->calls)) && newest - count > after &&
           read_record(ring, newest - count, &excerpt->calls[count]))
        count++;
    excerpt->newest = newest;
    excerpt->count = count;
}

/* The number, which readers take first, comes last. Release: pairs with read_record. */
static void fill_hole(tt_call_record *record, const tt_signature *call)
{
    uint64_t words[TT_COUNT_OF(record->words)];
    memcpy(words, call, sizeof words);
    if (atomic_load_explicit(&record->words[0], memory_order_relaxed) == 0)
        for (size_t i = TT_COUNT_OF(words); i-- > 0;)
            atomic_store_explicit(&record->words[i], words[i], memory_order_release);
}

void tt_history_mirror(tt_call_ring *ring, uint64_t newest, const tt_signature *calls, size_t count)
{
    /* Relaxed: this is the only writer. The release of the count covers the holes. */
    uint64_t known = atomic_load_explicit(&ring->count, memory_order_relaxed);
    if (newest > known) {
        for (uint64_t back = 0; back < TT_MIN(newest - known, TT_RECENT_CALLS); back++)
            atomic_store_explicit(&ring->records[(newest - back) % TT_RECENT_CALLS].words[0], 0,
                                  memory_order_relaxed);
        atomic_store_explicit(&ring->count, known = newest, memory_order_release);
    }
    for (size_t back = 0; back < count && known - (newest - back) < TT_RECENT_CALLS - 1; back++)
        fill_hole(&ring->records[(newest - back) % TT_RECENT_CALLS], &calls[back]);
}

static uint64_t newest_transfer(const tt_rank_state *state)
{
    /* Relaxed: read_record acquires. */
    return atomic_load_explicit(&state->transfers.count, memory_order_relaxed);
}

void tt_history_record_skip(tt_rank_state *state, const tt_signature *skip)
{
    tt_signature before;
    bool follows_skip = read_record(&state->collectives, skip->number - 1, &before) && before.skip;
    tt_signature record = *skip;
    record.detail = follows_skip ? before.detail + (before.detail < UINT32_MAX) : 1;
    tt_history_record_collective(state, &record);
}

/* Whether the record of call `later` shows that call `number` was a skip. */
static bool infer_skip(const tt_rank_state *state, uint64_t later, uint64_t number,
                       tt_signature *call)
{
    tt_signature record;
    if (later <= number || !read_record(&state->collectives, later, &record) || !record.skip ||
        later - number >= record.detail)
        return false;
    *call = (tt_signature){.number = number,
                           .detail = record.detail - (uint32_t)(later - number),
                           .skip = TT_SKIP_UNNAMED};
    return true;
}

bool tt_history_collective(const tt_rank_state *state, uint64_t number, tt_signature *call)
{
    if (read_record(&state->collectives, number, call))
        return true;
    /* A remote rank's copy may have only the newest records, of which the last may be a stalled
     * call. */
    uint64_t newest = tt_history_started(state);
    return number < newest &&
           (infer_skip(state, newest, number, call) ||
            infer_skip(state, newest - 1, number, call) ||
            infer_skip(state, newest - TT_MIN(newest, TT_RECENT_CALLS - 2), number, call));
}

tt_signature tt_history_last(const tt_rank_state *state)
{
    uint64_t number = tt_history_started(state);
    tt_signature last;
    return read_record(&state->collectives, number, &last) && last.skip
               ? last
               : (tt_signature){.number = number};
}

bool tt_history_transfer(const tt_rank_state *state, tt_kind kind, int peer, uint64_t number,
                         tt_signature *call)
{
    for (uint64_t i = newest_transfer(state); read_record(&state->transfers, i, call); i--)
        if (call->kind == kind && call->root == peer && call->number == number)
            return true;
    return false;
}

void tt_text_add_call(tt_text *text, const tt_signature *call)
{
    char described[TT_SIGNATURE_TEXT_BYTES];
    tt_text_add(text, "%s %" PRIu64 ": %s", tt_kind_is_collective(call->kind) ? "call" : "message",
                call->number, tt_signature_describe(call, described));
}

void tt_history_describe(const tt_rank_state *state, int most, const char *before,
                         const char *after, tt_text *text)
{
    tt_signature newest_first[TT_RECENT_CALLS];
    uint64_t collective = tt_history_started(state);
    uint64_t transfer = newest_transfer(state);
    int count = 0;
    for (; count < TT_MIN(most, TT_RECENT_CALLS - 1); count++) {
        if (read_record(&state->transfers, transfer, &newest_first[count]) &&
            (int32_t)(newest_first[count].detail - (uint32_t)collective) >= 0)
            transfer--;
        else if (tt_history_collective(state, collective, &newest_first[count]))
            collective--;
        else
            break;
    }
    while (count-- > 0) {
        tt_text_add(text, "%s", before);
        tt_text_add_call(text, &newest_first[count]);
        tt_text_add_description(text, state, newest_first[count].description);
        tt_text_add(text, "%s", after);
    }
}
