/* Seeded random numbers, and inputs that make a wrong reduction show. */
#ifndef TESTS_SUPPORT_DATA_H
#define TESTS_SUPPORT_DATA_H

#include "support/reference.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* `state` starts as the seed. */
uint64_t random_next(uint64_t *state);
size_t random_below(uint64_t *state, size_t limit);
bool random_one_in(uint64_t *state, size_t odds);
#define RANDOM_PICK(state, array) ((array)[random_below(state, COUNT_OF(array))])

/* A seed of its own for each `key`. */
uint64_t random_fork(uint64_t seed, uint64_t key);

typedef enum {
    /* Each index draws one theme for all ranks: special values, ties, cancellation, subnormals,
     * overflow, or any bits. Order and rounding decide the results. */
    DATA_HARD,
    /* Floats are small whole numbers, which sum to the same bits in any order. */
    DATA_EXACT
} data_kind;

/* A pure function, so that each rank can work out every other's input. */
uint64_t data_element(data_kind kind, tutti_dtype type, uint64_t seed, int rank, size_t index);

#endif
