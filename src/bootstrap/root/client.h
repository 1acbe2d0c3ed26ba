/* One rank's side of checking in: see desk.h. The switchboard does the talking, and the rank's own
 * thread, which goes on meeting on its machine, looks at the result now and then. */
#ifndef TT_BOOTSTRAP_ROOT_CLIENT_H
#define TT_BOOTSTRAP_ROOT_CLIENT_H

#include "bootstrap/handle.h"
#include "bootstrap/root/message.h"
#include "bootstrap/section.h"

typedef struct tt_root_client tt_root_client;

typedef struct {
    const tt_bootstrap_handle *handle;
    int rank;
    tt_join_request request; /* all but its tree_service */
    const tt_bootstrap_header
        *header;      /* of the meeting on this machine, which may make this needless */
    bool is_required; /* it cannot */
} tt_root_client_options;

tutti_status tt_root_client_start(const tt_root_client_options *options, tt_root_client **client);

/* Readable once tt_root_client_result has something new to say. */
int tt_root_client_descriptor(const tt_root_client *client);

/* TUTTI_IN_PROGRESS; or TUTTI_OK with the table, which the caller frees; or the fault's status. */
tutti_status tt_root_client_result(tt_root_client *client, tt_peer_info **peers, tt_fault *fault);

/* Asks the root which ranks have come, and waits a moment for the answer. If none comes, returns
 * false. Either way, `obstacle` gets what keeps this rank from the others, if anything does, and
 * `unreached` the rank that it cannot reach, or -1. */
bool tt_root_client_query(tt_root_client *client, tt_rank_set *present, int *unreached,
                          tt_text *obstacle);

/* Tells the others that the meeting has failed, unless they have been told. */
void tt_root_client_fail(tt_root_client *client, const tt_fault *fault);

/* Takes NULL. */
void tt_root_client_end(tt_root_client *client);

#endif
