/* The totals that an executor reports for tutti_stats. Plain data, which kernels may share. */
#ifndef TT_STATS_TOTALS_H
#define TT_STATS_TOTALS_H

#include "base/signature.h"
#include "plan/step.h"

#define TT_MAX_CHANNELS 256

/* A step's primitive is the sum of what it does. */
enum {
    TT_RECEIVES = 1, /* some source is another rank's */
    TT_REDUCES = 2,
    TT_COPIES = 4, /* some destination is this rank's own */
    TT_SENDS = 8,  /* some destination is another rank's */
    TT_PRIMITIVES = 16
};

/* `operands` are the step's own. */
TT_SHARED_INLINE unsigned tt_step_primitive(const tt_step *step, const tt_operand *operands)
{
    const tt_operand *destinations = operands + step->source_count;
    unsigned primitive = tt_step_copies(step, operands) ? 0 : TT_REDUCES;
    for (uint32_t i = 0; i < step->source_count; i++)
        primitive |= operands[i].space >= TT_PEER ? TT_RECEIVES : 0;
    for (uint32_t i = 0; i < step->destination_count; i++)
        primitive |= destinations[i].space >= TT_PEER ? TT_SENDS : TT_COPIES;
    return primitive;
}

typedef enum {
    TT_VIA_SHM, /* host memory */
    TT_VIA_TCP,
    TT_VIA_FABRIC,
    TT_VIA_GPU, /* GPU memory, on one device or mapped between two */
    TT_VIA_COUNT
} tt_via;

typedef struct {
    uint64_t calls;
    uint64_t bytes;
    uint64_t time;
} tt_total;

typedef struct {
    tt_total operations[TT_KIND_COUNT]; /* time in nanoseconds */
    uint64_t sent[TT_VIA_COUNT];        /* bytes */
    uint64_t received[TT_VIA_COUNT];
    uint64_t *waited; /* per rank, nanoseconds */

    /* With TUTTI_PROFILE; time in cycles. */
    tt_total primitives[TT_PRIMITIVES]; /* the bytes of one destination; without the waits */
    tt_total channels[TT_MAX_CHANNELS]; /* waits */
} tt_totals;

#endif
