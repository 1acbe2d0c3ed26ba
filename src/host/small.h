/* The one-shot collectives in which a rank sends at most one message, written out by hand: for a
 * few cache lines, reading the plan would take as long as the exchange. Its messages are the
 * plan's, so a peer may run either. */
#ifndef TT_HOST_SMALL_H
#define TT_HOST_SMALL_H

#include "host/state.h"

void tt_small_prepare(tt_host *host);

/* Whether tt_small_run can stand in for this plan now. */
bool tt_small_admit(tt_host *host, const tt_call *call, const tt_plan *plan);

/* The same without the plan, for a call like the last one that was admitted. */
static inline bool tt_small_is_admitted(tt_host *host, const tt_call *call)
{
    const tt_signature *signature = &call->signature;
    const tt_small_call *last = &host->small.admitted[signature->kind];
    return last->valid && last->count == signature->count && last->type == signature->type &&
           last->op == signature->op &&
           tt_sender_has_room(host->small.outgoing, call->count * call->unit);
}

tutti_status tt_small_run(tt_host *host, const tt_call *call);

#endif
