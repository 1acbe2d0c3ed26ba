/* How the terms of a sum are shared among the ranks, and which subtrees of the canonical tree over
 * all terms each rank can add up alone. */
#ifndef TT_PLAN_SHARES_H
#define TT_PLAN_SHARES_H

#include "base/types.h"
#include "plan/placement.h"
#include "plan/step.h"

/* Of one rank: they grow and then shrink, by powers of two. */
#define TT_MAX_SUBTREES 32

/* The leaves [first, end) of a canonical tree. */
typedef struct {
    uint32_t first;
    uint32_t end;
} tt_leaves;

/* The largest subtree, of the tree over `total` leaves, that `range` starts with. */
static inline tt_leaves tt_leaves_first_subtree(tt_leaves range, uint32_t total)
{
    uint32_t size = range.first ? range.first & -range.first : TUTTI_MAX_TERMS;
    while (TT_MIN(range.first + size, total) > range.end)
        size /= 2;
    return (tt_leaves){range.first, TT_MIN(range.first + size, total)};
}

/* For a sum that goes from leaf `from` to the right, and keeps finished subtrees on a stack: how
 * many of those merge with `subtree` when it is added. */
static inline unsigned tt_leaves_merges(tt_leaves subtree, uint32_t from, uint32_t total)
{
    unsigned merges = 0;
    for (uint32_t first = subtree.first; first > from; merges++) {
        uint32_t sibling = first & -first;
        if (first - sibling < from || (subtree.end - first < sibling && subtree.end < total))
            break;
        first -= sibling;
    }
    return merges;
}

/* Whether every order of the inputs gives the same bits. */
static inline bool tt_op_is_exact(tutti_dtype type, unsigned op)
{
    return !tt_dtype_is_float(type) || op == TUTTI_MIN || op == TUTTI_MAX;
}

/* A holder is a rank with terms. Each term is a leaf; but in an exact sum all of a holder's terms
 * together are one, since their order does not matter. */
typedef struct {
    const size_t *terms; /* by rank */
    int *holders;        /* their ranks, in rising order */
    uint32_t *starts;    /* each holder's first leaf, and then the number of leaves */
    int ranks;
    int holder_count;
    int busiest;    /* a rank with the most subtrees */
    uint32_t total; /* of terms */
    bool is_exact;
    /* Each rank has one subtree, and those form the canonical tree over the ranks. Any plan for an
     * ordinary reduction then serves. */
    bool is_regular;
} tt_shares;

/* For 1 to TUTTI_MAX_TERMS terms in all. One allocation, which the caller frees. */
tutti_status tt_shares_create(const size_t *terms, int ranks, bool is_exact, tt_shares **shares);

static inline tt_leaves tt_shares_all(const tt_shares *shares)
{
    return (tt_leaves){0, shares->starts[shares->holder_count]};
}

/* The index in `holders` of a leaf's rank. */
int tt_shares_holder(const tt_shares *shares, uint32_t leaf);

/* Those of the ranks [first, end). */
tt_leaves tt_shares_leaves(const tt_shares *shares, int first, int end);

/* Divides a range into the fewest subtrees, and returns their number. */
int tt_shares_subtrees(const tt_shares *shares, tt_leaves range,
                       tt_leaves subtrees[TT_MAX_SUBTREES]);

/* The number of terms in a subtree of one rank's. */
uint32_t tt_shares_terms_in(const tt_shares *shares, tt_leaves subtree);

/* The form in which the sum of any subtree travels. */
tt_form tt_shares_form(const tt_shares *shares, tt_leaves subtree);

#endif
