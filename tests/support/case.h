/* One operation on one rank, from its description to the comparison with the reference. Outputs
 * start poisoned, and every byte outside the results must stay as it was: inputs, gaps and the
 * margins around the buffers. */
#ifndef TESTS_SUPPORT_CASE_H
#define TESTS_SUPPORT_CASE_H

#include "support/data.h"
#include "support/memory.h"

typedef enum {
    CASE_ALLREDUCE,
    CASE_REDUCE,
    CASE_REDUCE_SCATTER,
    CASE_REDUCE_SCATTERV,
    CASE_SCAN,
    CASE_EXSCAN,
    CASE_ALLGATHER,
    CASE_ALLGATHERV,
    CASE_ALLTOALL,
    CASE_ALLTOALLV,
    CASE_BROADCAST,
    CASE_GATHER,
    CASE_SCATTER,
    CASE_GATHERV,
    CASE_SCATTERV,
    CASE_BARRIER,
    CASE_SHIFT,           /* a group that sends to rank + root and receives from rank - root */
    CASE_ALLGATHER_ALLOC, /* last, as the only one that cannot be grouped */
    CASE_KIND_COUNT
} case_kind;

typedef enum { PREMUL_NONE, PREMUL_HOST_SCALAR, PREMUL_GPU_SCALAR } case_premul;

/* The same on all ranks, but for `misaligned`, `gaps` and (except in all-to-alls) `in_place`.
 * Fields that a kind has no use for are ignored. */
typedef struct {
    case_kind kind;
    tutti_dtype type;
    tutti_op op;
    size_t count; /* per rank; variable-size parts draw from 0 to this, and are often empty */
    int root;
    case_premul premul; /* replaces `op`; each rank has another scalar */
    data_kind data;
    bool in_place;
    bool misaligned; /* by a number of bytes that differs per rank and buffer */
    bool gaps;       /* variable-size parts lie apart and out of order */
    uint64_t seed;
} case_spec;

typedef struct op_case op_case;

bool case_kind_reduces(case_kind kind);

/* Allocates and fills the buffers. */
op_case *case_prepare(tutti_comm *comm, const case_spec *spec, const test_memory *memory);

/* New inputs and poison in the same buffers, as for another call or a graph's replay. */
void case_refill(op_case *self, uint64_t data_seed);

/* Makes the call. A pre-multiplying operator is destroyed again before this returns. */
tutti_status case_issue(op_case *self);

/* Ends the test with a description of the case and its first wrong byte, if there is one. */
void case_verify(op_case *self);

void case_free(op_case *self);

/* Verifies and frees. */
void case_finish(op_case *self);

/* Prepares and issues, which must succeed: for use in a group. */
op_case *case_start(tutti_comm *comm, const case_spec *spec, const test_memory *memory);

/* All of the above. */
void case_run(tutti_comm *comm, const case_spec *spec, const test_memory *memory);

/* The same for several cases, in one group. */
void case_run_group(tutti_comm *comm, const case_spec *specs, size_t count,
                    const test_memory *memory);

/* The buffers of an all-reduce, for tutti_allreduce_list. */
tutti_tensor case_tensor(const op_case *self);

/* Any valid case of a kind below `kind_limit`, with up to `max_bytes` per rank. Small sizes and
 * sizes next to powers of two are favoured. */
case_spec case_draw(uint64_t *random, case_kind kind_limit, int ranks, size_t max_bytes);

#endif
