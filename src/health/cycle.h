/* Finds ranks that wait for each other in different communicators, and ends their waits.
 *
 * A wait chain (health/chain.h) passes from one handle of this process to another only where a
 * thread is blocked on the second, and is expected to make the call that the first is missing. */
#ifndef TT_HEALTH_CYCLE_H
#define TT_HEALTH_CYCLE_H

#include "control/team.h"
#include "health/chain.h"
#include "shm/segment.h"

#define TT_CYCLE_TEXT "ranks wait for each other in different communicators"

/* What is known about one stall. */
typedef struct {
    tt_stall stall;
    int64_t stalled_for;
    int64_t unconfirmed_for; /* since the rank last looked for its message */
    tt_cycle cycle;          /* that it is in now */
    int64_t found_for;       /* since it was first seen, without a break; 0 if it is not */
    int64_t expiring_for;    /* in all, in a cycle that has a timeout */

    /* The handle in which the cycle last waited for this one, and the chain that came from it. */
    tutti_comm *source;
    tt_chain incoming;
} tt_stall_watch;

/* All under a lock of circle.c. */
typedef struct {
    tutti_comm *next;   /* among this process's monitored handles */
    uint64_t published; /* a digest of the chain in its state, or 0 */
    bool shown;         /* to `tutti status` */
    uint64_t warned;    /* a digest of the call, and of the kind of cycle, that were last logged */
    tt_stall_watch current;
} tt_cycle_watch;

void tt_cycle_add_handle(tutti_comm *comm);
void tt_cycle_remove_handle(tutti_comm *comm);

/* The control thread calls these for each handle. */
void tt_cycle_tick(tutti_comm *comm, int64_t elapsed);
bool tt_cycle_includes(const tutti_comm *comm);

/* Any thread, before a fault of `comm` is reported to its caller. If the fault is a cycle, the
 * communicator before this one in the cycle fails too, and so on all round. Otherwise the caller
 * might go on to shrink, and leave the rank that waits for it there waiting. */
void tt_cycle_propagate(tutti_comm *comm, const tt_fault *fault);

#endif
