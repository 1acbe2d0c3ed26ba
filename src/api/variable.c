/* The collectives whose parts differ in size. */
#include "api/call.h"
#include "api/overlap.h"

/* Allocates the call's parts, followed by room for check_buffers to sort their ranges. */
static tutti_status begin(tt_call *call, tutti_comm *comm, tt_kind kind, const void *in, void *out,
                          tutti_dtype type, void *stream)
{
    TT_TRY(tt_call_begin(call, comm, kind, type, stream));
    size_t count = 2 * (size_t)comm->size;
    size_t bytes = count * (sizeof(tt_extent) + sizeof(tt_range));
    if (tt_buffer_reserve(&comm->parts, bytes, "a call") != TUTTI_OK)
        return tt_team_raise_own(&comm->team, TUTTI_ERR_SYSTEM);
    call->parts = memset(comm->parts.data, 0, count * sizeof(tt_extent));
    call->in = in;
    call->out = out;
    return TUTTI_OK;
}

static tt_extent *parts_of(const tutti_comm *comm, const tt_call *call, tt_space space)
{
    return call->parts + (space == TT_OUT ? comm->size : 0);
}

static tutti_status check_count(const tt_call *call, size_t count)
{
    tutti_dtype type = call->signature.type;
    if (count > TT_MAX_BUFFER_BYTES / tt_dtype_size(type))
        return TT_BAD_CALL(call, "count %zu of %s overflows the largest buffer, 2^48 bytes", count,
                           tutti_dtype_name(type));
    return TUTTI_OK;
}

/* Also raises call->count to the largest part. */
static tutti_status read_parts(const tutti_comm *comm, tt_call *call, tt_space space,
                               const size_t *counts, const size_t *offsets)
{
    if (!counts)
        return TT_BAD_CALL(call, "the counts of %s are NULL", space == TT_IN ? "in" : "out");
    size_t element = tt_dtype_size(call->signature.type);
    size_t units = element / call->unit;
    size_t most = TT_MAX_BUFFER_BYTES / element;
    size_t next = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        size_t offset = counts[rank] == 0 ? 0 : offsets ? offsets[rank] : next;
        if (counts[rank] > most || offset > most - counts[rank])
            return TT_BAD_CALL(
                call, "part %d, count %zu at offset %zu, overflows the largest buffer, 2^48 bytes",
                rank, counts[rank], offset);
        parts_of(comm, call, space)[rank] = (tt_extent){offset * units, counts[rank] * units};
        call->count = TT_MAX(call->count, counts[rank] * units);
        next += counts[rank];
    }
    return TUTTI_OK;
}

static tt_range range_of(const tt_call *call, tt_space space, tt_extent part)
{
    uintptr_t start = (uintptr_t)(space == TT_IN ? call->in : call->out) + part.offset * call->unit;
    return (tt_range){start, start + part.count * call->unit, .written = space == TT_OUT};
}

static tutti_status check_buffers(const tutti_comm *comm, const tt_call *call)
{
    tt_range *ranges = (tt_range *)(call->parts + 2 * (size_t)comm->size);
    size_t count = 0;
    bool has_one_output = !TT_KIND_HAS(call->signature.kind, TT_KIND_OUT_PER_RANK);
    for (tt_space space = TT_IN; space <= TT_OUT; space++) {
        for (int rank = 0; rank < comm->size; rank++) {
            tt_extent part = parts_of(comm, call, space)[rank];
            if (part.count > 0 && !(space == TT_IN ? call->in : call->out))
                return TT_BAD_CALL(call, "%s is NULL", space == TT_IN ? "in" : "out");
            bool is_an_output =
                call->in_place && space == TT_IN && (!has_one_output || rank == comm->rank);
            if (part.count > 0 && !is_an_output)
                ranges[count++] = range_of(call, space, part);
        }
    }
    tt_ranges_sort(ranges, count);
    uint32_t unused[2];
    return tt_ranges_collide(ranges, count, unused)
               ? TT_BAD_CALL(call, "%s", "a part of out overlaps another part, and is not in place")
               : TUTTI_OK;
}

/* Gives the buffer other than `whole` its only part, of `units`. */
static void set_own_part(const tutti_comm *comm, tt_call *call, tt_space whole, uint64_t units)
{
    tt_space single = whole == TT_IN ? TT_OUT : TT_IN;
    tt_extent own = {0, units};
    tt_extent in_whole = parts_of(comm, call, whole)[comm->rank];
    parts_of(comm, call, single)[0] = own;
    call->count = TT_MAX(call->count, units);
    call->in_place = in_whole.count > 0 &&
                     range_of(call, single, own).start == range_of(call, whole, in_whole).start;
}

/* For calls whose ranks all know every count. The buffer `whole` has all the parts, and the other
 * one only this rank's. */
static tutti_status submit_shared_counts(tutti_comm *comm, tt_call *call, tt_space whole,
                                         const size_t *counts, const size_t *offsets)
{
    TT_TRY(read_parts(comm, call, whole, counts, offsets));
    const tt_extent *parts = parts_of(comm, call, whole);
    set_own_part(comm, call, whole, parts[comm->rank].count);
    uint64_t digest = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        call->signature.count += counts[rank];
        digest = tt_mix(digest + parts[rank].count + 1);
    }
    call->signature.detail = (uint32_t)digest;
    TT_TRY(check_buffers(comm, call));
    return call->count == 0 ? tt_call_skip(comm, call->signature, TT_SKIP_EMPTY)
                            : tt_call_submit(comm, call);
}

static tutti_status allgatherv(tutti_comm *comm, const void *in, void *out, const size_t *counts,
                               const size_t *offsets, tutti_dtype type, void *stream,
                               uint32_t description)
{
    tt_call call;
    TT_TRY(begin(&call, comm, TT_ALLGATHERV, in, out, type, stream));
    call.signature.description |= description;
    return submit_shared_counts(comm, &call, TT_OUT, counts, offsets);
}

tutti_status tutti_allgatherv(tutti_comm *comm, const void *in, void *out, const size_t *counts,
                              const size_t *offsets, tutti_dtype type, void *stream)
{
    return tt_call_end(comm, TT_ALLGATHERV,
                       allgatherv(comm, in, out, counts, offsets, type, stream, 0));
}

tutti_status tutti_reduce_scatterv(tutti_comm *comm, const void *in, void *out,
                                   const size_t *counts, const size_t *offsets, tutti_dtype type,
                                   tutti_op op, void *stream)
{
    tt_call call;
    tutti_status status = begin(&call, comm, TT_REDUCE_SCATTERV, in, out, type, stream);
    if (status == TUTTI_OK)
        status = tt_call_set_operator(&call, op);
    if (status == TUTTI_OK)
        status = submit_shared_counts(comm, &call, TT_IN, counts, offsets);
    return tt_call_end(comm, TT_REDUCE_SCATTERV, status);
}

static tutti_status submit_alltoallv(tutti_comm *comm, tt_call *call, const size_t *in_counts,
                                     const size_t *in_offsets, const size_t *out_counts,
                                     const size_t *out_offsets)
{
    TT_TRY(read_parts(comm, call, TT_IN, in_counts, in_offsets));
    TT_TRY(read_parts(comm, call, TT_OUT, out_counts, out_offsets));
    if (in_counts[comm->rank] != out_counts[comm->rank])
        return TT_BAD_CALL(call, "rank %d sends itself count %zu, but receives count %zu",
                           comm->rank, in_counts[comm->rank], out_counts[comm->rank]);
    call->in_place =
        call->in == call->out && memcmp(parts_of(comm, call, TT_IN), parts_of(comm, call, TT_OUT),
                                        (size_t)comm->size * sizeof(tt_extent)) == 0;
    TT_TRY(check_buffers(comm, call));
    /* Never skipped: a rank with nothing to move cannot know that the others have nothing. */
    return tt_call_submit(comm, call);
}

tutti_status tutti_alltoallv(tutti_comm *comm, const void *in, const size_t *in_counts,
                             const size_t *in_offsets, void *out, const size_t *out_counts,
                             const size_t *out_offsets, tutti_dtype type, void *stream)
{
    tt_call call;
    tutti_status status = begin(&call, comm, TT_ALLTOALLV, in, out, type, stream);
    if (status == TUTTI_OK)
        status = submit_alltoallv(comm, &call, in_counts, in_offsets, out_counts, out_offsets);
    return tt_call_end(comm, TT_ALLTOALLV, status);
}

/* For calls in which only the root knows every count, and has the buffer `whole`. */
static tutti_status submit_root_counts(tutti_comm *comm, tt_call *call, tt_space whole, int root,
                                       size_t count, const size_t *counts, const size_t *offsets)
{
    TT_TRY(tt_call_set_root(call, comm, root));
    TT_TRY(check_count(call, count));
    if (comm->rank == root) {
        TT_TRY(read_parts(comm, call, whole, counts, offsets));
        if (counts[root] != count)
            return TT_BAD_CALL(call, "the root's count is %zu, but counts[%d] is %zu", count, root,
                               counts[root]);
    } else if (whole == TT_IN) {
        call->in = NULL;
    } else {
        call->out = NULL;
    }
    set_own_part(comm, call, whole, count * tt_dtype_size(call->signature.type));
    TT_TRY(check_buffers(comm, call));
    /* Never skipped: only a message can show that a count of 0 is what the root has. */
    return tt_call_submit(comm, call);
}

tutti_status tutti_gatherv(tutti_comm *comm, const void *in, size_t count, void *out,
                           const size_t *counts, const size_t *offsets, tutti_dtype type, int root,
                           void *stream)
{
    tt_call call;
    tutti_status status = begin(&call, comm, TT_GATHERV, in, out, type, stream);
    if (status == TUTTI_OK)
        status = submit_root_counts(comm, &call, TT_OUT, root, count, counts, offsets);
    return tt_call_end(comm, TT_GATHERV, status);
}

tutti_status tutti_scatterv(tutti_comm *comm, const void *in, const size_t *counts,
                            const size_t *offsets, void *out, size_t count, tutti_dtype type,
                            int root, void *stream)
{
    tt_call call;
    tutti_status status = begin(&call, comm, TT_SCATTERV, in, out, type, stream);
    if (status == TUTTI_OK)
        status = submit_root_counts(comm, &call, TT_IN, root, count, counts, offsets);
    return tt_call_end(comm, TT_SCATTERV, status);
}

static tutti_status gather_counts(tutti_comm *comm, size_t count, size_t *counts)
{
    tt_call call = {.signature = {.count = 1, .kind = TT_ALLGATHER, .type = TUTTI_U64},
                    .in = &count,
                    .out = counts,
                    .stream = TUTTI_HOST,
                    .count = sizeof count,
                    .unit = 1};
    return tt_group_submit(comm, &call);
}

/* The peers are already in the all-gather, so a failure here must reach them. */
static tutti_status gather_into_new_buffer(tutti_comm *comm, const void *in, void **out,
                                           const size_t *counts, tutti_dtype type, void *stream,
                                           uint32_t description)
{
    size_t bytes = 0;
    for (int rank = 0; rank < comm->size; rank++)
        bytes += counts[rank] * tt_dtype_size(type);
    if (bytes == 0)
        return TUTTI_OK;
    void *buffer = NULL;
    tutti_status status = stream == TUTTI_HOST ? tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST)
                                               : tt_gpu_alloc(comm->gpu, bytes, &buffer);
    if (status == TUTTI_OK)
        status = allgatherv(comm, in, buffer, counts, NULL, type, stream, description);
    if (status == TUTTI_OK) {
        *out = buffer;
        return TUTTI_OK;
    }
    tt_team_raise_own(&comm->team, status);
    /* Freeing GPU memory waits for the device. */
    if (buffer && stream != TUTTI_HOST)
        tt_comm_release_gpu(comm);
    tutti_free(buffer);
    return tt_comm_report(comm);
}

static tutti_status allgather_alloc(tutti_comm *comm, const void *in, size_t count, void **out,
                                    size_t *counts, tutti_dtype type, void *stream)
{
    if (!out || !counts || (count > 0 && !in))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_allgather_alloc: %s is NULL",
                       !out      ? "out"
                       : !counts ? "counts"
                                 : "in");
    *out = NULL;
    if (tt_group_is_open())
        return TT_FAIL(
            TUTTI_ERR_ARGUMENT,
            "tutti_allgather_alloc: it must wait for the counts, so it cannot be in a group");
    /* All argument checks come before the counts are sent. */
    tt_call part;
    TT_TRY(tt_call_begin(&part, comm, TT_ALLGATHERV, type, stream));
    TT_TRY(check_count(&part, count));
    TT_TRY(tt_planner_check_forced(&comm->options.settings, &part.signature));
    if (stream != TUTTI_HOST) {
        part.signature.kind = TT_SEND;
        part.in = in;
        part.count = count * tt_dtype_size(type);
        TT_TRY(tt_gpu_check_call(comm->gpu, &part));
    }
    TT_TRY(gather_counts(comm, count, counts));
    return gather_into_new_buffer(comm, in, out, counts, type, stream, part.signature.description);
}

tutti_status tutti_allgather_alloc(tutti_comm *comm, const void *in, size_t count, void **out,
                                   size_t *counts, tutti_dtype type, void *stream)
{
    return tt_call_end(comm, TT_ALLGATHERV,
                       allgather_alloc(comm, in, count, out, counts, type, stream));
}
