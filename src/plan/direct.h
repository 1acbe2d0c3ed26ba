/* The phases in which every rank sends straight to every other. A one-shot plan has one of them,
 * and a two-shot plan two. */
#ifndef TT_PLAN_DIRECT_H
#define TT_PLAN_DIRECT_H

#include "plan/builder.h"

/* Sends input block p to each other rank p. */
void tt_direct_scatter(tt_builder *builder, tt_form form, unsigned flags);

/* In these two, `to_others` says that the messages were sent with tt_builder_to_others. */

/* Opens a step that combines this rank's input `block` with a message from each other rank, in
 * rank order. The caller adds the destinations. */
void tt_direct_combine(tt_builder *builder, int block, unsigned flags, bool to_others);

/* Both of the above, for a reduction in which rank p sums block p, in stages 0 and 1. */
void tt_direct_sum_own_block(tt_builder *builder, unsigned flags);

/* Receives output block p from each other rank p. */
void tt_direct_gather(tt_builder *builder, bool to_others);

#endif
