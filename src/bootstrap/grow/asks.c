/* All accesses are sequentially consistent. A rank publishes its ask and then reads the word, while
 * one that chooses has read the word and then reads the asks: so one of them sees the other. */
#include "bootstrap/grow/asks.h"

#include "bootstrap/section.h"

/* Or else the word is the number of the ask that admits. */
#define NOBODY 0
#define ANNOUNCED UINT64_MAX

static _Atomic uint64_t *word_of(const tt_team *team)
{
    tt_bootstrap_header *header = tt_segment_section(team->segment, TT_SECTION_BOOTSTRAP);
    return &header->admitting_ask;
}

void tt_asks_announce(const tt_team *team)
{
    atomic_compare_exchange_strong(word_of(team), &(uint64_t){NOBODY}, ANNOUNCED);
}

/* Any rank may choose, and the first one's choice holds. */
static uint64_t choose(const tt_team *team, uint64_t own_ask)
{
    uint64_t chosen = own_ask;
    for (int rank = 0; rank < team->size; rank++) {
        uint64_t passed = atomic_load(&team->states[rank].asks);
        chosen = TT_MAX(chosen, passed + 1);
    }
    uint64_t found = ANNOUNCED;
    return atomic_compare_exchange_strong(word_of(team), &found, chosen) ? chosen : found;
}

bool tt_asks_answer(const tt_team *team, uint64_t ask)
{
    /* An ask that finds somebody announced is not published, so that it can still be chosen. */
    uint64_t found = atomic_load(word_of(team));
    if (found == NOBODY) {
        atomic_store(&team->own->asks, ask);
        found = atomic_load(word_of(team));
    }
    return ask == (found == ANNOUNCED ? choose(team, ask) : found);
}

void tt_asks_reset(const tt_team *team)
{
    atomic_store(word_of(team), NOBODY);
}
