/* Turns an operation's arguments into a checked call. Inline, so that each operation keeps only the
 * checks that apply to it. */
#ifndef TT_API_CALL_H
#define TT_API_CALL_H

#include "api/group.h"
#include "plan/planner.h"

/* Far beyond any memory, and far from overflowing. */
#define TT_MAX_BUFFER_BYTES (UINT64_C(1) << 48)

/* For the public functions, whose names it puts in the message. */
#define TT_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: %s is NULL", __func__, #pointer);              \
    } while (0)

#define TT_BAD_CALL(call, format, ...)                                                             \
    TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_%s: " format, tt_kind_name((call)->signature.kind),         \
            __VA_ARGS__)

/* comm.c: for the functions that create a first communicator. */
tutti_status tt_check_rank_and_size(const char *function, int rank, int size);

/* describe.c: consumes what tutti_describe_tagged has left for this thread; zeros if nothing. */
tt_description tt_take_tagged_description(void);

/* operators.c: applies a user-created operator to the call, or fails if `op` is not one. */
tutti_status tt_operator_apply(tutti_op op, tt_call *call);

/* group.c: gives a collective its sequence number without running it. It is never refused. */
TT_COLD tutti_status tt_call_skip(tutti_comm *comm, tt_signature call, tt_skip reason);

/* skip.c: skips a refused collective, to keep the ranks in step. Returns `status` and its message.
 */
TT_COLD tutti_status tt_call_failed(tutti_comm *comm, tt_kind kind, tutti_status status);

/* collectives.c: adds tensor `index` of a list to the open group, unless it is empty. */
tutti_status tt_queue_tensor(tutti_comm *comm, const tutti_tensor *tensor, tutti_op op,
                             void *stream, uint32_t index, uint32_t description);

/* Every operation's status passes through this once. */
TT_ALWAYS_INLINE tutti_status tt_call_end(tutti_comm *comm, tt_kind kind, tutti_status status)
{
    return TT_LIKELY(status == TUTTI_OK) ? TUTTI_OK : tt_call_failed(comm, kind, status);
}

/* Consumes the descriptions from tutti_describe, which hold for one call. Returns the last, or
 * 0. */
TT_ALWAYS_INLINE uint32_t tt_call_take_description(tutti_comm *comm)
{
    size_t count = comm->described;
    if (TT_LIKELY(count == 0))
        return 0;
    comm->described = 0;
    return ((const uint32_t *)comm->descriptions.data)[count - 1];
}

TT_ALWAYS_INLINE tutti_status tt_call_begin(tt_call *call, tutti_comm *comm, tt_kind kind,
                                            tutti_dtype type, void *stream)
{
    /* Field by field: the compiler would clear the whole struct with a slow string instruction. */
    call->signature = (tt_signature){.kind = (uint8_t)kind, .type = (uint8_t)type};
    call->in = call->out = call->parts = NULL;
    call->terms = NULL;
    call->stream = stream;
    call->count = call->scalar = 0;
    call->scalar_on_gpu = call->in_place = false;
    call->unit = 1;
    if (TT_UNLIKELY(!comm))
        return TT_BAD_CALL(call, "%s is NULL", "comm");
    if (TT_UNLIKELY((unsigned)type >= TT_DTYPE_COUNT))
        return TT_BAD_CALL(call, "type %d is not a tutti_dtype", (int)type);
    if (tt_kind_reduces(kind))
        call->unit = (uint8_t)tt_dtype_size(type);
    call->signature.description = tt_call_take_description(comm);
    return tt_group_check_comm(comm);
}

TT_ALWAYS_INLINE tutti_status tt_call_set_operator(tt_call *call, tutti_op op)
{
    if (TT_UNLIKELY((unsigned)op >= TT_OP_COUNT))
        return tt_operator_apply(op, call);
    if (TT_UNLIKELY(tt_op_needs_integers(op) && tt_dtype_is_float(call->signature.type)))
        return TT_BAD_CALL(call, "the operator %s takes integers, not %s", tutti_op_name(op),
                           tutti_dtype_name(call->signature.type));
    call->signature.op = (uint8_t)op;
    return TUTTI_OK;
}

/* `root` is the peer of a send or a receive. */
TT_ALWAYS_INLINE tutti_status tt_call_set_root(tt_call *call, const tutti_comm *comm, int root)
{
    if (TT_UNLIKELY(root < 0 || root >= comm->size))
        return TT_BAD_CALL(call, "%s is %d, but the ranks are 0 to %d",
                           tt_kind_is_collective(call->signature.kind) ? "root" : "peer", root,
                           comm->size - 1);
    call->signature.root = root;
    return TUTTI_OK;
}

TT_ALWAYS_INLINE bool tt_ranges_overlap(const void *a, size_t a_bytes, const void *b,
                                        size_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

TT_ALWAYS_INLINE tutti_status tt_call_check_supported(tutti_comm *comm, const tt_call *call)
{
    if (TT_UNLIKELY(comm->options.settings.algorithm != TT_ALGO_AUTO))
        TT_TRY(tt_planner_check_forced(&comm->options.settings, &call->signature));
    return call->stream == TUTTI_HOST ? TUTTI_OK : tt_gpu_check_call(comm->gpu, call);
}

TT_ALWAYS_INLINE tutti_status tt_call_submit(tutti_comm *comm, tt_call *call)
{
    TT_TRY(tt_call_check_supported(comm, call));
    return tt_group_submit(comm, call);
}

#endif
