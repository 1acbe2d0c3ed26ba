/* A rank's client of the bootstrap root: see root.h. It runs on the control thread, while the
 * rank's own thread waits for the ranks of its machine and polls it. */
#ifndef TT_BOOTSTRAP_ROOT_CLIENT_H
#define TT_BOOTSTRAP_ROOT_CLIENT_H

#include "bootstrap/handle.h"
#include "bootstrap/root/message.h"
#include "bootstrap/section.h"

#define TT_ROOT_UNREACHABLE "this rank cannot connect to the bootstrap root: "

typedef struct tt_root_client tt_root_client;

typedef struct {
    const tt_bootstrap_handle *handle;
    int rank;
    tt_join_request request;           /* all but its tree_service */
    const tt_bootstrap_header *header; /* all ranks may yet join there */
    bool is_required;                  /* some are known to be remote */
} tt_root_client_options;

tutti_status tt_root_client_start(const tt_root_client_options *options, tt_root_client **client);

/* Readable once tt_root_client_poll has a result. */
int tt_root_client_descriptor(const tt_root_client *client);

/* Sets `peers`, which the caller frees, if the table has come. After a failure it sets `fault`. */
tutti_status tt_root_client_poll(tt_root_client *client, tt_peer_info **peers, tt_fault *fault);

/* Asks the root which ranks have joined; false if it does not answer soon. Either way, appends to
 * `obstacle` why this rank cannot connect, if so, and sets `unreached` to that peer or -1. */
bool tt_root_client_query(tt_root_client *client, tt_rank_set *present, int *unreached,
                          tt_text *obstacle);

/* Sends the fault to the root and through the tree. Only the first call counts. */
void tt_root_client_fail(tt_root_client *client, const tt_fault *fault);

/* Takes NULL. */
void tt_root_client_end(tt_root_client *client);

#endif
