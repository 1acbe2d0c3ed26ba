/* Sums over terms: reductions to which each rank gives any number of vectors. */
#include "api/terms.h"

tutti_status tt_terms_read_shares(const char *function, const tutti_comm *comm, tt_terms *terms)
{
    const size_t *shares = terms->shares;
    if (TT_UNLIKELY(!shares))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_%s: terms is NULL", function);
    size_t sum = 0;
    size_t differences = 0;
    uint64_t hash = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        if (TT_UNLIKELY(shares[rank] > TUTTI_MAX_TERMS - sum))
            return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                           "tutti_%s: a sum has at most %d terms, but terms[%d] is %zu, after %zu "
                           "of lower ranks",
                           function, TUTTI_MAX_TERMS, rank, shares[rank], sum);
        if (rank == comm->rank)
            terms->own = (tt_leaves){(uint32_t)sum, (uint32_t)(sum + shares[rank])};
        sum += shares[rank];
        differences |= shares[rank] ^ shares[0];
        hash = tt_mix(hash + shares[rank] + 1);
    }
    if (TT_UNLIKELY(sum == 0))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_%s: no rank has a term", function);
    terms->total = (uint32_t)sum;
    terms->is_even = differences == 0;
    terms->digest = (uint32_t)hash;
    return TUTTI_OK;
}

/* Inputs may overlap each other, since they are only read. */
static tutti_status check_buffers(const tutti_comm *comm, tt_call *call, size_t parts)
{
    const tt_terms *terms = call->terms;
    size_t bytes = call->count * call->unit;
    size_t own_part = parts > 1 ? (size_t)comm->rank * bytes : 0;
    if (TT_UNLIKELY(!call->out || (terms->input_count > 0 && !terms->inputs)))
        return TT_BAD_CALL(call, "%s is NULL", call->out ? "in" : "out");
    for (uint32_t i = 0; i < terms->input_count; i++) {
        const void *in = terms->inputs[i];
        if (TT_UNLIKELY(!in))
            return TT_BAD_CALL(call, "in[%u] is NULL", i);
        if (TT_LIKELY(!tt_ranges_overlap(in, parts * bytes, call->out, bytes)))
            continue;
        if ((uintptr_t)in + own_part != (uintptr_t)call->out)
            return TT_BAD_CALL(
                call,
                "in[%u] (%zu bytes at %p) and out (%zu bytes at %p) overlap, but are not in place",
                i, parts * bytes, in, bytes, call->out);
        call->in_place = true;
    }
    return TUTTI_OK;
}

tutti_status tt_terms_submit(tutti_comm *comm, tt_call *call, tt_terms *terms, void *out,
                             size_t count)
{
    size_t parts = tt_kind_has_parts(call->signature.kind) ? (size_t)comm->size : 1;
    if (TT_UNLIKELY(count > TT_MAX_BUFFER_BYTES ||
                    count * call->unit > TT_MAX_BUFFER_BYTES >> tt_log2_up((int)parts)))
        return TT_BAD_CALL(call, "count %zu of %s overflows the largest buffer, 2^48 bytes", count,
                           tutti_dtype_name(call->signature.type));
    call->signature.root = (int32_t)terms->total;
    if (TT_UNLIKELY(count == 0))
        return tt_call_skip(comm, call->signature, TT_SKIP_EMPTY);
    call->signature.count = call->count = count;
    call->signature.detail = terms->digest;
    call->terms = terms;
    call->out = out;
    TT_TRY(check_buffers(comm, call, parts));
    return tt_call_submit(comm, call);
}

TT_ALWAYS_INLINE tutti_status submit(tutti_comm *comm, tt_kind kind, const void *const *in,
                                     const size_t *shares, void *out, size_t count,
                                     tutti_dtype type, tutti_op op, void *stream)
{
    tt_call call;
    TT_TRY(tt_call_begin(&call, comm, kind, type, stream));
    TT_TRY(tt_call_set_operator(&call, op));
    tt_terms terms = {shares, in};
    TT_TRY(tt_terms_read_shares(
        kind == TT_ALLREDUCE_TERMS ? "allreduce_terms" : "reduce_scatter_terms", comm, &terms));
    terms.input_count = (uint32_t)shares[comm->rank];
    return tt_terms_submit(comm, &call, &terms, out, count);
}

tutti_status tutti_allreduce_terms(tutti_comm *comm, const void *const *in, const size_t *terms,
                                   void *out, size_t count, tutti_dtype type, tutti_op op,
                                   void *stream)
{
    return tt_call_end(comm, TT_ALLREDUCE_TERMS,
                       submit(comm, TT_ALLREDUCE_TERMS, in, terms, out, count, type, op, stream));
}

tutti_status tutti_reduce_scatter_terms(tutti_comm *comm, const void *const *in,
                                        const size_t *terms, void *out, size_t count_per_rank,
                                        tutti_dtype type, tutti_op op, void *stream)
{
    return tt_call_end(
        comm, TT_REDUCE_SCATTER_TERMS,
        submit(comm, TT_REDUCE_SCATTER_TERMS, in, terms, out, count_per_rank, type, op, stream));
}
