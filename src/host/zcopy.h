/* Zero copy within a machine. A sender waits until its buffer has been read, unless the
 * communicator fails; then the user may free or change the buffer at once. So a reader counts
 * itself while it reads, and a sender that fails waits for those of its own process. Everything
 * here is sequentially consistent: the reader sees the fault, or the sender sees the reader. */
#ifndef TT_HOST_ZCOPY_H
#define TT_HOST_ZCOPY_H

#include <sched.h>

#include "host/section.h"
#include "shm/import.h"
#include "transport/lane.h"

/* Where this process sees the sender's buffer. If that is in another process, it adds to `pins`,
 * for tt_import_unpin. NULL after raising a fault. */
static inline const void *tt_zcopy_map(const tt_team *team, const tt_zcopy *zcopy, int sender,
                                       struct tt_import **pins, uint32_t *pinned)
{
    if (tt_team_same_process(team, sender, team->rank))
        return zcopy->address;
    const void *address =
        tt_import_pin(tt_team_process(team, sender), zcopy->place, &pins[*pinned]);
    if (address) {
        ++*pinned;
        return address;
    }
    tt_fault fault =
        tt_fault_from_error(TT_FAIL(TUTTI_ERR_PEER_LOST,
                                    "rank %d was lost: its buffer went away during a call", sender),
                            sender);
    tt_team_raise(team, &fault);
    return NULL;
}

/* False if the buffer must not be read. tt_zcopy_end_reading follows either way. */
static inline bool tt_zcopy_begin_reading(const tt_team *team)
{
    atomic_fetch_add(&tt_host_flags_of(team, team->local_rank)->readers, 1);
    return atomic_load(&team->header->fault_by) == 0;
}

/* False if what was read may have been changed: a sender in another process does not wait. */
static inline bool tt_zcopy_end_reading(const tt_team *team)
{
    atomic_fetch_sub(&tt_host_flags_of(team, team->local_rank)->readers, 1);
    return atomic_load(&team->header->fault_by) == 0;
}

static inline void tt_zcopy_await_readers(const tt_team *team)
{
    (void)atomic_load(&team->header->fault_by);
    for (int index = 0; index < team->local_size; index++) {
        int rank = tt_team_local_peer(team, index);
        while (tt_team_same_process(team, rank, team->rank) &&
               atomic_load(&tt_host_flags_of(team, index)->readers))
            sched_yield();
    }
}

#endif
