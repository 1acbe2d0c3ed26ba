/* The control channel between machines. Each rank keeps wires to O(log n) neighbours, and news
 * floods through them, so no rank is needed for the others to hear it. What comes is copied into
 * the sender's seat here, where the monitor reads it like any other.
 *
 * Any thread may call these. docs/architecture.md has the protocol. */
#ifndef TT_CONTROL_MESH_MESH_H
#define TT_CONTROL_MESH_MESH_H

#include "bootstrap/handle.h"
#include "control/peer_info.h"

typedef struct tt_overlay tt_overlay;

/* Callers wait until tt_overlay_start. `name` is as in tt_service_options. */
tutti_status tt_overlay_open(const tt_credentials *credentials, uint64_t name, tt_overlay **overlay,
                             tt_contact *contact);

/* The roster has its members, and stays where it is. `all_listen` is false if some of them may have
 * yet to open their overlays. */
tutti_status tt_overlay_start(tt_overlay *overlay, const tt_roster *roster, bool all_listen);

/* Tells the others that this rank has left or exited, after all else that it had to say. Once. */
void tt_overlay_depart(tt_overlay *overlay, tt_seat_state state);

/* Takes NULL. */
void tt_overlay_close(tt_overlay *overlay);

/* ---- Start-up ---- */

/* Waits a moment. True once every rank has reached its neighbours, but for those that are lost. */
bool tt_overlay_await_links(tt_overlay *overlay);

/* A neighbour that this rank has yet to reach, from rank `from` on; or -1. */
int tt_overlay_next_unreached(tt_overlay *overlay, int from);

/* Whether a neighbour has vanished without saying that it had reached its own. */
bool tt_overlay_has_dropout(tt_overlay *overlay);

/* Appends the addresses that were tried for an unreached neighbour. */
void tt_overlay_describe_tries(tt_overlay *overlay, int rank, tt_text *text);

/* Tells everybody that the rank will never come. `state` is TT_SEAT_DEAD or TT_SEAT_VANISHED. */
void tt_overlay_write_off(tt_overlay *overlay, int rank, tt_seat_state state);

/* ---- Health ---- */

/* The roster has a fault to pass on. It takes no lock that a callback holds. */
void tt_overlay_kick(tt_overlay *overlay);

/* Has all mirrors brought up to date soon. Unless it is urgent, that happens at the job's pace. */
void tt_overlay_survey(tt_overlay *overlay, bool urgent);

/* Sends the neighbours a digest of this rank's seat now. */
void tt_overlay_pulse(tt_overlay *overlay);

/* The time between two surveys. It grows with the job, so that they stay cheap. */
int64_t tt_overlay_pace(const tt_overlay *overlay);

/* For how long news of a rank has been overdue. */
int64_t tt_overlay_silence(const tt_overlay *overlay, int rank);

/* ---- As their namesakes in roster.h. ---- */

void tt_overlay_publish_card(tt_overlay *overlay, const void *card, size_t bytes);
const void *tt_overlay_card(tt_overlay *overlay, int rank);
const unsigned char *tt_overlay_device(const tt_overlay *overlay, int rank);
void tt_overlay_refresh(tt_overlay *overlay, int rank);

/* ---- Choosing the survivors of a shrink: see election.c ---- */

/* With this rank itself, it withdraws. */
void tt_election_exclude(tt_overlay *overlay, int rank);

typedef enum {
    TT_ELECTION_OPEN,     /* `ranks` are those that it waits for */
    TT_ELECTION_DECIDED,  /* `ranks` are the survivors */
    TT_ELECTION_HUNG,     /* there is no majority; `ranks` could form another job */
    TT_ELECTION_EXCLUDED, /* somebody named this rank */
    TT_ELECTION_MISSED    /* the others found it silent */
} tt_election_state;

/* Offers this rank, whose seat says what it has `finished`, and votes if it can. This rank is woken
 * when there is news. `outcome->members` gets the ranks that are described above. */
tt_election_state tt_election_advance(tt_overlay *overlay, tt_survivors *outcome);

#endif
