/* Gives the ranks of one machine the same answer to their nth ask for newcomers. None waits for
 * another, and while nobody is announced none writes to memory that the others read.
 * tests/comm/asks.pml is a model of it. */
#ifndef TT_BOOTSTRAP_GROW_ASKS_H
#define TT_BOOTSTRAP_GROW_ASKS_H

#include "control/team.h"

/* Any thread. The first ask that no rank has yet answered will admit. */
void tt_asks_announce(const tt_team *team);

/* Whether the ask with this number, from 1, admits. After a yes, no rank asks before the reset. */
bool tt_asks_answer(const tt_team *team, uint64_t ask);

/* Once all ranks have had a yes. */
void tt_asks_reset(const tt_team *team);

#endif
