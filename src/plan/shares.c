#include "plan/shares.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* Whether the leaves of the ranks [first, end), which all hold some, divide as those ranks do. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the number of ranks. */
static bool follows_ranks(const tt_shares *shares, int first, int end)
{
    if (end - first == 1)
        return true;
    int middle = first + (1 << tt_log2_down(end - first - 1));
    int leaves = (int)(shares->starts[end] - shares->starts[first]);
    return shares->starts[middle] - shares->starts[first] == 1U << tt_log2_down(leaves - 1) &&
           follows_ranks(shares, first, middle) && follows_ranks(shares, middle, end);
}

tutti_status tt_shares_create(const size_t *terms, int ranks, bool is_exact, tt_shares **shares)
{
    size_t count = (size_t)ranks;
    tt_shares *made = malloc(sizeof *made + count * (sizeof *terms + sizeof(int)) +
                             (count + 1) * sizeof(uint32_t));
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate the shares of %d ranks", ranks);
    size_t *copy = memcpy(made + 1, terms, count * sizeof *terms);
    int *holders = (int *)(copy + count);
    *made = (tt_shares){copy, holders, (uint32_t *)(holders + count), ranks, .is_exact = is_exact};
    made->starts[0] = 0;
    for (int rank = 0; rank < ranks; rank++) {
        if (terms[rank] == 0)
            continue;
        made->total += (uint32_t)terms[rank];
        holders[made->holder_count++] = rank;
        made->starts[made->holder_count] = is_exact ? (uint32_t)made->holder_count : made->total;
    }
    made->is_regular = made->holder_count == ranks && follows_ranks(made, 0, ranks);
    for (int i = 0, most = 0; i < made->holder_count; i++) {
        tt_leaves unused[TT_MAX_SUBTREES];
        int subtrees =
            tt_shares_subtrees(made, (tt_leaves){made->starts[i], made->starts[i + 1]}, unused);
        made->busiest = subtrees > most ? holders[i] : made->busiest;
        most = TT_MAX(most, subtrees);
    }
    *shares = made;
    return TUTTI_OK;
}

int tt_shares_holder(const tt_shares *shares, uint32_t leaf)
{
    int low = 0;
    for (int high = shares->holder_count - 1; low < high;) {
        int middle = (low + high) / 2;
        if (shares->starts[middle + 1] <= leaf)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uint32_t leaves_before(const tt_shares *shares, int rank)
{
    int low = 0;
    for (int high = shares->holder_count; low < high;) {
        int middle = (low + high) / 2;
        if (shares->holders[middle] < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return shares->starts[low];
}

tt_leaves tt_shares_leaves(const tt_shares *shares, int first, int end)
{
    return (tt_leaves){leaves_before(shares, first), leaves_before(shares, end)};
}

int tt_shares_subtrees(const tt_shares *shares, tt_leaves range,
                       tt_leaves subtrees[TT_MAX_SUBTREES])
{
    int count = 0;
    for (; range.first < range.end; range.first = subtrees[count++].end)
        subtrees[count] = tt_leaves_first_subtree(range, tt_shares_all(shares).end);
    return count;
}

uint32_t tt_shares_terms_in(const tt_shares *shares, tt_leaves subtree)
{
    return shares->is_exact ? (uint32_t)shares->terms[shares->holders[subtree.first]]
                            : subtree.end - subtree.first;
}

tt_form tt_shares_form(const tt_shares *shares, tt_leaves subtree)
{
    bool is_one_term = subtree.end - subtree.first == 1 && tt_shares_terms_in(shares, subtree) == 1;
    return is_one_term ? TT_RAW : TT_PARTIAL;
}
