/* Finds ranks that wait for each other in different communicators, or for tagged messages, and ends
 * their waits.
 *
 * A wait chain (health/chain.h) passes from one communicator of this process to another only where
 * a thread is blocked on the second, and is expected to make the call that the first is missing.
 * Any thread could make a call with a tag, so a cycle through a wait for one is an error only if
 * its processes have no other threads. */
#ifndef TT_HEALTH_CYCLE_H
#define TT_HEALTH_CYCLE_H

#include <sys/queue.h>

#include "control/team.h"
#include "health/chain.h"

typedef struct tt_monitor tt_monitor;

typedef struct {
    TAILQ_ENTRY(tt_monitor) link; /* among the stalled */
    uint64_t published;           /* a hash of the chain in the rank's state, or 0 */
    uint64_t warned;              /* a hash of the call and the kind of cycle last logged */
    bool shown;                   /* to `tutti status` */

    int64_t since; /* identifies the stall that the rest is about; 0 unless it is listed */
    tt_stall_source stall_source;
    tt_cycle found;
    int64_t found_for;    /* without a break; 0 if there is no cycle */
    int64_t expiring_for; /* in all, in a cycle that has a timeout */

    /* The communicator in which the cycle last waited for this one, and the chain from there. */
    tt_monitor *previous;
    tt_chain incoming;
} tt_cycle_state;

/* These three need the control loop's lock. The tick follows the update of the monitor's stalls. */
const char *tt_cycle_summary(const tt_cycle_state *state); /* of the one that was found */
void tt_cycle_tick(tt_monitor *monitor, int64_t elapsed);
void tt_cycle_forget(tt_monitor *monitor);

/* Any thread, before a fault is reported to the caller. If the fault is a cycle, the communicator
 * before this one in the cycle fails too, and so on all round. Otherwise the caller might go on to
 * shrink, and leave the rank that waits for it there waiting. */
void tt_cycle_propagate(tt_monitor *monitor, const tt_fault *fault);

#endif
