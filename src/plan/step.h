/* The one kind of step that every algorithm is written in. Kernels read these too.
 *
 * A call's buffers are cut into blocks, and the call runs in rounds, each of which handles one
 * piece of every block (plan/layout.h). An executor counts ticks; in tick t it runs the plan's
 * steps in order, each on round t - lag. A step waits for all its messages, and for room to send,
 * before it does anything. */
#ifndef TT_PLAN_STEP_H
#define TT_PLAN_STEP_H

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

typedef enum {
    TT_IN,      /* a block of the caller's input, or of one of them; never a destination */
    TT_OUT,     /* a block of the caller's output */
    TT_SCRATCH, /* a private block that lasts for one round */
    TT_PEER,    /* the next message from, or to, rank `index` */
    TT_ALL      /* as a destination, one message that every other rank reads;
                 * as a source, the next such message from rank `index` */
} tt_space;

typedef enum {
    TT_RAW,     /* one input to a reduction; outside TT_IN it is wide if pre-multiplied */
    TT_PARTIAL, /* several inputs combined, in the accumulator's type */
    TT_FINAL    /* a finished result, or data that is only moved */
} tt_form;

typedef struct {
    uint32_t index; /* a block or a rank */
    uint8_t space;  /* tt_space */
    uint8_t form;   /* tt_form; all destinations of a step have the same */
    uint16_t input; /* for TT_IN in a sum over terms: which of the call's inputs */
} tt_operand;

enum {
    /* Zero copy: receivers may read the step's message straight from this rank's buffer, at any
     * time until they consume it. That buffer is the step's only source if it is TT_IN or TT_OUT,
     * and otherwise its TT_OUT destination. */
    TT_STEP_ZERO_COPY = 1,
    /* The same, unless the call is in place. */
    TT_STEP_ZERO_COPY_OUT_OF_PLACE = 2
};

/* Unless tt_step_copies, a step combines its sources as the canonical tree over their positions. No
 * message lane appears twice among its sources or among its destinations, and a TT_OUT destination
 * comes first. */
typedef struct {
    uint32_t first_operand; /* its sources, then its destinations */
    uint32_t source_count;
    uint32_t destination_count;
    uint32_t block;   /* its length is that of the pieces of blocks [block, block + span) ... */
    uint32_t span;    /* (each operand covers `span` blocks from its own index) */
    uint8_t measured; /* ... in this buffer, TT_IN or TT_OUT, which matters for variable sizes */
    uint8_t lag;
    uint8_t flags;
    bool never_joins; /* the step before it: see tt_plan's `joins_steps` */
} tt_step;

/* `operands` are the step's own. The reduction of a single input is a copy of it, NaN payloads
 * included, unless the executor has to pre-multiply or round it. */
TT_SHARED_INLINE bool tt_step_copies(const tt_step *step, const tt_operand *operands)
{
    return step->source_count == 1 &&
           (operands[0].form == operands[1].form ||
            (operands[0].form == TT_RAW && operands[1].form == TT_FINAL));
}

#endif
