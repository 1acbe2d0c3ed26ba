#include "health/chain.h"

#include <inttypes.h>
#include <stdio.h>

#include "control/history.h"
#include "stats/printable.h"

/* Leaves room in an error for one more wait, the closing words and a rank's last calls. */
#define MAX_DESCRIPTION (TT_ERROR_BYTES * 2 / 3)
/* The shortest timeout, which changes no other that it is joined with. */
#define ANY_TIMEOUT 1

int64_t tt_cycle_join_timeouts(int64_t a, int64_t b)
{
    return a > 0 && b > 0 ? TT_MAX(a, b) : TT_MIN(a, b);
}

bool tt_cycle_is_better(tt_cycle cycle, const tt_chain *chain, tt_cycle other,
                        const tt_chain *other_chain)
{
    if (!cycle.length || !other.length)
        return !other.length && (cycle.length || chain->length > other_chain->length);
    if ((cycle.timeout > 0) != (other.timeout > 0))
        return cycle.timeout > 0;
    return cycle.length < other.length;
}

static void drop_oldest(tt_chain *chain, uint64_t count)
{
    chain->count -= count;
    memmove(chain->entries, chain->entries + count, chain->count * sizeof *chain->entries);
}

/* Whether delay.c would miss a deadlock in which `own` depends on this wait. */
static bool is_apart(const tt_chain_entry *wait, const tt_chain_entry *own)
{
    return wait->communicator != own->communicator || tt_signature_is_tagged(&wait->call);
}

tt_cycle tt_chain_close(tt_chain *chain, const tt_chain_entry *own)
{
    const tt_chain_entry *newest = &chain->entries[chain->count - 1];
    tt_checkpoint *checkpoint = &chain->checkpoint;
    checkpoint->distance++;
    checkpoint->timeout = tt_cycle_join_timeouts(checkpoint->timeout, newest->timeout);
    checkpoint->crossings += is_apart(newest, own);

    int64_t timeout = ANY_TIMEOUT;
    bool crosses = false;
    for (uint64_t i = chain->count; i-- > 0;) {
        timeout = tt_cycle_join_timeouts(timeout, chain->entries[i].timeout);
        crosses |= is_apart(&chain->entries[i], own);
        if (chain->entries[i].id != own->id)
            continue;
        drop_oldest(chain, i);
        chain->length = chain->count;
        return (tt_cycle){crosses ? chain->count : 0, timeout};
    }
    bool closed = checkpoint->id == own->id && checkpoint->crossings > 0;
    return (tt_cycle){closed ? checkpoint->distance : 0, checkpoint->timeout};
}

/* The highest id wins, so that all of a cycle's chains come to have the same checkpoint. A
 * checkpoint outside the cycle is never reached again, and expires. */
static void move_checkpoint(tt_checkpoint *checkpoint, uint64_t id)
{
    bool expired = checkpoint->distance >= checkpoint->max_distance;
    if (expired || id >= checkpoint->id)
        *checkpoint = (tt_checkpoint){.id = id,
                                      .max_distance = checkpoint->max_distance * (expired ? 2 : 1),
                                      .timeout = ANY_TIMEOUT};
}

void tt_chain_append(tt_chain *chain, const tt_chain_entry *own)
{
    if (chain->count == 0) {
        chain->length = 0;
        chain->checkpoint = (tt_checkpoint){.max_distance = (uint64_t)4 * TT_CHAIN_ENTRIES};
    } else if (chain->count == TT_CHAIN_ENTRIES || chain->entries[0].id == own->id) {
        drop_oldest(chain, 1);
    }
    chain->entries[chain->count++] = *own;
    chain->length++;
    move_checkpoint(&chain->checkpoint, own->id);
}

void tt_chain_entry_set_name(tt_chain_entry *entry, const char *name)
{
    size_t bytes = strlen(name);
    bool fits = bytes < sizeof entry->name;
    if (!fits) {
        bytes = sizeof entry->name - sizeof "...";
        while (bytes > 0 && (name[bytes] & 0xc0) == 0x80) /* within a UTF-8 character */
            bytes--;
    }
    snprintf(entry->name, sizeof entry->name, "%.*s%s", (int)bytes, name, fits ? "" : "...");
}

static void add_communicator(tt_text *text, const tt_chain_entry *entry)
{
    tt_text_add(text, " on communicator %08" PRIx32, entry->communicator);
    /* Another process wrote the entry. */
    char name[sizeof entry->name] = "";
    memcpy(name, entry->name, sizeof name - 1);
    tt_make_printable(name);
    if (name[0])
        tt_text_add(text, " \"%s\"", name);
}

/* So that all of a cycle's ranks describe it alike. */
static uint64_t first_to_describe(const tt_chain *chain)
{
    const tt_chain_entry *first = chain->entries;
    for (const tt_chain_entry *entry = first; entry < chain->entries + chain->count; entry++)
        if (entry->rank != first->rank ? entry->rank < first->rank : entry->id < first->id)
            first = entry;
    return (uint64_t)(first - chain->entries);
}

bool tt_chain_has_tagged(const tt_chain *chain)
{
    for (uint64_t i = 0; i < chain->count; i++)
        if (tt_signature_is_tagged(&chain->entries[i].call))
            return true;
    return false;
}

bool tt_chain_crosses(const tt_chain *chain)
{
    for (uint64_t i = 1; i < chain->count; i++)
        if (chain->entries[i].communicator != chain->entries[0].communicator)
            return true;
    return false;
}

void tt_text_add_cycle(tt_text *text, const tt_chain *chain, tt_cycle cycle)
{
    uint64_t first = cycle.length == chain->count ? first_to_describe(chain) : 0;
    size_t end = text->length + MAX_DESCRIPTION;
    uint64_t shown = 0;
    for (; shown < chain->count && text->length < end; shown++) {
        const tt_chain_entry *entry = &chain->entries[(first + shown) % chain->count];
        tt_text_add(text, "%srank %d (pid %d) waits in ", shown ? ", which as " : "", entry->rank,
                    entry->pid);
        tt_text_add_call(text, &entry->call);
        add_communicator(text, entry);
        tt_text_add(text, " for rank %d", entry->peer);
    }
    if (shown == cycle.length)
        tt_text_add(text, ", which is the first");
    else
        tt_text_add(text, ", and so on, through %" PRIu64 " waits in all", cycle.length);
}

void tt_chain_add_ranks(const tt_chain *chain, uint32_t communicator, int size, tt_rank_set *ranks)
{
    for (const tt_chain_entry *entry = chain->entries; entry < chain->entries + chain->count;
         entry++) {
        if (entry->communicator != communicator || entry->rank >= size || entry->peer < 0 ||
            entry->peer >= size)
            continue;
        tt_rank_set_add(ranks, entry->rank);
        tt_rank_set_add(ranks, entry->peer);
    }
}
