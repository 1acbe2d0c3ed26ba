/* Orders of combination, each stored once, so that equal trees have equal numbers. Tree r, for a
 * rank r, is that rank's input alone. In a sum over terms, terms take the place of ranks here. */
#ifndef TESTS_PLAN_CHECKER_TREES_H
#define TESTS_PLAN_CHECKER_TREES_H

#include "plan/checker/shape.h"

typedef uint32_t tt_tree;

typedef struct {
    tt_tree left;
    tt_tree right;
    tt_tree next; /* the next tree with the same newer half, or 0 */
    tt_tree uses; /* the first tree whose newer half this one is, or 0 */
} tt_tree_node;

typedef struct {
    tt_tree_node *nodes;
    uint32_t count;
    uint32_t capacity;
    uint32_t ranks;
    tt_tree *canonical; /* entry r is the canonical tree over ranks 0 to r */
    tt_tree *pending;   /* one entry per rank, as has `present` */
    bool *present;
} tt_trees;

/* Without `every_prefix`, only the last canonical tree is made. Call tt_trees_close even after a
 * failure. */
tutti_status tt_trees_open(tt_trees *trees, int ranks, bool every_prefix);
void tt_trees_close(tt_trees *trees);

/* Combines the parts as the canonical tree over their positions, and leaves it in parts[0]. */
tutti_status tt_trees_combine(tt_trees *trees, tt_tree *parts, uint32_t count);

/* Every rank's input is in the tree exactly once. */
tutti_status tt_trees_check_complete(tt_trees *trees, tt_tree tree);

#endif
