/* The loop behind every kernel: a single pass that reads a block of each source, combines the
 * blocks as the canonical tree, and writes the result to each destination. All of a block's loads
 * come before its stores, which makes it safe in place. */
#ifndef TT_REDUCE_LOOP_H
#define TT_REDUCE_LOOP_H

#include "reduce/operators.h"
#include "reduce/reduce.h"

#define BLOCK_VECTORS 4
#define BLOCK_BYTES ((size_t)BLOCK_VECTORS * VECTOR_BYTES)
#define MAX_ACCUMULATORS 8 /* leaves half of AVX2's registers for loads and constants */
#define MAX_SUBTREES 30    /* one per bit of a source count */

#define PREFETCH_DISTANCE 1024

/* The processor's own prefetcher stops at each page, and does not run far enough ahead for lines in
 * another core's cache. Lines past `end` are left alone: their owner may be writing them. */
INLINE void prefetch_ahead(const void *source, size_t at, size_t distance, size_t end)
{
    __builtin_prefetch((const char *)source + TT_MIN(at + distance, end - 1));
}

/* The first four are constants in each kernel. */
typedef struct {
    tutti_dtype type;
    tutti_op op;
    int leaves;   /* sources that are combined in registers: 2 or 4 */
    int vectors;  /* of each source */
    size_t bytes; /* of each vector: a piece */
    size_t at;
    vec operand; /* a minimum's inversion, or an average's divisor */
} block;

/* An edge has any length, and is processed a piece at a time (vector.h). A middle is a multiple of
 * BLOCK_BYTES, and starts aligned in destinations[0] if that is streamed. */
typedef enum { EDGE, MIDDLE } region;

INLINE block block_first(tutti_dtype type, tutti_op op, region kind,
                         const tt_combination *combination, size_t at)
{
    block b = {.type = type, .op = op, .leaves = 2, .vectors = 1, .bytes = VECTOR_BYTES, .at = at};
    if (kind == MIDDLE) {
        b.leaves = op == TUTTI_SUM ? 4 : 2;
        b.vectors = TT_MIN(BLOCK_VECTORS, MAX_ACCUMULATORS / format_spread(type));
    }
    if (op == TUTTI_MIN)
        b.operand = operator_min_inversion(combination->type, combination->op);
    else if (op == TUTTI_SUM && tt_dtype_is_float(type) && combination->op == TUTTI_AVG)
        b.operand = divisor_operand(type, combination->ranks);
    return b;
}

INLINE size_t piece_bytes(region kind, size_t left)
{
    return kind == MIDDLE || left >= VECTOR_BYTES ? VECTOR_BYTES : TT_MIN(left, PIECE_BYTES);
}

INLINE int block_accumulators(block b)
{
    return b.vectors * format_spread(b.type);
}

INLINE void block_load(block b, vec *wide, const void *source, int vector)
{
    const char *from = (const char *)source + b.at + (size_t)vector * VECTOR_BYTES;
    if (b.type == TUTTI_F16 && b.vectors > 1) {
        vec_widen_f16(wide, from); /* straight from memory, it needs no shuffle */
        return;
    }
    vec packed = vec_load_piece(from, b.bytes);
    format_unpack(b.type, wide, b.op == TUTTI_MIN ? packed ^ b.operand : packed);
}

INLINE void block_apply(block b, vec *result, const vec *other, int accumulators)
{
    UNROLLED
    for (int a = 0; a < accumulators; a++)
        result[a] = operator_apply(b.type, b.op, result[a], other[a]);
}

/* Combines the first source, or the first two, into `result`. If `fresh`, it overwrites
 * `result`. */
INLINE void block_take(block b, vec *result, const void *const *sources, bool two, bool fresh)
{
    int spread = format_spread(b.type);
    UNROLLED
    for (int v = 0; v < b.vectors; v++, result += spread) {
        vec first[MAX_SPREAD];
        vec second[MAX_SPREAD];
        vec *taken = fresh ? result : first;
        block_load(b, taken, sources[0], v);
        if (two) {
            block_load(b, second, sources[1], v);
            block_apply(b, taken, second, spread);
        }
        if (!fresh)
            block_apply(b, result, taken, spread);
    }
}

INLINE void block_combine_leaves(block b, vec *result, const void *const *sources, int count)
{
    if (TT_UNLIKELY(count == 1)) {
        block_take(b, result, sources, false, true);
        return;
    }
    block_take(b, result, sources, true, true);
    if (b.leaves == 4 && count >= 4)
        block_take(b, result, sources + 2, true, false);
    else if (b.leaves == 4 && count == 3)
        block_take(b, result, sources + 2, false, false);
}

/* Finished subtrees go on a stack and merge like the carries of a binary counter; the last merges
 * with all that remain. Every operator commutes, up to which NaN comes out, so only the grouping
 * matters. */
INLINE void block_combine(block b, vec *result, const void *const *sources, int count)
{
    vec subtrees[MAX_SUBTREES][MAX_ACCUMULATORS];
    int waiting = 0;
    for (unsigned done = 1;; done++, sources += b.leaves, count -= b.leaves) {
        block_combine_leaves(b, result, sources, count);
        bool last = count <= b.leaves;
        for (unsigned carry = done; waiting > 0 && (last || !(carry & 1)); carry >>= 1)
            block_apply(b, result, subtrees[--waiting], block_accumulators(b));
        if (last)
            return;
        UNROLLED
        for (int a = 0; a < block_accumulators(b); a++)
            subtrees[waiting][a] = result[a];
        waiting++;
    }
}

/* Leaves b.vectors vectors to store at the start of `values`. */
INLINE void block_finish(block b, vec *values, const tt_combination *combination)
{
    UNROLLED
    for (int v = 0; v < b.vectors; v++)
        values[v] ^= b.op == TUTTI_MIN ? b.operand : (vec){0};
    if (tt_dtype_is_float(b.type) && (format_spread(b.type) > 1 || combination->final)) {
        int count = block_accumulators(b);
        bool suspect; /* found in each branch, or gcc spills a second copy of the values */
        if (b.op == TUTTI_SUM && TT_UNLIKELY(combination->op == TUTTI_AVG)) {
            floats_divide(b.type, values, count, combination->ranks, b.operand);
            suspect = floats_may_hold_nans(b.type, values, count);
        } else {
            suspect = floats_may_hold_nans(b.type, values, count);
        }
        if (TT_UNLIKELY(suspect))
            floats_make_nans_canonical(b.type, values, count);
    }
    UNROLLED
    for (int v = 0; v < b.vectors; v++)
        values[v] = format_pack(b.type, values + (ptrdiff_t)v * format_spread(b.type));
}

INLINE void block_store(block b, const vec *values, void *destination, bool streaming)
{
    char *to = (char *)destination + b.at;
    UNROLLED
    for (int v = 0; v < b.vectors; v++, to += b.bytes) {
        if (streaming)
            vec_store_streaming(to, values[v]);
        else
            vec_store_piece(to, b.bytes, values[v]);
    }
}

INLINE void loop_tree(tutti_dtype type, tutti_op op, region kind, const tt_combination *given,
                      size_t at, size_t end, bool streaming)
{
    tt_combination combination = *given; /* a copy, which no store can alias */
    for (block b = block_first(type, op, kind, given, at); b.at < end;
         b.at += b.vectors * b.bytes) {
        vec values[MAX_ACCUMULATORS];
        b.bytes = piece_bytes(kind, end - b.at);
        block_combine(b, values, combination.sources, combination.source_count);
        block_finish(b, values, &combination);
        if (TT_UNLIKELY(streaming))
            block_store(b, values, combination.destinations[0], true);
        for (int d = streaming; d < combination.destination_count; d++)
            block_store(b, values, combination.destinations[d], false);
    }
}

/* A final result of two sources in one or two destinations, where a block is so little work that
 * the tree's bookkeeping would show. It is a copy, which no store can alias. */
typedef struct {
    tt_combination combination;
    const void *sources[2];
    void *first;
    void *second; /* or NULL */
} pair;

INLINE pair pair_of(const tt_combination *given)
{
    return (pair){{.op = given->op, .ranks = given->ranks, .final = true},
                  {given->sources[0], given->sources[1]},
                  given->destinations[0],
                  given->destination_count == 2 ? given->destinations[1] : NULL};
}

INLINE void block_pair(block b, region kind, const pair *p, size_t distance, size_t end,
                       bool streaming)
{
    vec values[MAX_ACCUMULATORS];
    size_t prefetched = kind == MIDDLE ? b.vectors * (size_t)VECTOR_BYTES : 0;
    UNROLLED
    for (size_t line = 0; line < prefetched; line += TT_CACHE_LINE) {
        prefetch_ahead(p->sources[0], b.at + line, distance, end);
        prefetch_ahead(p->sources[1], b.at + line, distance, end);
    }
    block_take(b, values, p->sources, true, true);
    block_finish(b, values, &p->combination);
    if (TT_UNLIKELY(streaming))
        block_store(b, values, p->first, true);
    else
        block_store(b, values, p->first, false);
    if (p->second)
        block_store(b, values, p->second, false);
}

INLINE void loop_pair(tutti_dtype type, tutti_op op, region kind, const tt_combination *given,
                      size_t at, size_t end, bool streaming)
{
    pair p = pair_of(given);
    for (block b = block_first(type, op, kind, given, at); b.at < end;
         b.at += b.vectors * b.bytes) {
        b.bytes = piece_bytes(kind, end - b.at);
        block_pair(b, kind, &p, PREFETCH_DISTANCE, end, streaming);
    }
}

#endif
