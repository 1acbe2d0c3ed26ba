/* One sum over terms on one rank, from its description to the comparison with the reference. */
#ifndef TESTS_SUPPORT_TERMS_CASE_H
#define TESTS_SUPPORT_TERMS_CASE_H

#include "support/case.h"
#include "support/ranks.h"

/* The same on all ranks. */
typedef struct {
    size_t terms[RANKS_LIMIT];
    tutti_dtype type;
    tutti_op op;
    size_t count; /* of the output */
    bool scatters;
    case_premul premul;
    /* A bit for each rank. */
    uint64_t accumulating;
    uint64_t in_place; /* in one of its terms, unless it accumulates */
    uint64_t misaligned;
    uint64_t seed;
} terms_spec;

typedef struct terms_case terms_case;

terms_case *terms_prepare(tutti_comm *comm, const terms_spec *spec, const test_memory *memory);

/* New terms in the same buffers. */
void terms_refill(terms_case *self, uint64_t seed);

/* The part of the call that cannot be in a group: an accumulating rank adds its terms. */
void terms_accumulate(terms_case *self);

tutti_status terms_issue(terms_case *self);

/* Ends the test if the result is wrong, or if any other byte has changed. */
void terms_verify(terms_case *self);

void terms_free(terms_case *self);

/* All of the above. Several cases run as one group, with a request if `async`. */
void terms_run(tutti_comm *comm, const terms_spec *specs, size_t count, bool async,
               const test_memory *memory);

/* Each with one term, with regular shares, and with others, directly and through accumulators. */
void terms_run_every_type_and_operator(tutti_comm *comm, const test_memory *memory);

/* Any valid case, whose terms have up to about `max_bytes` in all. */
terms_spec terms_draw(uint64_t *random, int ranks, size_t max_bytes);

/* Equal shares of `total`, but for one more on the first ranks. */
terms_spec terms_divided(size_t total, int ranks, tutti_dtype type, tutti_op op, size_t count);

#endif
