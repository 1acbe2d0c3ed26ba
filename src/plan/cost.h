/* Predicts a call's time from its plans. It uses only integers and inputs that all ranks share, so
 * every rank gets the same figure. */
#ifndef TT_PLAN_COST_H
#define TT_PLAN_COST_H

#include "plan/planner.h"
#include "plan/profile.h"

/* For a vector or part of `bytes`, whose accumulators are `widening` times as large as its
 * elements. Picoseconds; UINT64_MAX if the plan does not fit the messages. */
uint64_t tt_cost_predict(const tt_profile *profile, const tt_link_costs *costs, uint64_t bytes,
                         unsigned widening);

/* What the busiest machine's NIC sends or receives, whichever is more. */
uint64_t tt_cost_wire_bytes(const tt_profile *profile, uint64_t bytes, unsigned widening);

#endif
