/* Where the ranks of a job on several machines check in.
 *
 * The root gives each a position in a tree, in the order in which they come, and a rank keeps its
 * connection only until it has attached itself there. So a rank that dies while others are still on
 * their way is noticed, and nobody holds more than a few connections. Once the tree is complete,
 * the root sends the table of peers down it.
 *
 * Ranks that find all the others on their own machine leave without a table. A root may learn of
 * that late, so it never fails a meeting by itself: it asks the tree's root to. */
#ifndef TT_BOOTSTRAP_ROOT_ROOT_H
#define TT_BOOTSTRAP_ROOT_ROOT_H

#include "bootstrap/handle.h"

/* The children of index p are at p * TT_TREE_FANOUT + 1 and after. */
#define TT_TREE_FANOUT 4

/* For a new handle, whose `root` it fills in. */
tutti_status tt_root_open(tt_bootstrap_handle *handle, bool tls);

/* If this process has the handle's root, and that takes the id's secret alone, it takes the
 * handle's from now on. */
void tt_root_bind(const tt_bootstrap_handle *handle);

/* Where the root is if it took one of its spare ports. Its name differs too, or whoever holds
 * another of the ports could relay calls to it. */
tt_contact tt_root_contact(const tt_bootstrap_handle *handle, int spare);

typedef struct tt_root tt_root;

/* Keeps the handle's root open if this process has it, or else gives NULL. The root closes with the
 * last release, which takes NULL. */
tt_root *tt_root_hold(const tt_bootstrap_handle *handle);
void tt_root_release(tt_root *root);

/* As tt_root_hold, but first opens the root at the handle's port, if that falls to this process. */
tutti_status tt_root_provide(const tt_bootstrap_handle *handle, bool tls, tt_root **root);

#endif
