/* What ranks must agree on about a call. */
#ifndef TT_BASE_SIGNATURE_H
#define TT_BASE_SIGNATURE_H

#include "base/types.h"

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

typedef struct {
    uint64_t number; /* from 1: among the collectives, or among the sends of one directed pair */
    uint64_t count;  /* as the caller gave it; variable sizes: the total, or 0 for all-to-all */
    uint32_t detail; /* variable sizes: a digest of them; a list: 1 + the tensor's index */
    int32_t root;    /* or the peer of a send or receive; 0 if there is neither */
    uint8_t kind;    /* tt_kind */
    uint8_t type;    /* tutti_dtype */
    uint8_t op;      /* tutti_op or TT_OP_PREMUL_SUM; 0 where nothing is reduced */
    uint8_t unused[5];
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

/* The signature as the one word that each message carries; a send and its receive get the same.
 * The size is added last, so the difference of two tags that agree on all else is the difference of
 * their sizes. A variable-size all-to-all adds the bytes of the part that the message belongs to.
 */
TT_SHARED_INLINE uint64_t tt_signature_tag(const tt_signature *signature)
{
    tt_kind kind = (tt_kind)signature->kind;
    uint64_t what = TT_SEND;
    if (tt_kind_is_collective(kind))
        what = kind | (uint64_t)signature->root << 12 | (uint64_t)signature->detail << 32;
    if (tt_kind_reduces(kind))
        what |= (uint64_t)signature->type << 4 | (uint64_t)signature->op << 8;
    return tt_mix(tt_mix(what) + signature->number) + tt_signature_bytes(signature);
}

#ifndef __CUDACC__
#define TT_SIGNATURE_TEXT_BYTES 128

/* Such as "allreduce". */
const char *tt_kind_name(tt_kind kind);

/* Such as "allreduce(count=77, f32, sum)". Returns `text`. */
const char *tt_signature_describe(const tt_signature *signature,
                                  char text[TT_SIGNATURE_TEXT_BYTES]);
#endif

#endif
