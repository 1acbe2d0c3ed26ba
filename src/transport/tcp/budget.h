/* The descriptors that all TCP transports of this process may hold: about half of its limit. Past
 * one mark, connections are retired; past a higher one, none is dialled; and at the budget, none is
 * accepted. So a process that dials as much as it may can still accept. Any thread. */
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

/* One descriptor, if the process has fewer than `mark`. Closes pooled sockets to make room. */
bool tt_budget_take(tt_budget_mark mark);

/* One that was taken is no longer in use: it will be pooled or closed. Comes before every return.
 */
void tt_budget_retire(void);
void tt_budget_return(void);

bool tt_budget_has_reached(tt_budget_mark mark);

/* Whether more should be retired. */
bool tt_budget_is_exceeded(void);

/* Whether one communicator with so many holds a large part of the budget. */
bool tt_budget_is_large(int descriptors);

#endif
