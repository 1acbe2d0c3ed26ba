/* How the ranks of a long call agree on its number of channels: each publishes how many it can run
 * now, and all take the least. Only for a communicator on one machine.
 *
 * A rank whose kernels stand in for this executor can make no offer, since a graph runs without the
 * library. It withdraws for good instead, and calls with it then use one channel.
 * tests/host/offers.pml is a model. */
#ifndef TT_HOST_OFFERS_H
#define TT_HOST_OFFERS_H

#include "control/team.h"

#define TT_UNDECIDED 0

size_t tt_offers_bytes(int ranks);

/* Returns the offer's number, or 0 if this rank has withdrawn. */
uint64_t tt_offer_make(const tt_team *team, const tt_signature *call, int channels);

/* The number of channels; or TT_UNDECIDED, and a rank that has yet to make its offer. */
int tt_offer_settle(const tt_team *team, const tt_signature *call, uint64_t number, int *awaited);

void tt_offers_withdraw(const tt_team *team);

#endif
