#include "base/rank_set.h"

#define MAX_SPELLED_OUT 8

int tt_rank_set_count(const tt_rank_set *set)
{
    int count = 0;
    for (size_t i = 0; i < TT_COUNT_OF(set->words); i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

int tt_rank_set_next(const tt_rank_set *set, int from)
{
    for (; from < TT_MAX_RANKS; from = (from | 63) + 1) {
        uint64_t rest = set->words[from / 64] >> (from % 64);
        if (rest)
            return from + __builtin_ctzll(rest);
    }
    return -1;
}

void tt_text_add_ranks(tt_text *text, const tt_rank_set *set)
{
    const char *before = tt_rank_set_count(set) == 1 ? "rank " : "ranks ";
    for (int first = tt_rank_set_next(set, 0); first >= 0; before = ", ") {
        int last = first;
        while (tt_rank_set_next(set, last + 1) == last + 1)
            last++;
        tt_text_add(text, "%s%d", before, first);
        if (last > first)
            tt_text_add(text, "-%d", last);
        first = tt_rank_set_next(set, last + 1);
    }
}

void tt_text_add_each_rank(tt_text *text, const tt_rank_set *set)
{
    if (tt_rank_set_count(set) > MAX_SPELLED_OUT) {
        tt_text_add_ranks(text, set);
        return;
    }
    const char *before = "";
    TT_EACH_RANK (rank, set) {
        tt_text_add(text, "%srank %d", before, rank);
        before = ", ";
    }
}
