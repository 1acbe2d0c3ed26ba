/* What the chaos tool's files share. A job follows a schedule that is drawn from its seed: in each
 * trial its ranks do random work, suffer one fault, and shrink if they must. One more process, the
 * injector, sends the signals. Atomics are sequentially consistent: none is hot. */
#ifndef TESTS_HEALTH_CHAOS_H
#define TESTS_HEALTH_CHAOS_H

#include <stdatomic.h>

#include "support/jobs.h"

#define MAX_TRIALS 8
#define MAX_RANKS 16
#define MAX_MACHINES 4
#define PEER_TIMEOUT_SECONDS 1.5
#define TIMEOUT_SECONDS 3.0
#define NOBODY (-1)

typedef enum {
    FAULT_PAUSE,
    FAULT_BRIEF_STOP,
    FAULT_JOB_STOP,     /* all ranks, for longer than the peer timeout */
    FAULT_WRONG_SECRET, /* during init, so only in a job's first trial */
    FAULT_SKIPS_EVERYWHERE,
    FAULT_WILDCARDS,
    FAULT_LISTED_TWICE,
    FAULT_LARGE_AVERAGE,
    FAULT_FORK,
    FAULT_KILL, /* from here on, the communicator fails */
    FAULT_DOUBLE_KILL,
    FAULT_LONG_STOP,
    FAULT_EARLY_EXIT,
    FAULT_ABORT,
    FAULT_WRONG_CALL,
    FAULT_LATENESS,
    FAULT_CYCLE,
    FAULT_EMPTY_CALL,
    FAULT_REFUSED_CALL,
    FAULT_SKIPPED_CALL,
    FAULT_ABSENT_TENSORS,
    FAULT_TYPES_DIFFER,
    FAULT_SHAPES_DIFFER,
    FAULT_KINDS
} fault_kind;

typedef struct chaos_rank chaos_rank;

typedef struct {
    const char *name;
    unsigned weight;
    int fewest_ranks;
    tutti_status status;
    const char *words;
    const char *more_words;                    /* or NULL */
    tutti_status (*calls)(const chaos_rank *); /* what every rank calls at `step`, or NULL */
    bool shrinks_anyway;                       /* the fault is harmless, but the ranks shrink */
    bool removes_victim;
    bool victim_acts;   /* the victim causes the fault, between two steps of its work */
    double due_seconds; /* how long the library is to wait before it reports the fault */
} fault_traits;

extern const fault_traits traits_of[FAULT_KINDS];

/* Ranks are numbered as in the job's first communicator. */
typedef struct {
    fault_kind kind;
    int victim;
    int second_victim;   /* killed once it has begun to shrink, or NOBODY */
    int partner;         /* with whom the victim waits in a cycle, or NOBODY */
    bool victim_returns; /* after a long stop, once the others have gone on without it */
    int step;
    long delay_microseconds;
    long duration_ms;
    uint64_t members;
    uint64_t survivors;
    uint64_t seed;
} fault_trial;

typedef enum {
    PLACED_AS_SET, /* by TEST_MACHINES or TUTTI_TRANSPORT */
    PLACED_TOGETHER,
    PLACED_ON_EMULATED_MACHINES,
    PLACED_IN_NAMESPACES, /* the hosts of support/hosts.h */
    PLACEMENTS
} placement;

typedef struct {
    int size;
    placement placement;
    int machines[MAX_RANKS];
    int trial_count;
    uint64_t killed;
    fault_trial trials[MAX_TRIALS];
} schedule;

/* `best` is the highest placement available. Emulated machines replace missing namespaces. */
schedule schedule_draw(uint64_t seed, int max_trials, placement best);

/* ---- chaos_placement.c ---- */

/* Call it before any job. Returns the highest placement available. */
placement placement_prepare(bool isolated);

/* The first is for the process that starts the job; the others are for the job's processes. */
void placement_begin_job(const schedule *job);
void placement_take(const schedule *job, int rank);
void placement_take_as_outsider(const schedule *job);

int placement_count_sockets(void);

/* ---- A job ---- */

/* What a job's processes tell each other about one trial. Times are from seconds_now. */
typedef struct {
    _Atomic int outsider_refused;
    _Atomic int ready;
    _Atomic int notified;
    _Atomic int recovered;
    _Atomic int second_victim_shrinks;
    _Atomic double injected_at;
    _Atomic double last_notified_at;
    _Atomic double last_shrink_call_at;
    _Atomic double last_shrink_return_at;
} trial_progress;

typedef struct {
    _Atomic long faults[FAULT_KINDS];
    _Atomic long placed[PLACEMENTS]; /* faults */
    _Atomic double worst_detection[FAULT_KINDS];
    _Atomic double worst_shrink[FAULT_KINDS];
    _Atomic double worst_large_shrink;
    _Atomic long large_shrinks; /* of MAX_RANKS ranks */
    _Atomic long results;
    _Atomic long reports;
} chaos_totals;

/* One rank. */
struct chaos_rank {
    const rank_context *context;
    chaos_totals *totals;
    tutti_comm *comm;
    int world_ranks[MAX_RANKS]; /* of the communicator's ranks */
    const fault_trial *trial;
    trial_progress *state;
};

static inline bool is_victim(const chaos_rank *self)
{
    return self->trial->victim == self->context->rank;
}

/* chaos_calls.c: the `calls` of the traits. */
tutti_status make_wrong_call(const chaos_rank *self);
tutti_status wait_in_a_cycle(const chaos_rank *self);
tutti_status skip_on_one_rank(const chaos_rank *self);
tutti_status skip_on_all_ranks(const chaos_rank *self);
tutti_status describe_differently(const chaos_rank *self);
tutti_status describe_with_wildcards(const chaos_rank *self);
tutti_status list_buffer_twice(const chaos_rank *self);
tutti_status average_large_integers(const chaos_rank *self);
tutti_status fork_during_request(const chaos_rank *self);

void chaos_inject(const rank_context *self, const schedule *job, chaos_totals *totals);
void chaos_run_rank(const rank_context *context, const schedule *job, chaos_totals *totals);

static inline trial_progress *progress_of(const rank_context *self, int index)
{
    return (trial_progress *)job_shared(self) + index;
}

static inline int count_of(uint64_t ranks)
{
    return __builtin_popcountll(ranks);
}

static inline void await_count(const _Atomic int *counter, int count)
{
    while (*counter < count)
        sleep_ms(2);
}

static inline void raise_to(_Atomic double *highest, double value)
{
    double seen = *highest;
    while (seen < value && !atomic_compare_exchange_weak(highest, &seen, value))
        continue;
}

#endif
