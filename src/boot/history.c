#include "boot/history.h"

#include <inttypes.h>

#define FOLLOWS_BITS 40

/* `follows` gets the low bits of the number of the collective that a transfer came after. */
static bool read_record(const tt_call_ring *ring, uint64_t index, tt_signature *call,
                        uint64_t *follows)
{
    /* Acquire throughout: pairs with tt_history_record. */
    if (index == 0 || index > atomic_load_explicit(&ring->count, memory_order_acquire))
        return false;
    const tt_call_record *record = &ring->records[index % TT_RECENT_CALLS];
    uint64_t words[4];
    for (size_t i = 0; i < TT_COUNT_OF(words); i++)
        words[i] = atomic_load_explicit(&record->words[i], memory_order_acquire);
    memcpy(call, words, sizeof words);
    if (follows)
        *follows = words[3] >> (64 - FOLLOWS_BITS);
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
           read_record(ring, newest - count, &excerpt->calls[count], NULL))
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

static uint64_t newest_transfer(const tt_seat *seat)
{
    /* Relaxed: read_record acquires. */
    return atomic_load_explicit(&seat->transfers.count, memory_order_relaxed);
}

bool tt_history_collective(const tt_seat *seat, uint64_t number, tt_signature *call)
{
    return read_record(&seat->collectives, number, call, NULL);
}

bool tt_history_transfer(const tt_seat *seat, tt_kind kind, int peer, uint64_t number,
                         tt_signature *call)
{
    for (uint64_t i = newest_transfer(seat); read_record(&seat->transfers, i, call, NULL); i--)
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

void tt_history_describe(const tt_seat *seat, int most, const char *before, const char *after,
                         tt_text *text)
{
    tt_signature newest_first[TT_RECENT_CALLS];
    uint64_t collective = tt_history_started(seat);
    uint64_t transfer = newest_transfer(seat);
    int count = 0;
    for (; count < TT_MIN(most, TT_RECENT_CALLS - 1); count++) {
        uint64_t follows;
        if (read_record(&seat->transfers, transfer, &newest_first[count], &follows) &&
            follows >= collective % (UINT64_C(1) << FOLLOWS_BITS))
            transfer--;
        else if (tt_history_collective(seat, collective, &newest_first[count]))
            collective--;
        else
            break;
    }
    while (count-- > 0) {
        tt_text_add(text, "%s", before);
        tt_text_add_call(text, &newest_first[count]);
        tt_text_add(text, "%s", after);
    }
}
