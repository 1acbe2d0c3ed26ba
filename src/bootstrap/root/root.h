/* Where the ranks of a job on several machines check in.
 *
 * The desk gives each a position in a tree, in the order in which they come, and a rank keeps its
 * connection only until it has attached itself there. So a rank that dies while others are still on
 * their way is noticed, and nobody holds more than a few connections. Once the tree is complete,
 * the desk sends the table of peers down it.
 *
 * Ranks that find all the others on their own machine leave without a table. A desk may learn of
 * that late, so it never fails a meeting by itself: it asks the tree's root to. */
#ifndef TT_BOOTSTRAP_ROOT_ROOT_H
#define TT_BOOTSTRAP_ROOT_ROOT_H

#include "bootstrap/handle.h"

/* The children of index p are at p * TT_TREE_FANOUT + 1 and after. */
#define TT_TREE_FANOUT 4

/* For a new ticket, whose `desk` it fills in. */
tutti_status tt_root_open(tt_bootstrap_handle *ticket, bool tls);

/* If this process has the ticket's desk, and that takes the id's secret alone, it takes the
 * ticket's from now on. */
void tt_root_bind(const tt_bootstrap_handle *ticket);

/* Where the desk is if it took one of its spare ports. Its name differs too, or whoever holds
 * another of the ports could relay calls to it. */
tt_contact tt_root_contact(const tt_bootstrap_handle *ticket, int spare);

typedef struct tt_root tt_root;

/* Keeps the ticket's desk open if this process has it, or else gives NULL. The desk closes with the
 * last release, which takes NULL. */
tt_root *tt_root_hold(const tt_bootstrap_handle *ticket);
void tt_root_release(tt_root *desk);

/* As tt_root_hold, but first opens the desk at the ticket's port, if that falls to this process. */
tutti_status tt_root_provide(const tt_bootstrap_handle *ticket, bool tls, tt_root **desk);

#endif
