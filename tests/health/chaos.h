/* What the chaos tool's files share. A job follows a schedule that is drawn from its seed: in each
 * trial its ranks do random work, suffer one fault, and shrink if they must; or they admit
 * newcomers, whose processes have waited since the job began. Some also have their connections
 * reset meanwhile. One more process, the injector, sends the signals. Atomics are sequentially
 * consistent: none is hot. */
#ifndef TESTS_HEALTH_CHAOS_H
#define TESTS_HEALTH_CHAOS_H

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "support/jobs.h"

#define MAX_TRIALS 8
#define MAX_RANKS 16
#define MAX_NEWCOMERS 3 /* in a trial */
#define MAX_PROCESSES (MAX_RANKS + MAX_TRIALS * MAX_NEWCOMERS)
#define MAX_SAMPLES 100000
#define MAX_MACHINES 4
#define PEER_TIMEOUT_SECONDS 1.5
#define TIMEOUT_SECONDS 3.0
/* For init and tutti_join, which a busy machine or a stopped member can hold up for longer. */
#define JOIN_TIMEOUT_SECONDS 60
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
    FAULT_RESET_ONE,
    FAULT_RESET_ALL,
    FAULT_JOIN,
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
    FAULT_NEWCOMER_KILLED,
    FAULT_NEWCOMER_STOPPED,
    FAULT_MEMBER_KILLED, /* during an admission, as is the next */
    FAULT_MEMBER_STOPPED,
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
    int signal; /* by which the injector does so, or 0 */
    bool admits;
    bool victim_acts;   /* the victim causes the fault, between two steps of its work */
    double due_seconds; /* how long the library is to wait before it reports the fault */
} fault_traits;

extern const fault_traits traits_of[FAULT_KINDS];

/* Ranks are numbered as in the job's first communicator, and newcomers after them. */
typedef struct {
    fault_kind kind;
    int victim;
    int second_victim;   /* killed once it has begun to shrink, or NOBODY */
    int partner;         /* with whom the victim waits in a cycle, or NOBODY */
    bool victim_returns; /* after a long stop, once the others have gone on without it */
    bool may_be_broken;  /* connections are reset in this trial, or were in the last */
    int patience;        /* the job's factor on both timeouts */
    int step;
    long delay_microseconds;
    long duration_ms;
    uint64_t members;
    uint64_t newcomers;
    uint64_t survivors; /* of both */
    uint64_t resetters; /* whose connections are reset */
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
    int processes; /* with the newcomers, but not the injector */
    int machines[MAX_PROCESSES];
    int trial_count;
    uint64_t killed;
    fault_trial trials[MAX_TRIALS];
} schedule;

/* `best` is the highest placement available. Emulated machines replace missing namespaces. */
schedule schedule_draw(uint64_t seed, int max_trials, placement best);

/* ---- chaos_placement.c ---- */

/* Call it before any job. Returns the highest placement available. */
placement placement_prepare(bool isolated);

/* Whether its ranks have TCP connections of the library's own. libfabric does not restore its. */
bool placement_has_connections(placement where);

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
    _Atomic int prepared; /* for an admission: the members, and then the newcomers */
    _Atomic int may_ask;
    _Atomic int injected;
    _Atomic int notified;
    _Atomic int recovered;
    _Atomic int second_victim_shrinks;
    _Atomic double injected_at;
    _Atomic double last_notified_at;
    _Atomic double last_shrink_call_at;
    _Atomic double last_shrink_return_at;
    _Atomic double last_sum_return_at; /* of the first call after the shrink */
    _Atomic double last_ask_at;        /* that admitted somebody */
    _Atomic double last_admitted_at;
    tutti_id id; /* both written before `prepared` */
    int victim_rank;
} trial_progress;

typedef enum { OF_ANY_SIZE, OF_MAX_RANKS, SAMPLE_SETS } sample_set;

typedef struct {
    _Atomic long count;
    double seconds[MAX_SAMPLES];
} samples;

typedef struct {
    _Atomic long faults[FAULT_KINDS];
    _Atomic long placed[PLACEMENTS]; /* faults */
    _Atomic double worst_detection[FAULT_KINDS];
    _Atomic double worst_shrink[FAULT_KINDS];
    _Atomic double worst_large_shrink;
    _Atomic long large_shrinks; /* of MAX_RANKS ranks */
    samples recoveries[SAMPLE_SETS];
    samples admissions[SAMPLE_SETS];
    _Atomic long faults_with_resets;
    _Atomic long resets;
    _Atomic long restarts; /* of newcomers */
    _Atomic long results;
    _Atomic long sums_over_terms;
    _Atomic long reports;
} chaos_totals;

typedef enum { BURST_IN_INIT, BURST_AT_WORK, BURST_IN_SHRINK, BURST_MOMENTS } burst_moment;

/* A thread that resets the process's connections a few times. */
typedef struct {
    bool runs;
    pthread_t thread;
    uint64_t random;
    size_t most;
    chaos_totals *totals;
} reset_burst;

/* One rank. */
struct chaos_rank {
    const rank_context *context;
    chaos_totals *totals;
    tutti_comm *comm;
    int world_ranks[MAX_RANKS]; /* of the communicator's ranks */
    const fault_trial *trial;
    trial_progress *state;
    reset_burst bursts[BURST_MOMENTS];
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

/* Also there: a step of the work. All ranks have the same `random`. */
tutti_status sum_over_terms(const chaos_rank *self, uint64_t *random);

/* chaos_resets.c. The first does nothing unless this rank is one of the trial's resetters. */
void burst_start(chaos_rank *self, burst_moment moment);
void bursts_await(chaos_rank *self);

/* chaos_joins.c: a whole trial, for a member or a newcomer. */
void admit_newcomers(chaos_rank *self);

/* chaos_rank.c */
tutti_config chaos_config(const chaos_rank *self);
void end_joining(const chaos_rank *self);
uint64_t members_of(const chaos_rank *self);
int rank_of(const chaos_rank *self, int world_rank); /* in the present communicator */
void check_report(const chaos_rank *self, tutti_status status, uint64_t culprits);
tutti_comm *timed_shrink(chaos_rank *self);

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

/* From 10 microseconds to 20 ms, with each order of magnitude about as likely. */
static inline long draw_microseconds(uint64_t *random)
{
    size_t least = (size_t)10 << random_below(random, 11);
    return (long)(least + random_below(random, least));
}

static inline void raise_count(_Atomic int *counter)
{
    ++*counter;
    syscall(SYS_futex, counter, FUTEX_WAKE, INT_MAX, NULL);
}

static inline void await_count(const _Atomic int *counter, int count)
{
    for (int seen; (seen = *counter) < count;)
        syscall(SYS_futex, counter, FUTEX_WAIT, seen, NULL);
}

static inline void raise_to(_Atomic double *highest, double value)
{
    double seen = *highest;
    while (seen < value && !atomic_compare_exchange_weak(highest, &seen, value))
        continue;
}

#endif
