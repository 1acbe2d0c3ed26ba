/* What switchboard.c and wire.c share. All but the first two need the switchboard's lock. */
#ifndef TT_CONTROL_SWITCHBOARD_H
#define TT_CONTROL_SWITCHBOARD_H

#include "control/conn.h"

/* Hands over a wire that src/net has accepted or finished dialling. False if no thread can take it.
 */
bool tt_switchboard_deliver(tt_wire *wire);

/* Takes back what was delivered and not yet seen: one wire, or with NULL all of the party's. */
tt_wire *tt_switchboard_recall(const tt_party *party, const tt_wire *only);

/* An EPOLL_CTL_ operation; it watches for room as well if the wire is blocked. */
bool tt_switchboard_watch(tt_wire *wire, int operation);

/* Its notes go out when the lock is released. */
void tt_switchboard_hurry(tt_wire *wire);

/* Keeps a closed wire until its stream has ended, and then frees it. */
void tt_switchboard_bury(tt_wire *wire);
bool tt_switchboard_is_closing(const tt_party *party);

/* wire.c */
void tt_wire_arrive(tt_wire *wire);
void tt_wire_read(tt_wire *wire);
void tt_wire_flush(tt_wire *wire);
void tt_wire_cut(tt_wire *wire);
void tt_wire_free(tt_wire *wire);

#endif
