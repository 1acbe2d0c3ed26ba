/* Numbers skips, the collectives that this rank does not make, in order and without waiting.
 *
 * The thread that runs a communicator's collectives also numbers them, so a skip goes to the worker
 * while that has earlier calls. In a group it keeps its position. */
#include "comm/worker.h"
#include "control/history.h"

tt_call tt_skip_of(tt_signature call, tt_skip reason)
{
    tt_signature skip = {.kind = call.kind,
                         .type = call.type,
                         .op = call.op,
                         .root = call.root,
                         .skip = (uint8_t)reason};
    return (tt_call){.signature = skip, .stream = TUTTI_HOST, .unit = 1};
}

void tt_comm_record_skip(tutti_comm *comm, tt_call *skip)
{
    tt_comm_number(comm, skip, 1);
    tt_history_record_skip(comm->team.own, &skip->signature);
}

tutti_status tt_comm_issue_skip(tutti_comm *comm, tt_call skip)
{
    skip.stream = TUTTI_HOST;
    if (!tt_worker_idle(comm)) {
        tutti_status status = tt_worker_submit_skip(comm, &skip);
        return status == TUTTI_OK ? status : tt_team_raise_own(&comm->team, status);
    }
    tt_comm_record_skip(comm, &skip);
    return TUTTI_OK;
}

tutti_status tt_comm_extract_skips(tutti_comm *comm, tt_call *calls, size_t *count)
{
    tutti_status status = TUTTI_OK;
    size_t kept = 0;
    bool extracts = true;
    for (size_t i = 0; i < *count; i++) {
        if (!calls[i].signature.skip || !extracts) {
            extracts &= !tt_kind_is_collective(calls[i].signature.kind);
            tt_calls_move(calls, i, kept++);
        } else if (status == TUTTI_OK) {
            status = tt_comm_issue_skip(comm, calls[i]);
        }
    }
    *count = kept;
    return status;
}

tutti_status tt_comm_place_skips(tutti_comm *comm)
{
    tt_call *calls = comm->queue.data;
    TT_TRY(tt_comm_extract_skips(comm, calls, &comm->queued));
    comm->queue_contents &= ~(unsigned)TT_SKIPS;
    for (size_t i = 1; i < comm->queued; i++) {
        if (calls[i].signature.skip) {
            calls[i].stream = calls[i - 1].stream;
            comm->queue_contents |= TT_SKIPS;
        }
    }
    return TUTTI_OK;
}

tutti_status tt_comm_skip_queue(tutti_comm *comm)
{
    const tt_call *calls = comm->queue.data;
    for (size_t i = 0; i < comm->queued; i++)
        if (tt_kind_is_collective(calls[i].signature.kind))
            TT_TRY(
                tt_comm_issue_skip(comm, tt_skip_of((tt_signature){.kind = calls[i].signature.kind},
                                                    TT_SKIP_REFUSED)));
    return TUTTI_OK;
}

tutti_status tt_comm_issue_unqueued_skips(tutti_comm *comm)
{
    /* Relaxed: a lone count. */
    uint64_t count = atomic_exchange_explicit(&comm->unqueued_skips, 0, memory_order_relaxed);
    for (; count > 0; count--) {
        TT_TRY(tt_comm_usable(comm));
        TT_TRY(tt_comm_issue_skip(comm,
                                  tt_skip_of((tt_signature){.kind = TT_BARRIER}, TT_SKIP_UNNAMED)));
    }
    return TUTTI_OK;
}
