/* Turns a venue, a rank and a size into a full roster. On one machine, either all ranks succeed,
 * or none does. On several, a rank that fails at the last moment is lost to the others. */
#ifndef TT_BOOTSTRAP_BOOTSTRAP_H
#define TT_BOOTSTRAP_BOOTSTRAP_H

#include "bootstrap/handle.h"
#include "control/team.h"

typedef struct {
    tt_ticket ticket;
    const tt_ticket_source *source; /* of the ticket, or NULL */
    int rank;
    int size;
    int family_rank;
    size_t link_bytes;
    const tt_settings *settings;
    const unsigned char *device; /* a UUID, or NULL */
    bool (*sees_rdma)(void);     /* optional; asked only if there may be other machines */
    bool losses_show_elsewhere;  /* `hopeless` tells a latecomer of them */

    /* For a split or a shrink of a communicator on several machines; else NULL. */
    const tt_roster *parent;
    const int *parent_ranks;

    /* Asked now and then; true, with the report filled in, to give up. */
    bool (*hopeless)(void *context, bool others_may_have_met, tt_fault *fault);
    /* Optional. TT_SEAT_DEAD or TT_SEAT_VANISHED lets the meeting go on without that rank, which
     * the new communicator then counts as lost; TT_SEAT_TAKEN waits for it. */
    tt_seat_state (*fate_elsewhere)(void *context, int rank);
    void *context;
} tt_invitation;

/* On failure, `fault` says why, and `roster->own` is NULL; or it is not, and the roster says why.
 */
tutti_status tt_meeting_attend(const tt_invitation *invitation, tt_roster *roster, tt_fault *fault);

/* Tells the others that this rank has left, or that its process is exiting. */
void tt_meeting_depart(const tt_roster *roster, tt_seat_state state);

/* Gives up the seat and the segment. */
void tt_meeting_leave(tt_roster *roster);

#endif
