#include "base/signature.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(TT_KIND_COUNT <= 32, "TT_KIND_HAS has one bit for each kind");

#define NAME(unused, kind, name, properties) name,

const char *tt_kind_name(tt_kind kind)
{
    static const char *const names[] = {TT_KINDS(NAME, )};
    return kind < TT_KIND_COUNT ? names[kind] : "unknown";
}

/* NULL unless the library made the call for another of its functions. */
static const char *name_of_owner(const tt_signature *call)
{
    if (call->skip)
        return call->skip == TT_SKIP_GROW ? "grow" : NULL;
    if (!tt_kind_is_collective(call->kind) || tt_kind_is_variable(call->kind))
        return NULL;
    return call->detail == TT_DETAIL_SPLIT     ? "split"
           : call->detail == TT_DETAIL_GROW    ? "grow"
           : call->detail == TT_DETAIL_SUSPEND ? "suspend"
           : call->detail == TT_DETAIL_RESUME  ? "resume"
                                               : NULL;
}

const char *tt_signature_name(const tt_signature *signature)
{
    if (name_of_owner(signature))
        return name_of_owner(signature);
    if (tt_signature_is_tagged(signature))
        return signature->kind == TT_SEND ? "isend" : "irecv";
    return tt_kind_name(signature->kind);
}

tt_kind tt_kind_named(const char *name)
{
    tt_kind kind = name ? 0 : TT_KIND_COUNT;
    while (kind < TT_KIND_COUNT && strcmp(name, tt_kind_name(kind)) != 0)
        kind++;
    return kind;
}

static const char *describe_skip(const tt_signature *skip, char text[TT_SIGNATURE_TEXT_BYTES])
{
    static const char *const reasons[] = {[TT_SKIP_ABSENT] = "no tensors",
                                          [TT_SKIP_REFUSED] = "refused",
                                          [TT_SKIP_ASKED] = "skipped",
                                          [TT_SKIP_UNNAMED] = "skipped"};
    snprintf(text, TT_SIGNATURE_TEXT_BYTES, "%s(%s)",
             skip->skip == TT_SKIP_UNNAMED ? "collective" : tt_kind_name(skip->kind),
             reasons[skip->skip]);
    return text;
}

static const char *describe_tagged(const tt_signature *call, char text[TT_SIGNATURE_TEXT_BYTES])
{
    char peer[16] = "any";
    char tag[16] = "any";
    if (call->root != TUTTI_ANY_SOURCE)
        snprintf(peer, sizeof peer, "%d", call->root);
    if ((int32_t)call->detail != TUTTI_ANY_TAG)
        snprintf(tag, sizeof tag, "%d", (int32_t)call->detail);
    snprintf(text, TT_SIGNATURE_TEXT_BYTES, "%s(count=%" PRIu64 ", %s, %s=%s, tag=%s)",
             tt_signature_name(call), call->count, tutti_dtype_name(call->type),
             call->kind == TT_SEND ? "to" : "from", peer, tag);
    return text;
}

const char *tt_signature_describe(const tt_signature *signature, char text[TT_SIGNATURE_TEXT_BYTES])
{
    if (tt_signature_is_tagged(signature))
        return describe_tagged(signature, text);
    if (name_of_owner(signature) || (signature->kind == TT_BARRIER && !signature->skip)) {
        snprintf(text, TT_SIGNATURE_TEXT_BYTES, "%s()", tt_signature_name(signature));
        return text;
    }
    if (signature->skip > TT_SKIP_EMPTY && signature->skip <= TT_SKIP_UNNAMED)
        return describe_skip(signature, text);
    tt_kind kind = signature->kind;
    uint32_t detail = signature->skip ? 0 : signature->detail;
    const char *name = tt_kind_name(kind);
    const char *type = tutti_dtype_name(signature->type);

    char op[16] = "";
    if (tt_kind_reduces(kind))
        snprintf(op, sizeof op, ", %s",
                 signature->op == TT_OP_PREMUL_SUM ? "premul_sum" : tutti_op_name(signature->op));

    char last[56] = "";
    bool variable = tt_kind_is_variable(kind) && !tt_kind_is_pairwise(kind);
    if (tt_kind_is_rooted(kind))
        snprintf(last, sizeof last, ", root=%d", signature->root);
    else if (!tt_kind_is_collective(kind))
        snprintf(last, sizeof last, ", %s=%d", kind == TT_SEND ? "to" : "from", signature->root);
    else if (tt_kind_has_terms(kind))
        snprintf(last, sizeof last, ", terms=%d, digest of shares=%08" PRIx32, signature->root,
                 detail);
    else if (variable)
        snprintf(last, sizeof last, ", digest of counts=%08" PRIx32, detail);
    else if (detail)
        snprintf(last, sizeof last, ", tensor=%" PRIu32 "%s", (detail & ~TT_DETAIL_LAST) - 1,
                 detail & TT_DETAIL_LAST ? ", the last" : "");

    char size[32] = "";
    if (!tt_kind_is_pairwise(kind))
        snprintf(size, sizeof size, "%s=%" PRIu64 ", ", variable ? "total" : "count",
                 signature->count);

    snprintf(text, TT_SIGNATURE_TEXT_BYTES, "%s(%s%s%s%s)", name, size, type, op, last);
    return text;
}
