/* A lender waits for its loans, unless the communicator fails; then its caller may free or change
 * the buffer at once. So a borrower marks its reads, and a lender that fails waits for marked
 * threads. Everything here is sequentially consistent: the borrower sees the fault, or the lender
 * sees the mark. */
#ifndef TT_HOST_LOAN_H
#define TT_HOST_LOAN_H

#include "boot/roster.h"

/* False if the buffer must not be read. tt_loan_end_reading follows either way. */
static inline bool tt_loan_begin_reading(const tt_roster *roster)
{
    atomic_store(&roster->own->borrowing, 1);
    return atomic_load(&roster->header->fault_by) == 0;
}

/* False if what was read may have been changed: a lender in another process does not wait. */
static inline bool tt_loan_end_reading(const tt_roster *roster)
{
    atomic_store(&roster->own->borrowing, 0);
    return atomic_load(&roster->header->fault_by) == 0;
}

static inline void tt_loan_recall_all(const tt_roster *roster)
{
    (void)atomic_load(&roster->header->fault_by);
    for (int index = 0; index < roster->local_size; index++) {
        int rank = tt_roster_local_member(roster, index);
        while (tt_roster_same_process(roster, rank, roster->rank) &&
               atomic_load(&roster->seats[rank].borrowing))
            sched_yield();
    }
}

#endif
