/* What ranks must agree on about a call. */
#ifndef TT_BASE_SIGNATURE_H
#define TT_BASE_SIGNATURE_H

#include "base/tag.h"

typedef enum {
    TT_ALLREDUCE,
    TT_REDUCE,
    TT_REDUCE_SCATTER,
    TT_REDUCE_SCATTERV,
    TT_BARRIER,
    TT_BROADCAST,
    TT_ALLGATHER,
    TT_ALLGATHERV,
    TT_ALLTOALL,
    TT_ALLTOALLV,
    TT_GATHER,
    TT_SCATTER,
    TT_SEND,
    TT_RECV,
    TT_KIND_COUNT
} tt_kind;

/* Stands for every pre-multiplied sum: the scalars are not compared. */
#define TT_OP_PREMUL_SUM TT_OP_COUNT

/* The `detail` of the all-gather with which a split begins. */
#define TT_DETAIL_SPLIT UINT32_MAX

/* In `detail`: the last tensor of a list that is reduced. */
#define TT_DETAIL_LAST (UINT32_C(1) << 31)

/* Why a collective takes a number without being made. All skips match each other, and no call. */
typedef enum {
    TT_NO_SKIP,
    TT_SKIP_EMPTY,
    TT_SKIP_ABSENT, /* a list with nothing to reduce */
    TT_SKIP_REFUSED,
    TT_SKIP_ASKED,  /* by tutti_skip */
    TT_SKIP_UNNAMED /* its kind is not known */
} tt_skip;

typedef struct {
    uint64_t number; /* from 1: among the collectives, or among the sends of one directed pair */
    uint64_t count;  /* as the caller gave it; variable sizes: the total, or 0 for all-to-all */
    uint32_t detail; /* variable sizes: a digest of them; a list: 1 + the tensor's index */
    int32_t root;    /* or the peer of a send or receive; 0 if there is neither */
    uint8_t kind;    /* tt_kind */
    uint8_t type;    /* tutti_dtype */
    uint8_t op;      /* tutti_op or TT_OP_PREMUL_SUM; 0 where nothing is reduced */
    uint8_t skip;    /* tt_skip. In a rank's history, `detail` then counts the skips in a row */
    uint32_t description; /* see base/tag.h */
} tt_signature;

TT_SHARED_INLINE bool tt_kind_reduces(tt_kind kind)
{
    return kind <= TT_REDUCE_SCATTERV;
}

TT_SHARED_INLINE bool tt_kind_is_collective(tt_kind kind)
{
    return kind < TT_SEND;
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

/* Of all but the description; a send and its receive get the same. The size is added last, so the
 * difference of two digests that agree on all else is the difference of their sizes. Its upper bits
 * are also mixed in, since a tag may have no room for them. */
TT_SHARED_INLINE uint64_t tt_signature_digest(const tt_signature *signature)
{
    tt_kind kind = (tt_kind)signature->kind;
    uint64_t bytes = tt_signature_bytes(signature);
    uint64_t what = TT_SEND;
    if (tt_kind_is_collective(kind))
        what = kind | (uint64_t)signature->root << 12 | (uint64_t)signature->detail << 32;
    if (tt_kind_reduces(kind))
        what |= (uint64_t)signature->type << 4 | (uint64_t)signature->op << 8;
    return tt_mix(tt_mix(what) + signature->number + (bytes & ~TT_TAG_COMMON)) + bytes;
}

TT_SHARED_INLINE uint64_t tt_signature_tag(const tt_signature *signature)
{
    return tt_tag(tt_signature_digest(signature), signature->description);
}

#ifndef __CUDACC__
#define TT_SIGNATURE_TEXT_BYTES 128

/* Such as "allreduce". */
const char *tt_kind_name(tt_kind kind);

/* TT_KIND_COUNT for NULL, and for a name that no kind has. */
tt_kind tt_kind_named(const char *name);

/* Such as "allreduce(count=77, f32, sum)". Returns `text`. */
const char *tt_signature_describe(const tt_signature *signature,
                                  char text[TT_SIGNATURE_TEXT_BYTES]);
#endif

#endif
