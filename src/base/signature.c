#include "base/signature.h"

#include <inttypes.h>
#include <stdio.h>

const char *tt_kind_name(tt_kind kind)
{
    static const char *const names[TT_KIND_COUNT] = {
        "allreduce", "reduce",     "reduce_scatter", "reduce_scatterv", "barrier", "broadcast",
        "allgather", "allgatherv", "alltoall",       "alltoallv",       "gather",  "scatter",
        "send",      "recv"};
    return kind < TT_KIND_COUNT ? names[kind] : "unknown";
}

const char *tt_signature_describe(const tt_signature *signature, char text[TT_SIGNATURE_TEXT_BYTES])
{
    tt_kind kind = signature->kind;
    const char *name = tt_kind_name(kind);
    const char *type = tutti_dtype_name(signature->type);
    bool split = kind == TT_ALLGATHER && signature->detail == TT_DETAIL_SPLIT;
    if (kind == TT_BARRIER || kind == TT_ALLTOALLV || split) {
        snprintf(text, TT_SIGNATURE_TEXT_BYTES, "%s(%s)", split ? "split" : name,
                 kind == TT_ALLTOALLV ? type : "");
        return text;
    }

    char op[16] = "";
    if (tt_kind_reduces(kind))
        snprintf(op, sizeof op, ", %s",
                 signature->op == TT_OP_PREMUL_SUM ? "premul_sum" : tutti_op_name(signature->op));

    char last[32] = "";
    bool variable = kind == TT_ALLGATHERV || kind == TT_REDUCE_SCATTERV;
    if (kind == TT_REDUCE || kind == TT_BROADCAST || kind == TT_GATHER || kind == TT_SCATTER)
        snprintf(last, sizeof last, ", root=%d", signature->root);
    else if (!tt_kind_is_collective(kind))
        snprintf(last, sizeof last, ", %s=%d", kind == TT_SEND ? "to" : "from", signature->root);
    else if (variable)
        snprintf(last, sizeof last, ", digest of counts=%08" PRIx32, signature->detail);
    else if (signature->detail)
        snprintf(last, sizeof last, ", tensor=%" PRIu32, signature->detail - 1);

    snprintf(text, TT_SIGNATURE_TEXT_BYTES, "%s(%s=%" PRIu64 ", %s%s%s)", name,
             variable ? "total" : "count", signature->count, type, op, last);
    return text;
}
