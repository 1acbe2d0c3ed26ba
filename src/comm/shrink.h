/* What the two ways of shrinking share. Atomics in both are sequentially consistent: they order
 * offers, proposals and the decision, and none is hot. */
#ifndef TT_COMM_SHRINK_H
#define TT_COMM_SHRINK_H

#include "comm/comm.h"
#include "control/waiter.h"

/* A wait for other ranks to call tutti_shrink. */
typedef struct {
    tt_waiter waiter;
    int64_t waited;
    int64_t last_look;
    int64_t next_warning;
} tt_vigil;

tt_vigil tt_vigil_start(const tutti_comm *comm);

/* Lets a moment pass. Fails once the shrink is aborted or overdue. */
tutti_status tt_vigil_keep(tt_vigil *vigil, const tutti_comm *comm, const tt_rank_set *awaited);

/* Nothing is decided and this rank's offer stands, so the shrink can be called again. */
tutti_status tt_shrink_lack_majority(tutti_comm *comm, const tt_rank_set *rivals);
tutti_status tt_shrink_left_out(const tutti_comm *comm, bool by_name);

/* shrink_here.c: with all ranks on one machine. Decides a round, or learns how it was decided. */
tutti_status tt_shrink_agree_here(tutti_comm *comm, uint32_t round, tt_vigil *vigil,
                                  tt_survivors *outcome);

#endif
