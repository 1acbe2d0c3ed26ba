/* One rank's way through a meeting: meeting.c takes it on this machine, and span.c beyond. */
#ifndef TT_BOOTSTRAP_STATE_H
#define TT_BOOTSTRAP_STATE_H

#include "bootstrap/bootstrap.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/root/client.h"
#include "bootstrap/root/root.h"
#include "control/mesh/mesh.h"

typedef struct {
    const tt_bootstrap_params *params;
    tt_team *team;
    tt_fault *fault;
    tt_bootstrap_handle handle;
    bool has_ticket;
    tt_rendezvous rendezvous;
    uint64_t process;
    uint32_t arrival; /* its place in the header's `arrived` */
    tt_deadline deadline;
    tt_bootstrap_header *header; /* once it has the segment */
    int quorum;
    cpu_set_t cores;
    bool warned_of_refusal;

    /* A job on one machine needs no key. So ranks on the root's machine put off checking in until a
     * rank of another machine has. */
    bool defers_check_in;
    /* Ranks that are to share no memory meanwhile meet in it all the same. If all come, they start
     * again, under an id that the first has made and that no stranger can know. */
    bool is_preliminary;
    tt_root *private_desk; /* that id's, in the first rank */

    tt_root *root;
    tt_root_client *client;
    tt_mesh *mesh;
    tt_peer_info *members; /* once they are known, if they are on several machines */
    bool expects_others;   /* on other machines, as far as this rank can tell */
    uint32_t last_count;
    int64_t check_in_at;               /* in the deadline's time */
    char obstacle[TT_ERROR_BYTES / 2]; /* why it could not begin to check in */
} tt_attendance;

/* Takes this thread's last error as the reason to give up, and returns true. */
static inline bool tt_attendance_fail(tt_attendance *self, tutti_status status, int culprit)
{
    *self->fault = tt_fault_from_error(status, culprit);
    return true;
}

/* A preliminary meeting cannot become complete, as there are ranks on other machines. */
static inline bool tt_attendance_must_start_again(const tt_attendance *self)
{
    return self->is_preliminary && !self->defers_check_in;
}

/* bootstrap.c */

tt_segment_layout tt_bootstrap_layout(const tt_bootstrap_params *params, int local_size);

/* True, with the fault filled in, once the deadline and `extra` have passed. */
bool tt_attendance_is_overdue(tt_attendance *self, int64_t extra);

/* secrets.c */

/* Ends `defers_check_in` once the job is known to reach further. */
void tt_secrets_notice_others(tt_attendance *self);

/* Reads or makes the key, if the handle has yet to be bound to it. */
tutti_status tt_secrets_bind_key(tt_bootstrap_handle *handle);

/* What ranks of one machine compare of TUTTI_SECRET; 0 without one. */
uint64_t tt_secrets_digest(const tt_bootstrap_handle *handle);

/* For a rank that has the segment. After an error it leaves alone, and the others go on. */
tutti_status tt_secrets_compare(tt_attendance *self);
void tt_secrets_warn_of_refusal(tt_attendance *self);

/* For the is_creator of a preliminary meeting. The others read the id once that is complete. */
tutti_status tt_secrets_offer_private_id(tt_attendance *self);

/* span.c */

/* Once the handle is known. */
void tt_span_prepare(tt_attendance *self);

/* Says which segment to look for, and where. */
tutti_status tt_span_begin(tt_attendance *self, tt_bootstrap_id *id, tt_segment_layout *layout);

/* False only for ranks that are known to be on other machines. */
bool tt_span_may_be_here(const tt_attendance *self, int rank);

/* For a rank with a seat: checks in when the time has come, and sets `members` once all ranks have.
 * True, with the fault filled in, if the meeting has failed. */
bool tt_span_has_failed(tt_attendance *self);

/* Lets the other machines know of `fault`. */
void tt_span_call_off(tt_attendance *self, bool may_linger);

/* Appends what keeps this rank from other machines, and corrects the set of absent ranks.
 * Returns a rank that this one cannot reach, or -1. */
int tt_span_describe(tt_attendance *self, tt_rank_set *absent, tt_text *obstacle);

/* Gives the team its members and its mesh. */
tutti_status tt_span_adopt(tt_attendance *self);

/* Until the mesh stands. A failure is raised on the team. */
tutti_status tt_span_link(tt_attendance *self);

void tt_span_end(tt_attendance *self);

#endif
