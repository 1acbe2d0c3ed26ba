/* One symbolic run. It uses real layouts whose chunk is one unit, so a piece is one value. */
#ifndef TESTS_PLAN_CHECKER_RUN_H
#define TESTS_PLAN_CHECKER_RUN_H

#include "plan/checker/check.h"
#include "plan/checker/trees.h"

/* Positions count through all parts, also in a buffer that holds only one of them. So the input
 * and the output at one position are the memory that a call in place shares. */
typedef struct {
    tt_tree tree;      /* whose inputs it holds; for data that is only moved, its origin */
    uint32_t position; /* that those inputs had */
    uint32_t hops;     /* the most messages that any of them has passed through */
} tt_value;

typedef struct {
    tt_value value;
    uint32_t rounds; /* 1 + the round that wrote it */
    uint8_t form;
} tt_scratch_value;

typedef struct tt_check_message {
    struct tt_check_message *next;
    uint32_t round;
    uint32_t length;
    uint32_t hops; /* in the longest chain of messages that it ends */
    uint8_t form;
    /* tt_check_arrived_words, and then `length` values. */
    _Alignas(uint64_t) unsigned char payload[];
} tt_check_message;

/* A multicast is one copy for each reader, and needs room in all their lanes. */
typedef struct {
    tt_check_message *first;
    tt_check_message *last;
    uint32_t slots_taken;
} tt_check_lane;

typedef struct {
    const tt_plan *plan;
    tt_layout layout;
    tt_extent *parts;
    uint32_t rounds;
    uint32_t tick;
    uint32_t next_step;
    uint8_t *history; /* per position: what has happened to the input and the output there */
    tt_scratch_value *scratch;
    uint32_t *hops; /* per position of the output; a barrier has just one */
    uint64_t *arrived;
    tt_tree *inputs; /* what each of the call's inputs holds */
    uint32_t input_count;
} tt_check_rank;

typedef struct {
    tt_kind kind;
    int ranks;
    const tt_shares *shares; /* only its `terms`, `total` and `is_exact` are trusted */
    tt_check_case sizes;
    uint32_t positions;
    uint32_t depth;
    tt_check_rank *by_rank;
    tt_check_lane *lanes;
    size_t in_flight;
    tt_trees trees;
    tt_tree *results; /* per position: the order in which it was reduced, or 0 */
    tt_tree *parts;   /* one value of each of the running step's sources */
    tt_value *values; /* the running step's result */
} tt_check_run;

/* One step of one rank, in one round. */
typedef struct {
    tt_check_rank *rank;
    const tt_step *step;
    const tt_operand *sources;
    const tt_operand *destinations;
    uint32_t round;
    uint32_t length;
} tt_check_event;

/* In a barrier or a sum over terms: one bit for each rank that is known to have arrived. */
static inline size_t tt_check_arrived_words(const tt_check_run *run)
{
    return run->kind == TT_BARRIER || run->shares ? TT_DIVIDE_UP((size_t)run->ranks, 64) : 0;
}

/* ---- lanes.c ---- */

tutti_status tt_check_lanes_open(tt_check_run *run);
void tt_check_lanes_close(tt_check_run *run);

/* Whether all the step's messages are there, and there is room for all that it sends. */
bool tt_check_lanes_ready(const tt_check_run *run, const tt_check_event *event);

/* Checks the headers of the step's messages, which stay in their lanes. */
tutti_status tt_check_lanes_receive(tt_check_run *run, const tt_check_event *event);
const tt_value *tt_check_lanes_values(const tt_check_run *run, const tt_check_event *event,
                                      tt_operand source);

/* Sends the run's `values`, and then releases the messages that the step received. */
tutti_status tt_check_lanes_send(tt_check_run *run, const tt_check_event *event);

tutti_status tt_check_lanes_drained(const tt_check_run *run);

/* ---- data.c ---- */

/* Once the trees are open. */
tutti_status tt_check_data_open(tt_check_run *run);

/* Works out the run's `values` from the step's sources, and stores them in its own destinations. */
tutti_status tt_check_data_step(tt_check_run *run, const tt_check_event *event);

/* A rank that has run all its steps has its whole result. */
tutti_status tt_check_data_done(const tt_check_run *run, const tt_check_rank *rank);

#endif
