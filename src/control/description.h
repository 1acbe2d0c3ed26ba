/* The text behind the descriptions in a rank's calls (base/tag.h), for messages about them. */
#ifndef TT_CONTROL_DESCRIPTION_H
#define TT_CONTROL_DESCRIPTION_H

#include "control/state.h"

/* Any thread. False if the rank has not used it, or no longer remembers it. */
bool tt_description_find(const tt_rank_state *state, uint32_t digest, tt_description *found);

/* For the thread that adds descriptions. */
bool tt_description_is_known(const tt_rank_state *state, uint32_t digest);

/* Adds one that is not known yet, in place of the oldest. */
void tt_description_add(tt_rank_state *state, const tt_description *description);

/* Appends " on float32 of shape (2, 3)", or nothing for a digest of 0. */
void tt_text_add_description(tt_text *text, const tt_rank_state *state, uint32_t digest);

#endif
