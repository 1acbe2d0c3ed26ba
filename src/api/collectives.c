/* The operations whose parts all have one size. */
#include "api/call.h"

/* How many parts of `count` elements this rank's buffers hold; 0 for one that it does not use. */
typedef struct {
    size_t in;
    size_t out;
} parts;

TT_ALWAYS_INLINE parts parts_of(const tutti_comm *comm, tt_kind kind, int root)
{
    parts held = {TT_KIND_HAS(kind, TT_KIND_IN_PER_RANK) ? (size_t)comm->size : 1,
                  TT_KIND_HAS(kind, TT_KIND_OUT_PER_RANK) ? (size_t)comm->size : 1};
    if (kind == TT_RECV || (TT_KIND_HAS(kind, TT_KIND_FROM_ROOT) && comm->rank != root))
        held.in = 0;
    if (kind == TT_SEND || (TT_KIND_HAS(kind, TT_KIND_TO_ROOT) && comm->rank != root) ||
        (kind == TT_EXSCAN && comm->rank == 0))
        held.out = 0;
    return held;
}

TT_ALWAYS_INLINE tutti_status set_buffers(tt_call *call, const tutti_comm *comm, parts held,
                                          const void *in, void *out, size_t bytes)
{
    if (TT_UNLIKELY((held.in && !in) || (held.out && !out)))
        return TT_BAD_CALL(call, "%s is NULL", held.in && !in ? "in" : "out");
    call->in = held.in ? in : NULL;
    call->out = held.out ? out : NULL;
    if (!held.in || !held.out)
        return TUTTI_OK;
    /* In place, the smaller buffer is this rank's part of the larger one. */
    uintptr_t own_part = (size_t)comm->rank * bytes;
    call->in_place = (uintptr_t)in + (held.in > held.out ? own_part : 0) ==
                     (uintptr_t)out + (held.out > held.in ? own_part : 0);
    if (TT_UNLIKELY(!call->in_place &&
                    tt_ranges_overlap(in, held.in * bytes, out, held.out * bytes)))
        return TT_BAD_CALL(
            call, "in (%zu bytes at %p) and out (%zu bytes at %p) overlap, but are not in place",
            held.in * bytes, in, held.out * bytes, out);
    return TUTTI_OK;
}

TT_ALWAYS_INLINE tutti_status check(tt_call *call, tutti_comm *comm, tt_kind kind, const void *in,
                                    void *out, size_t count, tutti_dtype type, tutti_op op,
                                    int root, void *stream)
{
    TT_TRY(tt_call_begin(call, comm, kind, type, stream));
    if (tt_kind_reduces(kind))
        TT_TRY(tt_call_set_operator(call, op));
    TT_TRY(tt_call_set_root(call, comm, root));
    /* Every rank refuses the same counts, whichever buffers it holds. */
    bool per_rank = tt_kind_has_parts(kind);
    size_t bytes = count * tt_dtype_size(type);
    if (TT_UNLIKELY(count > TT_MAX_BUFFER_BYTES ||
                    bytes * (per_rank ? (size_t)comm->size : 1) > TT_MAX_BUFFER_BYTES))
        return TT_BAD_CALL(call, "count %zu of %s overflows the largest buffer, 2^48 bytes", count,
                           tutti_dtype_name(type));
    call->signature.count = count;
    call->count = tt_kind_reduces(kind) ? count : bytes;
    return count == 0 ? TUTTI_OK
                      : set_buffers(call, comm, parts_of(comm, kind, root), in, out, bytes);
}

/* `detail` and `description` are for a tensor of a list, and otherwise 0. */
TT_ALWAYS_INLINE tutti_status submit(tutti_comm *comm, tt_kind kind, const void *in, void *out,
                                     size_t count, tutti_dtype type, tutti_op op, int root,
                                     void *stream, uint32_t detail, uint32_t description)
{
    tt_call ungrouped;
    tt_call *queue_entry = tt_group_next_call(comm);
    tt_call *call = queue_entry ? queue_entry : &ungrouped;
    TT_TRY(check(call, comm, kind, in, out, count, type, op, root, stream));
    if (count == 0 && kind != TT_BARRIER && tt_kind_is_collective(kind))
        return detail ? TUTTI_OK : tt_call_skip(comm, call->signature, TT_SKIP_EMPTY);
    call->signature.detail = detail;
    call->signature.description |= description;
    if (!queue_entry)
        return tt_call_submit(comm, call);
    TT_TRY(tt_call_check_supported(comm, call));
    tt_comm_count_queued(comm, kind, stream);
    return TUTTI_OK;
}

TT_ALWAYS_INLINE tutti_status perform(tutti_comm *comm, tt_kind kind, const void *in, void *out,
                                      size_t count, tutti_dtype type, tutti_op op, int root,
                                      void *stream)
{
    return tt_call_end(comm, kind,
                       submit(comm, kind, in, out, count, type, op, root, stream, 0, 0));
}

tutti_status tutti_allreduce(tutti_comm *comm, const void *in, void *out, size_t count,
                             tutti_dtype type, tutti_op op, void *stream)
{
    return perform(comm, TT_ALLREDUCE, in, out, count, type, op, 0, stream);
}

tutti_status tutti_reduce(tutti_comm *comm, const void *in, void *out, size_t count,
                          tutti_dtype type, tutti_op op, int root, void *stream)
{
    return perform(comm, TT_REDUCE, in, out, count, type, op, root, stream);
}

tutti_status tutti_reduce_scatter(tutti_comm *comm, const void *in, void *out,
                                  size_t count_per_rank, tutti_dtype type, tutti_op op,
                                  void *stream)
{
    return perform(comm, TT_REDUCE_SCATTER, in, out, count_per_rank, type, op, 0, stream);
}

tutti_status tutti_scan(tutti_comm *comm, const void *in, void *out, size_t count, tutti_dtype type,
                        tutti_op op, void *stream)
{
    return perform(comm, TT_SCAN, in, out, count, type, op, 0, stream);
}

tutti_status tutti_exscan(tutti_comm *comm, const void *in, void *out, size_t count,
                          tutti_dtype type, tutti_op op, void *stream)
{
    return perform(comm, TT_EXSCAN, in, out, count, type, op, 0, stream);
}

tutti_status tutti_allgather(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                             tutti_dtype type, void *stream)
{
    return perform(comm, TT_ALLGATHER, in, out, count_per_rank, type, TUTTI_SUM, 0, stream);
}

tutti_status tutti_alltoall(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                            tutti_dtype type, void *stream)
{
    return perform(comm, TT_ALLTOALL, in, out, count_per_rank, type, TUTTI_SUM, 0, stream);
}

tutti_status tutti_broadcast(tutti_comm *comm, const void *in, void *out, size_t count,
                             tutti_dtype type, int root, void *stream)
{
    return perform(comm, TT_BROADCAST, in, out, count, type, TUTTI_SUM, root, stream);
}

tutti_status tutti_gather(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                          tutti_dtype type, int root, void *stream)
{
    return perform(comm, TT_GATHER, in, out, count_per_rank, type, TUTTI_SUM, root, stream);
}

tutti_status tutti_scatter(tutti_comm *comm, const void *in, void *out, size_t count_per_rank,
                           tutti_dtype type, int root, void *stream)
{
    return perform(comm, TT_SCATTER, in, out, count_per_rank, type, TUTTI_SUM, root, stream);
}

tutti_status tutti_barrier(tutti_comm *comm, void *stream)
{
    return perform(comm, TT_BARRIER, NULL, NULL, 0, TUTTI_U8, TUTTI_SUM, 0, stream);
}

tutti_status tutti_send(tutti_comm *comm, const void *in, size_t count, tutti_dtype type, int peer,
                        void *stream)
{
    return perform(comm, TT_SEND, in, NULL, count, type, TUTTI_SUM, peer, stream);
}

tutti_status tutti_recv(tutti_comm *comm, void *out, size_t count, tutti_dtype type, int peer,
                        void *stream)
{
    return perform(comm, TT_RECV, NULL, out, count, type, TUTTI_SUM, peer, stream);
}

tutti_status tt_queue_tensor(tutti_comm *comm, const tutti_tensor *tensor, tutti_op op,
                             void *stream, uint32_t index, uint32_t description)
{
    return submit(comm, TT_ALLREDUCE, tensor->in, tensor->out, tensor->count, tensor->type, op, 0,
                  stream, index + 1, description);
}
