/* The sum a + (b + (c + d)) with which a term closes several subtrees, like the carries of a
 * counter. */
#ifndef TT_REDUCE_CARRY_H
#define TT_REDUCE_CARRY_H

#include "reduce/reduce.h"

#define TT_MAX_CARRY 17 /* a term, and a subtree for each level of the deepest tree */

/* One source is copied as it is. The sum of several is left in the accumulator's type. */
typedef struct {
    const void *sources[TT_MAX_CARRY];
    bool wide[TT_MAX_CARRY]; /* it is a partial sum, and not a term */
    int source_count;
    void *destination; /* may be the first source, if both have one width */
} tt_carry;

/* `op` is built in. Terms are multiplied by `scalar`, unless that is NULL. */
void tt_carry_combine(const tt_arithmetic *arithmetic, const tt_carry *carry, tutti_dtype type,
                      tutti_op op, const void *scalar, size_t count);

#endif
