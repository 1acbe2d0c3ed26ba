/* What the chaos tool's files share. A job follows a script that is drawn from its seed: in each
 * episode its ranks do random work, meet one fault, and shrink if they must. One more process, the
 * director, sends the signals and keeps the time. Atomics are sequentially consistent: none is hot.
 */
#ifndef TESTS_FAULTS_CHAOS_H
#define TESTS_FAULTS_CHAOS_H

#include <stdatomic.h>

#include "faults/scene.h"

#define MAX_EPISODES 8
#define MOST_RANKS 16
#define PEER_TIMEOUT_SECONDS 1.5
#define TIMEOUT_SECONDS 3.0
#define NOBODY (-1)

typedef enum {
    FAULT_PAUSE,
    FAULT_BRIEF_STOP,
    FAULT_JOB_STOP, /* all ranks, for longer than the peer timeout */
    FAULT_KILL,     /* from here on, the communicator fails */
    FAULT_DOUBLE_KILL,
    FAULT_LASTING_STOP,
    FAULT_EARLY_EXIT,
    FAULT_ABORT,
    FAULT_WRONG_CALL,
    FAULT_LATENESS,
    FAULT_KINDS
} fault_kind;

typedef struct {
    const char *name;
    unsigned weight;
    int fewest_ranks;
    tutti_status status;
    const char *words;
    bool removes_victim;
    bool victim_acts;   /* it brings the fault about itself, between two steps of its work */
    double due_seconds; /* how long the library is to wait before it reports the fault */
} fault_traits;

extern const fault_traits traits_of[FAULT_KINDS];

/* Ranks are numbered as in the job's first communicator. */
typedef struct {
    fault_kind kind;
    int victim;
    int second_victim;   /* killed once it has begun to shrink, or NOBODY */
    bool victim_returns; /* after a lasting stop, once the others have gone on without it */
    int step;
    long delay_microseconds;
    long duration_ms;
    uint64_t members;
    uint64_t survivors;
    uint64_t seed;
} episode;

typedef struct {
    int size;
    int episode_count;
    uint64_t doomed;
    episode episodes[MAX_EPISODES];
} script;

script script_draw(uint64_t seed, int most_episodes);

/* What a job's processes tell each other about one episode. Times are from seconds_now. */
typedef struct {
    _Atomic int ready;
    _Atomic int told;
    _Atomic int recovered;
    _Atomic int second_victim_shrinks;
    _Atomic double inflicted_at;
    _Atomic double last_told_at;
    _Atomic double last_shrink_call_at;
    _Atomic double last_shrink_return_at;
} progress;

typedef struct {
    _Atomic long faults[FAULT_KINDS];
    _Atomic double worst_detection[FAULT_KINDS];
    _Atomic double worst_shrink[FAULT_KINDS];
    _Atomic double worst_large_shrink;
    _Atomic long large_shrinks; /* of MOST_RANKS ranks */
    _Atomic long results;
    _Atomic long reports;
} tally;

void chaos_direct(const rank_context *self, const script *job, tally *totals);
void chaos_take_part(const rank_context *context, const script *job, tally *totals);

static inline progress *progress_of(const rank_context *self, int index)
{
    return (progress *)scene_shared(self) + index;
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
