/* One checked operation, as the executors receive it. */
#ifndef TT_PLAN_CALL_H
#define TT_PLAN_CALL_H

#include "base/signature.h"
#include "plan/layout.h"
#include "plan/shares.h"

/* The inputs of a sum over terms. */
typedef struct {
    const size_t *shares; /* by rank */
    const void *const *inputs;
    uint32_t total;  /* of the shares */
    tt_leaves own;   /* the numbers of this rank's terms */
    uint32_t digest; /* of the shares */
    uint32_t input_count;
    /* Each input is the sum of one of this rank's subtrees (plan/shares.h), and has the
     * accumulator's type unless that is a single term. Otherwise each is a term. */
    bool summed;
    bool is_even; /* all shares are equal */
} tt_terms;

typedef struct {
    tt_signature signature;
    const void *in; /* NULL if this rank has none, or has `terms` */
    void *out;      /* likewise */
    void *stream;
    uint64_t count; /* tt_layout's, in units */
    /* Variable sizes, else NULL: a block per rank for TT_IN and then a block per rank for TT_OUT,
     * in units. A buffer that holds a single part has it first. Freed once the call is issued. */
    tt_extent *parts;
    tt_terms *terms;    /* for a sum over terms, else NULL; freed likewise */
    uint64_t scalar;    /* TT_OP_PREMUL_SUM: the bytes of the value, or its GPU address */
    bool scalar_on_gpu; /* which of the two */
    bool in_place;
    uint8_t unit; /* bytes: the element's size for a reduction, otherwise 1 */
} tt_call;

/* The bytes of one unit in scratch memory and in partial results. */
static inline unsigned tt_call_accumulator_size(const tt_call *call)
{
    const tt_signature *signature = &call->signature;
    return tt_kind_reduces(signature->kind) ? tt_accumulator_size(signature->type, signature->op)
                                            : 1;
}

/* The terms in the input of a sum over terms that starts with this term. */
static inline tt_leaves tt_call_input_at(const tt_call *call, uint32_t term)
{
    const tt_terms *terms = call->terms;
    tt_leaves rest = {term, terms->summed ? terms->own.end : term + 1};
    return tt_op_is_exact(call->signature.type, call->signature.op)
               ? rest
               : tt_leaves_first_subtree(rest, terms->total);
}

/* The inputs in a rank's result, which an average divides by. */
static inline int tt_call_divisor(const tt_call *call, int rank, int ranks)
{
    return call->terms ? (int)call->terms->total
                       : tt_kind_reduced_ranks(call->signature.kind, rank, ranks);
}

/* The size of a pairwise call: the total of a root's parts, and otherwise of this rank's own. An
 * all-to-all counts what it sends. */
static inline uint64_t tt_call_pairwise_bytes(const tt_call *call, int ranks)
{
    tt_kind kind = call->signature.kind;
    bool counts_output = kind == TT_GATHERV ? call->out != NULL : kind == TT_SCATTERV && !call->in;
    const tt_extent *parts = call->parts + (counts_output ? ranks : 0);
    uint64_t bytes = 0;
    for (int rank = 0; rank < ranks; rank++)
        bytes += parts[rank].count;
    return bytes;
}

#endif
