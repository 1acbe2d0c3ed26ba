/* The second half of writing a plan for a sum over terms.
 *
 * An algorithm writes an outline, in which each TT_IN operand stands for one of this rank's
 * subtrees, already added up. Here the steps that add them up are put in, a piece at a time and
 * where possible straight into the message, so that no sum of whole vectors is ever stored.
 *
 * With `sums_first`, a round instead starts by adding them all up into scratch memory. That takes
 * more traffic but fewer steps, and leaves sends that only copy. */
#ifndef TT_PLAN_LOCAL_SUMS_H
#define TT_PLAN_LOCAL_SUMS_H

#include "plan/builder.h"

/* Writes the plan for the builder's `outline`. */
void tt_local_sums_write(tt_builder *builder);

#endif
