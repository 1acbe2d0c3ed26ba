#include "control/description.h"

#include <inttypes.h>

/* The index of its entry, or -1. */
static int index_of(const tt_rank_state *state, uint32_t digest)
{
    /* Relaxed: these only pick an entry, which is then read under its seqlock. */
    uint64_t count = atomic_load_explicit(&state->descriptions.count, memory_order_relaxed);
    for (int i = 0; i < (int)TT_MIN(count, TT_RECENT_DESCRIPTIONS); i++)
        if (atomic_load_explicit(&state->descriptions.entries[i].words[1], memory_order_relaxed) ==
            digest)
            return i;
    return -1;
}

bool tt_description_find(const tt_rank_state *state, uint32_t digest, tt_description *found)
{
    int index = index_of(state, digest);
    return index >= 0 &&
           tt_seqlock_read(state->descriptions.entries[index].words, found, sizeof *found) &&
           found->digest == digest;
}

bool tt_description_is_known(const tt_rank_state *state, uint32_t digest)
{
    return index_of(state, digest) >= 0;
}

void tt_description_add(tt_rank_state *state, const tt_description *description)
{
    /* Relaxed: as in index_of. */
    uint64_t count = atomic_fetch_add_explicit(&state->descriptions.count, 1, memory_order_relaxed);
    tt_seqlock_write(state->descriptions.entries[count % TT_RECENT_DESCRIPTIONS].words, description,
                     sizeof *description);
}

void tt_text_add_description(tt_text *text, const tt_rank_state *state, uint32_t digest)
{
    tt_description found;
    if (digest == 0)
        return;
    if (tt_description_find(state, digest, &found))
        tt_text_add(text, " on %.*s", (int)sizeof found.text, found.text);
    else
        tt_text_add(text, " on data whose type and shape have the digest %08" PRIx32, digest);
}
