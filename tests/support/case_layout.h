/* Which parts a case's buffers hold, and where. */
#ifndef TESTS_SUPPORT_CASE_LAYOUT_H
#define TESTS_SUPPORT_CASE_LAYOUT_H

#include "support/case.h"

typedef enum { SIDE_IN, SIDE_OUT, SIDE_COUNT } case_side;

typedef struct {
    const char *name;
    bool per_rank[SIDE_COUNT];  /* the side has a part for each rank, and otherwise one part */
    bool root_only[SIDE_COUNT]; /* other ranks do not use the side */
    bool reduces;
    bool varies;
} case_traits;

const case_traits *case_traits_of(case_kind kind);

#define CASE_MAX_RANKS 64

/* In elements. */
typedef struct {
    int parts;
    size_t counts[CASE_MAX_RANKS];
    size_t offsets[CASE_MAX_RANKS];
    size_t extent;
} case_layout;

void case_layout_of(case_layout *layout, const case_spec *spec, case_side side, int rank, int size);

#endif
