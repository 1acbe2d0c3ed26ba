#include "plan/checker/trees.h"

#include <stdlib.h>
#include <string.h>

tutti_status tt_trees_open(tt_trees *trees, int ranks, bool every_prefix)
{
    uint32_t leaves = (uint32_t)ranks;
    *trees = (tt_trees){.nodes = calloc(2 * (size_t)leaves, sizeof(tt_tree_node)),
                        .count = leaves,
                        .capacity = 2 * leaves,
                        .ranks = leaves,
                        .canonical = calloc(leaves, sizeof(tt_tree)),
                        .pending = calloc(leaves, sizeof(tt_tree)),
                        .present = calloc(leaves, sizeof(bool))};
    if (!trees->nodes || !trees->canonical || !trees->pending || !trees->present)
        return TT_FAIL_SYSTEM("cannot allocate the checker's trees");
    for (uint32_t count = every_prefix ? 1 : leaves; count <= leaves; count++) {
        for (uint32_t rank = 0; rank < count; rank++)
            trees->pending[rank] = rank;
        TT_TRY(tt_trees_combine(trees, trees->pending, count));
        trees->canonical[count - 1] = trees->pending[0];
    }
    return TUTTI_OK;
}

void tt_trees_close(tt_trees *trees)
{
    free(trees->nodes);
    free(trees->canonical);
    free(trees->pending);
    free(trees->present);
}

/* A tree is listed under its newer half, which few other trees share. */
static tutti_status join(tt_trees *trees, tt_tree left, tt_tree right, tt_tree *joined)
{
    tt_tree newer = TT_MAX(left, right);
    for (*joined = trees->nodes[newer].uses; *joined; *joined = trees->nodes[*joined].next)
        if (trees->nodes[*joined].left == left && trees->nodes[*joined].right == right)
            return TUTTI_OK;

    if (trees->count == trees->capacity) {
        tt_tree_node *nodes = NULL;
        if (trees->capacity <= UINT32_MAX / 2)
            nodes = reallocarray(trees->nodes, trees->capacity, 2 * sizeof *nodes);
        if (!nodes)
            return TT_FAIL_SYSTEM("cannot allocate more of the checker's trees");
        trees->nodes = nodes;
        trees->capacity *= 2;
    }
    *joined = trees->count++;
    trees->nodes[*joined] = (tt_tree_node){left, right, trees->nodes[newer].uses, 0};
    trees->nodes[newer].uses = *joined;
    return TUTTI_OK;
}

tutti_status tt_trees_combine(tt_trees *trees, tt_tree *parts, uint32_t count)
{
    for (size_t width = 1; width < count; width *= 2)
        for (size_t i = 0; i + width < count; i += 2 * width)
            TT_TRY(join(trees, parts[i], parts[i + width], &parts[i]));
    return TUTTI_OK;
}

tutti_status tt_trees_check_complete(tt_trees *trees, tt_tree tree)
{
    memset(trees->present, 0, trees->ranks * sizeof(bool));
    uint32_t pending = 0;
    trees->pending[pending++] = tree;
    while (pending > 0) {
        tree = trees->pending[--pending];
        if (tree < trees->ranks) {
            TT_CHECK_THAT(!trees->present[tree], "the result has an input twice: rank %u's", tree);
            trees->present[tree] = true;
        } else {
            TT_CHECK_THAT(pending + 2 <= trees->ranks, "the result has an input twice");
            trees->pending[pending++] = trees->nodes[tree].left;
            trees->pending[pending++] = trees->nodes[tree].right;
        }
    }
    for (uint32_t rank = 0; rank < trees->ranks; rank++)
        TT_CHECK_THAT(trees->present[rank], "the result lacks rank %u's input", rank);
    return TUTTI_OK;
}
