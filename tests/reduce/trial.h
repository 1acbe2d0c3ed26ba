/* Runs one combination on every instruction set that this processor has, in buffers next to guard
 * pages, and compares each result with the reference. */
#ifndef TESTS_REDUCE_TRIAL_H
#define TESTS_REDUCE_TRIAL_H

#include "reduce/reduce.h"
#include "support/data.h"

#define TRIAL_MAX_SOURCES 1100
#define TRIAL_MAX_DESTINATIONS 3
#define TRIAL_MAX_COUNT 8192

typedef enum { PLACE_AT_START, PLACE_AT_END, PLACE_BY_ELEMENT, PLACE_BY_BYTE, PLACE_COUNT } place;

typedef struct {
    tutti_dtype type;
    tutti_op op;
    int sources;
    size_t count;
    int other_destinations;
    int other_ranks; /* beyond the sources, for an average */
    bool partial;    /* not final */
    bool mixed;      /* some sources are wide */
    bool streaming;
    bool in_place; /* each destination is a source, if one has its width */
    bool scales;   /* tests `scale`, with source 1's first element as the scalar */
    place place;
    uint64_t seed;
    /* If set, gives each source's elements in place of seeded data; `mixed` then widens them all.
     */
    uint64_t (*element)(tutti_dtype type, int source, size_t index, uint64_t seed);
    /* If set, is called before each run with true, and after it with false. */
    void (*around)(bool before);
} trial;

void trial_run(const trial *self);

/* Varies everything but the type, operator, number of sources and count. */
trial trial_draw(uint64_t *random, tutti_dtype type, tutti_op op, int sources, size_t count);

/* Ends with NULL. The first call says which are skipped. */
const tt_arithmetic *const *available_isas(void);

#endif
