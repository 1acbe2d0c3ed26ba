/* The descriptors that all TCP links of this process may hold: about half of its limit. Past a
 * mark, lines are retired; past a higher one, none is dialled; and at the budget, callers are
 * turned away. So a process that dials as much as it may can still answer. Any thread. */
#ifndef TT_TRANSPORT_TCP_BUDGET_H
#define TT_TRANSPORT_TCP_BUDGET_H

#include <stdbool.h>

/* In eighths of the budget. */
typedef enum {
    TT_BUDGET_STRIPE = 3,
    TT_BUDGET_KEEP = 6,
    TT_BUDGET_DIAL = 7,
    TT_BUDGET_ACCEPT = 8,
    TT_BUDGET_ANY /* never refused */
} tt_budget_mark;

/* Reads the limit afresh. */
void tt_budget_measure(void);

/* One descriptor, if the process has fewer than `mark`. */
bool tt_budget_take(tt_budget_mark mark);

/* One that was taken will be returned soon. This comes before every return. */
void tt_budget_retire(void);
void tt_budget_return(void);

bool tt_budget_has_reached(tt_budget_mark mark);

/* Whether more should be promised. */
bool tt_budget_is_exceeded(void);

/* Whether one communicator with so many holds a large part of the budget. */
bool tt_budget_is_large(int descriptors);

#endif
