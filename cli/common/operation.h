/* The operations that can be timed: their buffers' shapes, their results and how to call them. */
#ifndef COMMON_OPERATION_H
#define COMMON_OPERATION_H

#include <stdbool.h>

#include "tutti.h"

/* Where it matters, the root is rank 0. */
typedef struct {
    tutti_comm *comm;
    int rank, ranks;
    int distance; /* from a sender to its receiver in a ring, at most `ranks` */
    void *in, *out;
    size_t count;         /* the elements in one part */
    const size_t *counts; /* `count`, once per rank */
    tutti_dtype type;
    tutti_op op;
    void *stream;
} call;

/* Whose input an output part holds. */
typedef enum { NO_DATA, FROM_ALL_REDUCED, FROM_EACH, FROM_ROOT, FROM_PREVIOUS } origin;

enum {
    PER_RANK_IN = 1,  /* the input has one part per rank */
    PER_RANK_OUT = 2, /* the output likewise */
    ONLY_ROOT_RECEIVES = 4,
    UP_TO_OWN_RANK = 8, /* a reduction leaves out the higher ranks */
    BELOW_OWN_RANK = 16 /* and this rank too, so rank 0 has no result */
};

typedef struct {
    const char *name;
    tutti_status (*issue)(const call *);
    origin origin;
    unsigned shape;
    int passes; /* a rank moves passes * (ranks - 1) / ranks of the size; all if 0 */
} operation;

const char *operation_name(int index);
const operation *operation_parse(const char *name);

/* Parses a positional argument as the operation. A second one is a usage error. */
void operation_take(const char *word, const operation **taken);

/* Bus bandwidth over algorithm bandwidth. */
double operation_bus_factor(const operation *self, int ranks);

#endif
