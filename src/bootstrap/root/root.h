/* The bootstrap root: the service through which ranks on several machines find each other.
 *
 * It gives each rank a position in a tree, in order of arrival, and a rank stays connected to it
 * only until it has attached to its parent. So a rank that dies during init is noticed, and no
 * process holds more than a few connections. The complete tree carries the table of peers down.
 *
 * Ranks that find all the others on their own machine finish without a table. The root may learn of
 * that late, so it never fails a bootstrap by itself: it asks the rank at index 0 to. */
#ifndef TT_BOOTSTRAP_ROOT_ROOT_H
#define TT_BOOTSTRAP_ROOT_ROOT_H

#include "bootstrap/handle.h"

/* The children of index p are at p * TT_TREE_FANOUT + 1 and after. */
#define TT_TREE_FANOUT 4

/* Opens a root for a new handle, and fills in `handle->root`. */
tutti_status tt_root_open(tt_bootstrap_handle *handle, bool tls);

/* If this process runs the handle's root with the id's own secret, gives it the handle's. */
void tt_root_bind(const tt_bootstrap_handle *handle);

typedef struct tt_root tt_root;

/* A reference to the handle's root, or NULL if this process does not run it. The last release
 * closes the root. Release takes NULL. */
tt_root *tt_root_hold(const tt_bootstrap_handle *handle);
void tt_root_release(tt_root *root);

/* As tt_root_hold, but first opens the root at the handle's port if this process is to run it. */
tutti_status tt_root_provide(const tt_bootstrap_handle *handle, bool tls, tt_root **root);

#endif
