/* Each thread's open group, which defers calls, inits and splits until tutti_group_end. */
#ifndef TT_API_GROUP_H
#define TT_API_GROUP_H

#include "comm/comm.h"

/* Per communicator. */
#define TT_MAX_GROUP_CALLS ((size_t)1 << 24)

bool tt_group_is_open(void);

/* Refuses a call while another thread has a group open on the communicator. */
tutti_status tt_group_check_thread(const tutti_comm *comm, tt_kind kind);

/* For a call that does not go through tt_group_submit: this thread uses the communicator. */
void tt_group_record_thread(tutti_comm *comm);

/* Issues a checked call now, or adds it to the open group. */
tutti_status tt_group_submit(tutti_comm *comm, tt_call *call);

/* Fast path: the queue entry to fill in, if this thread's group already has the communicator; else
 * NULL. */
static inline tt_call *tt_group_next_call(const tutti_comm *comm)
{
    bool mine = comm && comm->group && pthread_equal(comm->group_thread, pthread_self());
    return mine && comm->queued < TT_MAX_GROUP_CALLS ? tt_comm_queue_tail(comm) : NULL;
}

/* Makes the end of the open group, if there is one, return this communicator's sticky error too. */
TT_COLD void tt_group_record_failure(tutti_comm *comm);

/* pending.c: runs the bootstrap now, or in the background if the communicator is non-blocking or a
 * group is open. */
tutti_status tt_group_join(tutti_comm *comm);

/* The open group's list of inits and splits. */
typedef struct tt_pending_init tt_pending_init;
tt_pending_init **tt_group_pending_inits(void);

/* Frees the list. Returns the group's first failure, or TUTTI_IN_PROGRESS for a non-blocking init.
 */
tutti_status tt_pending_inits_finish(tt_pending_init *first, tutti_status flushed);

/* Whether an open group still has work for this communicator. */
bool tt_group_holds(const tutti_comm *comm);

/* As tt_comm_usable, for a call that may be in a group. */
static inline tutti_status tt_group_check_comm(tutti_comm *comm)
{
    tutti_status status = tt_comm_usable(comm);
    if (TT_UNLIKELY(status != TUTTI_OK))
        tt_group_record_failure(comm);
    return status;
}

#endif
