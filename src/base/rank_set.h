/* Sets of ranks, and how messages spell them. */
#ifndef TT_BASE_RANK_SET_H
#define TT_BASE_RANK_SET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

#define TT_MAX_RANKS 65536
#define TT_MAX_LOCAL_RANKS 1024 /* on one machine */

/* 8 KiB: keep few on a stack, and none on the data path. */
typedef struct {
    uint64_t words[TT_MAX_RANKS / 64];
} tt_rank_set;

static inline void tt_rank_set_add(tt_rank_set *set, int rank)
{
    set->words[rank / 64] |= UINT64_C(1) << (rank % 64);
}

static inline bool tt_rank_set_has(const tt_rank_set *set, int rank)
{
    return set->words[rank / 64] >> (rank % 64) & 1;
}

int tt_rank_set_count(const tt_rank_set *set);

/* The lowest member that is `from` or above, or -1. */
int tt_rank_set_next(const tt_rank_set *set, int from);

/* NOLINTBEGIN(bugprone-macro-parentheses): `rank` is being declared. */
#define TT_EACH_RANK(rank, set)                                                                    \
    for (int rank = tt_rank_set_next(set, 0); (rank) >= 0;                                         \
         (rank) = tt_rank_set_next(set, (rank) + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

/* "rank 2", or "ranks 0-1, 3-7". */
void tt_text_add_ranks(tt_text *text, const tt_rank_set *set);

/* "rank 2, rank 5", so that a search of the logs finds each; ranges if there are many. */
void tt_text_add_each_rank(tt_text *text, const tt_rank_set *set);

#endif
