/* Test data whose reduction is known exactly, for any type, operator and number of ranks (float
 * products: up to PATTERN_PERIOD). It repeats, so that writing and checking it cost no more than a
 * copy. Element i of rank r is the pattern's element `position + i`; moving the position gives new
 * data. */
#ifndef COMMON_PATTERN_H
#define COMMON_PATTERN_H

#include <stdbool.h>

#include "tutti.h"

/* A prime, so that no usual block size hides a misplaced block. */
#define PATTERN_PERIOD 2039

/* In place of a rank: the reduction over all ranks. */
#define PATTERN_REDUCED (-1)

typedef struct {
    size_t width;
    /* Two periods each, so that a whole period can be read from any position. */
    unsigned char inputs[2 * PATTERN_PERIOD * sizeof(uint64_t)];
    unsigned char reduced[2 * PATTERN_PERIOD * sizeof(uint64_t)];
} pattern;

bool is_integer_type(tutti_dtype type);

void pattern_init(pattern *data, tutti_dtype type, tutti_op op, int ranks);
void pattern_write(const pattern *data, int rank, size_t position, void *buffer, size_t count);

/* How many leading elements of the buffer are right. */
size_t pattern_match(const pattern *data, int rank, size_t position, const void *buffer,
                     size_t count);

#endif
