/* Writes a plan in the kernels' form. */
#ifndef TT_GPU_EXEC_TRANSLATE_H
#define TT_GPU_EXEC_TRANSLATE_H

#include "gpu/kernel/types.h"
#include "plan/plan.h"

typedef struct {
    tt_gpu_plan *plan;        /* the caller frees it */
    tt_gpu_operand *operands; /* within it; the caller fills in their FIFOs */
    size_t bytes;
    uint32_t max_operands;  /* of a step group */
    uint32_t max_sources;   /* of a step */
    uint32_t proxied_width; /* the most of a step group's messages that go through the proxy */
} tt_gpu_translation;

/* Steps are joined up to this `proxied_width`, which all channels can have at once. */
#define TT_GPU_JOINED_WIDTH 8

/* `head` has all but the counts. Messages between machines are always proxied. */
tutti_status tt_gpu_translate(const tt_plan *plan, tt_gpu_plan head, bool all_proxied,
                              tt_gpu_translation *image);

#endif
