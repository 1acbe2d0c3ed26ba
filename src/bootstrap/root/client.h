/* One rank's side of checking in: see desk.h. The switchboard does the talking, and the rank's own
 * thread, which goes on meeting on its machine, looks at the result now and then. */
#ifndef TT_BOOTSTRAP_ROOT_CLIENT_H
#define TT_BOOTSTRAP_ROOT_CLIENT_H

#include "bootstrap/handle.h"
#include "bootstrap/root/message.h"
#include "bootstrap/section.h"

typedef struct tt_checkin tt_checkin;

typedef struct {
    const tt_bootstrap_handle *ticket;
    int rank;
    tt_join_request request; /* all but its tree_service */
    const tt_bootstrap_header
        *header; /* of the meeting on this machine, which may make this needless */
    bool needed; /* it cannot */
} tt_checkin_options;

tutti_status tt_checkin_start(const tt_checkin_options *options, tt_checkin **checkin);

/* Readable once tt_checkin_result has something new to say. */
int tt_checkin_descriptor(const tt_checkin *checkin);

/* TUTTI_IN_PROGRESS; or TUTTI_OK with the table, which the caller frees; or the fault's status. */
tutti_status tt_checkin_result(tt_checkin *checkin, tt_peer_info **peers, tt_fault *fault);

/* Asks the desk which ranks have come, and waits a moment for the answer. If none comes, returns
 * false. Either way, `trouble` gets what keeps this rank from the others, if anything does, and
 * `unreached` the rank that it cannot reach, or -1. */
bool tt_checkin_survey(tt_checkin *checkin, tt_rank_set *present, int *unreached, tt_text *trouble);

/* Tells the others that the meeting has failed, unless they have been told. */
void tt_checkin_fail(tt_checkin *checkin, const tt_fault *fault);

/* Takes NULL. */
void tt_checkin_end(tt_checkin *checkin);

#endif
