/* What ranks must agree on about a call. */
#ifndef TT_BASE_SIGNATURE_H
#define TT_BASE_SIGNATURE_H

#include "base/tag.h"

/* The properties of an operation. */
enum {
    TT_KIND_P2P = 1 << 0,          /* a send or a receive; all others are collectives */
    TT_KIND_REDUCES = 1 << 1,      /* it takes an operator */
    TT_KIND_FROM_ROOT = 1 << 2,    /* only the root has an input */
    TT_KIND_TO_ROOT = 1 << 3,      /* only the root has an output */
    TT_KIND_IN_PER_RANK = 1 << 4,  /* the input has a part for each rank */
    TT_KIND_OUT_PER_RANK = 1 << 5, /* the output has a part for each rank */
    TT_KIND_VARIABLE = 1 << 6,     /* the parts differ in size */
    TT_KIND_PAIRWISE = 1 << 7,     /* and only a part's sender and its receiver know its size */
    TT_KIND_PREFIX = 1 << 8,       /* a rank's result has no input of a higher rank */
    TT_KIND_TERMS = 1 << 9         /* a rank has any number of inputs */
};

/* One row for each operation: X(arg, enumerator, name, properties). */
/* clang-format off */
#define TT_KINDS(X, arg)                                                                           \
    X(arg, TT_ALLREDUCE,       "allreduce",       TT_KIND_REDUCES)                                 \
    X(arg, TT_REDUCE,          "reduce",          TT_KIND_REDUCES | TT_KIND_TO_ROOT)               \
    X(arg, TT_REDUCE_SCATTER,  "reduce_scatter",  TT_KIND_REDUCES | TT_KIND_IN_PER_RANK)           \
    X(arg, TT_REDUCE_SCATTERV, "reduce_scatterv", TT_KIND_REDUCES | TT_KIND_IN_PER_RANK |          \
                                                  TT_KIND_VARIABLE)                                \
    X(arg, TT_BARRIER,         "barrier",         0)                                               \
    X(arg, TT_BROADCAST,       "broadcast",       TT_KIND_FROM_ROOT)                               \
    X(arg, TT_ALLGATHER,       "allgather",       TT_KIND_OUT_PER_RANK)                            \
    X(arg, TT_ALLGATHERV,      "allgatherv",      TT_KIND_OUT_PER_RANK | TT_KIND_VARIABLE)         \
    X(arg, TT_ALLTOALL,        "alltoall",        TT_KIND_IN_PER_RANK | TT_KIND_OUT_PER_RANK)      \
    X(arg, TT_ALLTOALLV,       "alltoallv",       TT_KIND_IN_PER_RANK | TT_KIND_OUT_PER_RANK |     \
                                                  TT_KIND_VARIABLE | TT_KIND_PAIRWISE)             \
    X(arg, TT_GATHER,          "gather",          TT_KIND_OUT_PER_RANK | TT_KIND_TO_ROOT)          \
    X(arg, TT_SCATTER,         "scatter",         TT_KIND_IN_PER_RANK | TT_KIND_FROM_ROOT)         \
    X(arg, TT_GATHERV,         "gatherv",         TT_KIND_OUT_PER_RANK | TT_KIND_TO_ROOT |         \
                                                  TT_KIND_VARIABLE | TT_KIND_PAIRWISE)             \
    X(arg, TT_SCATTERV,        "scatterv",        TT_KIND_IN_PER_RANK | TT_KIND_FROM_ROOT |        \
                                                  TT_KIND_VARIABLE | TT_KIND_PAIRWISE)             \
    X(arg, TT_SCAN,            "scan",            TT_KIND_REDUCES | TT_KIND_PREFIX)                \
    X(arg, TT_EXSCAN,          "exscan",          TT_KIND_REDUCES | TT_KIND_PREFIX)                \
    X(arg, TT_SEND,            "send",            TT_KIND_P2P)                                     \
    X(arg, TT_RECV,            "recv",            TT_KIND_P2P)                                     \
    X(arg, TT_ALLREDUCE_TERMS, "allreduce_terms", TT_KIND_REDUCES | TT_KIND_TERMS)                 \
    X(arg, TT_REDUCE_SCATTER_TERMS, "reduce_scatter_terms", TT_KIND_REDUCES | TT_KIND_TERMS |      \
                                                  TT_KIND_IN_PER_RANK)
/* clang-format on */

#define TT_KIND_ENUMERATOR(unused, kind, name, properties) kind,
typedef enum { TT_KINDS(TT_KIND_ENUMERATOR, ) TT_KIND_COUNT } tt_kind;

/* Whether `kind` has any of the properties `wanted`. Kernels cannot index a host table, so this
 * tests a bit mask of kinds, which the compiler folds to a constant. */
#define TT_KIND_BIT(wanted, kind, name, properties) | ((properties) & (wanted) ? 1U << (kind) : 0)
#define TT_KIND_HAS(kind, wanted) (((0 TT_KINDS(TT_KIND_BIT, wanted)) >> (kind)) & 1)

TT_SHARED_INLINE bool tt_kind_is_collective(tt_kind kind)
{
    return !TT_KIND_HAS(kind, TT_KIND_P2P);
}

TT_SHARED_INLINE bool tt_kind_reduces(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_REDUCES);
}

TT_SHARED_INLINE bool tt_kind_is_rooted(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_FROM_ROOT | TT_KIND_TO_ROOT);
}

TT_SHARED_INLINE bool tt_kind_is_variable(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_VARIABLE);
}

/* Such a call's size differs from rank to rank, so it is not in the signature and must not affect
 * the algorithm or the chunk. Each message's tag includes the size of its part instead. */
TT_SHARED_INLINE bool tt_kind_is_pairwise(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_PAIRWISE);
}

TT_SHARED_INLINE bool tt_kind_is_prefix(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_PREFIX);
}

TT_SHARED_INLINE bool tt_kind_has_terms(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_TERMS);
}

/* For a sum over terms, the collective that it is with one term on each rank. */
TT_SHARED_INLINE tt_kind tt_kind_without_terms(tt_kind kind)
{
    if (!tt_kind_has_terms(kind))
        return kind;
    return kind == TT_ALLREDUCE_TERMS ? TT_ALLREDUCE : TT_REDUCE_SCATTER;
}

/* How many ranks, from rank 0 on, have their inputs in `rank`'s result of a reduction. */
TT_SHARED_INLINE int tt_kind_reduced_ranks(tt_kind kind, int rank, int ranks)
{
    return tt_kind_is_prefix(kind) ? rank + (kind == TT_SCAN) : ranks;
}

/* Whether the input or the output has a part for each rank. Otherwise both are one vector. */
TT_SHARED_INLINE bool tt_kind_has_parts(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_IN_PER_RANK | TT_KIND_OUT_PER_RANK);
}

/* Whether no rank can finish before all have begun. A broadcast can, and so can a rank whose
 * variable-size parts are empty. */
TT_SHARED_INLINE bool tt_kind_needs_every_rank(tt_kind kind)
{
    return !TT_KIND_HAS(kind, TT_KIND_P2P | TT_KIND_FROM_ROOT | TT_KIND_TO_ROOT | TT_KIND_VARIABLE |
                                  TT_KIND_PREFIX);
}

/* Stands for every pre-multiplied sum: the scalars are not compared. */
#define TT_OP_PREMUL_SUM TT_OP_COUNT

/* The `op` of a send or a receive with a tag. Its `detail` is the tag, and its `root` may be
 * TUTTI_ANY_SOURCE. */
#define TT_OP_TAGGED 1

/* The `detail` of the all-gather with which a split begins. */
#define TT_DETAIL_SPLIT UINT32_MAX

/* That of the collectives of a grow. */
#define TT_DETAIL_GROW (UINT32_MAX - 1)

/* That of the barriers of a suspend, and of a resume. */
#define TT_DETAIL_SUSPEND (UINT32_MAX - 2)
#define TT_DETAIL_RESUME (UINT32_MAX - 3)

/* In `detail`: the last tensor of a list that is reduced. */
#define TT_DETAIL_LAST (UINT32_C(1) << 31)

/* Why a collective takes a sequence number without running. A skip matches any other skip, but no
 * real call. */
typedef enum {
    TT_NO_SKIP,
    TT_SKIP_EMPTY,
    TT_SKIP_ABSENT, /* a list with nothing to reduce */
    TT_SKIP_REFUSED,
    TT_SKIP_ASKED,  /* by tutti_skip */
    TT_SKIP_GROW,   /* an ask for newcomers */
    TT_SKIP_UNNAMED /* its kind is not known */
} tt_skip;

typedef struct {
    uint64_t number; /* from 1: among the collectives, or among the sends of one directed pair */
    uint64_t count;  /* as the caller gave it; variable sizes: the total, or 0 if pairwise */
    uint32_t detail; /* a digest of variable sizes or of shares; a list: 1 + the tensor's index */
    int32_t root;    /* or the peer of a send or receive, or the number of terms; else 0 */
    uint8_t kind;    /* tt_kind */
    uint8_t type;    /* tutti_dtype */
    uint8_t op;      /* tutti_op or TT_OP_PREMUL_SUM; 0 where nothing is reduced */
    uint8_t skip;    /* tt_skip. In a rank's history, `detail` then counts the skips in a row */
    uint32_t description; /* see base/tag.h */
} tt_signature;

TT_SHARED_INLINE bool tt_signature_is_tagged(const tt_signature *signature)
{
    return !tt_kind_is_collective((tt_kind)signature->kind) && signature->op == TT_OP_TAGGED;
}

TT_SHARED_INLINE uint64_t tt_mix(uint64_t value)
{
    value *= 0x9e3779b97f4a7c15ULL;
    return value ^ (value >> 32);
}

TT_SHARED_INLINE uint64_t tt_signature_bytes(const tt_signature *signature)
{
    return signature->count * tt_dtype_size((tutti_dtype)signature->type);
}

/* A hash of all fields but the description; a send and its receive get the same. The size is added
 * last, so the difference of two digests that agree on all else is the difference of their sizes.
 * The size's upper bits are also mixed in, since a tag may have no room for them. */
TT_SHARED_INLINE uint64_t tt_signature_digest(const tt_signature *signature)
{
    tt_kind kind = (tt_kind)signature->kind;
    uint64_t bytes = tt_signature_bytes(signature);
    uint64_t what = TT_SEND;
    if (tt_kind_is_collective(kind))
        what = kind | (uint64_t)signature->root << 16 | (uint64_t)signature->detail << 32;
    if (tt_kind_reduces(kind))
        what |= (uint64_t)signature->type << 8 | (uint64_t)signature->op << 12;
    return tt_mix(tt_mix(what) + signature->number + (bytes & ~TT_TAG_COMMON)) + bytes;
}

TT_SHARED_INLINE uint64_t tt_signature_tag(const tt_signature *signature)
{
    return tt_tag(tt_signature_digest(signature), signature->description);
}

#ifndef __CUDACC__
#define TT_SIGNATURE_TEXT_BYTES 144

/* Such as "allreduce". */
const char *tt_kind_name(tt_kind kind);

/* Likewise, but "isend" or "irecv" for a call with a tag, and "split" or "grow" for one of theirs.
 */
const char *tt_signature_name(const tt_signature *signature);

/* TT_KIND_COUNT for NULL, and for a name that no kind has. */
tt_kind tt_kind_named(const char *name);

/* Such as "allreduce(count=77, f32, sum)". Returns `text`. */
const char *tt_signature_describe(const tt_signature *signature,
                                  char text[TT_SIGNATURE_TEXT_BYTES]);
#endif

#endif
