/* How the ranks of a shrink agree on the survivors: without a leader, and in the same way on one
 * machine and on several. tests/health/agreement.pml is a model of it.
 *
 * A rank's view is everybody who is not out: gone, marked or silent. Once they have all said that
 * they take part, it votes for that view; once they have all voted for it, it is sure; once they
 * are all sure, it commits. Before it votes, it marks those whom it finds silent, so views only
 * lose ranks, and come to be the same everywhere. A commit binds all who still have that voter in
 * view: they cannot have decided otherwise, as that would have taken its vote.
 *
 * A view must outnumber the ranks outside it that could still commit. A rank has sent its marks
 * before it is sure, so they arrive before the notice of its end or resignation. So two disjoint
 * views cannot both have a majority, and a partition cannot leave two jobs. */
#ifndef TT_HEALTH_AGREEMENT_H
#define TT_HEALTH_AGREEMENT_H

#include "control/team.h"

typedef struct tt_agreement tt_agreement;

/* `value` is this rank's input; the survivors learn the least of theirs. NULL if memory is short.
 * The caller frees the result. */
tt_agreement *tt_agreement_create(const tt_team *team, uint64_t value,
                                  bool (*is_silent)(const void *context, int rank),
                                  const void *context);

typedef enum {
    TT_AGREEMENT_OPEN,        /* `ranks` are those that it waits for */
    TT_AGREEMENT_DECIDED,     /* `ranks` are the survivors */
    TT_AGREEMENT_NO_MAJORITY, /* `ranks` could form another job; it may be advanced again later */
    TT_AGREEMENT_EXCLUDED     /* this rank has been marked, or reported dead */
} tt_agreement_state;

typedef struct {
    tt_rank_set ranks;
    uint64_t least_value;
} tt_agreement_result;

/* Votes as far as it can without waiting. This rank is woken when another votes. */
tt_agreement_state tt_agreement_advance(tt_agreement *agreement, tt_agreement_result *result);

#endif
