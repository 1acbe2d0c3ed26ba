/* The one-shot collectives in which a rank sends at most one message, written out by hand: for a
 * few cache lines, interpreting the plan would take as long as the exchange. Its messages are the
 * plan's, so a peer may run either. */
#ifndef TT_HOST_LOW_LATENCY_H
#define TT_HOST_LOW_LATENCY_H

#include "host/state.h"

void tt_low_latency_prepare(tt_host *host);

/* Whether tt_low_latency_run can stand in for this plan now. */
bool tt_low_latency_admit(tt_host *host, const tt_call *call, const tt_plan *plan);

/* The same without the plan, for a call like the last one that was admitted. */
static inline bool tt_low_latency_is_admitted(tt_host *host, const tt_call *call)
{
    const tt_signature *signature = &call->signature;
    const tt_low_latency_call *last = &host->low_latency.admitted[signature->kind];
    return last->valid && last->count == signature->count && last->type == signature->type &&
           last->op == signature->op &&
           (!call->terms || (call->terms->is_even && call->terms->total == last->terms)) &&
           tt_sender_has_room(host->low_latency.outgoing, call->count * call->unit);
}

tutti_status tt_low_latency_run(tt_host *host, const tt_call *call);

/* The same two for an all-reduce over terms that is not admitted, but whose plan also has only one
 * message from each rank. They follow its steps. */
bool tt_low_latency_suits_plan(tt_host *host, const tt_call *call, const tt_plan *plan);
tutti_status tt_low_latency_run_plan(tt_host *host, const tt_call *call, const tt_plan *plan);

#endif
