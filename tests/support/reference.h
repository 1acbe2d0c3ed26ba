/* The numerics contract, one element at a time. It shares no code with the library. Values travel
 * as their bits, in the low end of a uint64_t. */
#ifndef TESTS_SUPPORT_REFERENCE_H
#define TESTS_SUPPORT_REFERENCE_H

#include <stdbool.h>

#include "tutti.h"

#define TYPE_COUNT (TUTTI_F8E5M2 + 1)
#define OP_COUNT (TUTTI_WRAPPING_AVG + 1)

typedef struct {
    const char *name;
    size_t size;
    bool is_signed;    /* for integers */
    int exponent_bits; /* 0 for integers */
    int fraction_bits;
    uint64_t largest; /* finite value of a float */
    uint64_t nan;     /* the canonical one */
    tutti_dtype accumulator;
} type_facts;

const type_facts *facts_of(tutti_dtype type);
bool type_is_float(tutti_dtype type);
bool type_takes_op(tutti_dtype type, tutti_op op);

uint64_t element_get(const void *array, size_t index, tutti_dtype type);
void element_set(void *array, size_t index, tutti_dtype type, uint64_t bits);

/* For floats. Encoding rounds to nearest even, saturates fp8 and gives the canonical NaN. */
double reference_decode(tutti_dtype type, uint64_t bits);
uint64_t reference_encode(tutti_dtype type, double value);

/* The true mean of integers, toward zero, as if the ranks beyond `count` gave 0. */
bool is_integer_average(tutti_dtype type, tutti_op op);
uint64_t reference_mean(tutti_dtype type, const uint64_t *inputs, int count, int ranks);

/* The steps of any other reduction: inputs to accumulators, those to one, and that to a result. */
uint64_t reference_widen(tutti_dtype type, uint64_t bits);
uint64_t reference_tree(tutti_dtype type, tutti_op op, const uint64_t *accumulators, int count);
uint64_t reference_finish(tutti_dtype type, tutti_op op, uint64_t accumulator, int ranks);

/* An input times a pre-multiplier, as an accumulator. */
uint64_t reference_scale(tutti_dtype type, uint64_t bits, uint64_t scalar);

/* A whole reduction of one element per rank. `scalars` is NULL, or each rank's pre-multiplier. */
uint64_t reference_reduce(tutti_dtype type, tutti_op op, const uint64_t *inputs,
                          const uint64_t *scalars, int ranks);

#endif
