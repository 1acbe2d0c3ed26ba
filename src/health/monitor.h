/* Each rank has a monitor for each communicator, which runs on the control thread. It sends the
 * heartbeat and, while the rank is stalled, reads the team to find the cause and raises it as the
 * fault of all ranks. No rank's monitor is special, so any rank may die. */
#ifndef TT_HEALTH_MONITOR_H
#define TT_HEALTH_MONITOR_H

#include "gpu/gpu.h"
#include "health/cycle.h"
#include "health/users.h"
#include "health/world.h"

/* A rank without a heartbeat for this long may be stopped, so its published stall is ignored. */
#define TT_STALE_AFTER (400 * TT_MILLISECOND)

typedef struct {
    tt_stall stall;
    tt_stall_source source;
} tt_wait;

/* This rank's stall from one source. All zeros while there is none. */
typedef struct {
    tt_wait wait;
    tt_deadline deadline;
    int64_t unconfirmed_for;  /* since the rank last repeated its report */
    uint64_t suspect_reports; /* 1 + the stall's `reports` when a peer first seemed lost, or 0 */
    int64_t suspected_at;     /* the deadline's `waited` then */
} tt_own_stall;

typedef struct {
    uint64_t heartbeat;
    _Atomic int64_t silence; /* relaxed: other threads read it as a lone number */
    uint64_t gpu_waited;     /* by kernels, up to `gpu_interval` */
} tt_peer_watch;

/* What the monitor needs of its owner. These run with the control loop's lock held. */
typedef struct {
    bool (*worker_is_idle)(void *owner);
    /* Whether a tt_thread_id is blocked until the worker's current job has ended. */
    bool (*worker_blocks)(void *owner, uint64_t thread);
    void (*note_fault)(void *owner);
} tt_monitor_ops;

/* The owner sets the fields up to `world`, initialises `users`, and zeros the rest. */
struct tt_monitor {
    const tt_monitor_ops *ops;
    void *owner;
    const tt_team *team;
    tt_gpu *gpu;
    tt_stats *stats;
    tt_world *world;

    /* Written by the threads that issue calls. Relaxed: each is a lone word, read every tick. */
    tt_users users;
    tt_users tagged_users;       /* that make or wait for requests with tags */
    tt_counter collectives;      /* the number of the last one issued */
    tt_counter *transfers;       /* for each peer, the same for sends and for receives */
    _Atomic uint64_t gpu_waiter; /* the tt_thread_id that waits for the GPU to be idle, or 0 */
    _Atomic bool fault_seen;     /* the caller has had the error, or has released the stream */

    /* The rest is under the control loop's lock. An idle tick reads only up to `since_scan`. */
    tt_handler handler;
    tt_peer_entry *entry;
    const _Atomic uint64_t *stalled_call; /* the number in this rank's host stall */
    _Atomic bool uses_gpu;                /* relaxed: a lone flag of the issuing thread's */
    _Atomic bool requested;               /* likewise; see tt_monitor_request */
    bool is_busy;                         /* stalled, failed, or waiting to report a mismatch */
    int idle_ticks;                       /* since the last full check */
    int64_t since_scan;

    LIST_ENTRY(tt_monitor) link;
    tt_peer_watch *peers; /* NULL until it has started */
    /* Allocated with `peers`, but kept apart, since only long stalls touch them. */
    tt_wait *in_deadlock; /* each rank's stall when it was first seen in a deadlock */
    int *queue;           /* room for every rank */
    int last_probed;      /* a local index */
    tt_own_stall stalls[TT_STALL_SOURCES];
    int64_t gpu_interval; /* in which the kernels' waits were last read */

    uint64_t matched_through;  /* no earlier collective needs comparing again */
    uint64_t compared_through; /* likewise, with the next rank's alone */
    int64_t mismatched_for;

    int64_t unseen_for; /* how long a fault has held the stream without the caller seeing it */
    bool stream_failed;

    tt_cycle_state cycle;
};

/* This process's, under the control loop's lock. */
extern struct tt_monitors {
    int count;
    LIST_HEAD(, tt_monitor) all;
    TAILQ_HEAD(, tt_monitor) stalled; /* or failed in a stall */
} tt_monitors;

/* For a team of two or more ranks. Stopping one that has not started does nothing. */
tutti_status tt_monitor_start(tt_monitor *monitor);
void tt_monitor_stop(tt_monitor *monitor);

/* Any thread that keeps asking about peers' liveness: makes the next tick a full check. */
static inline void tt_monitor_request(tt_monitor *monitor)
{
    atomic_store_explicit(&monitor->requested, true, memory_order_relaxed);
}

/* The counter that numbers calls of this kind and peer. It has one writer at a time: the worker
 * while it has any, or else the issuing thread. */
static inline tt_counter *tt_monitor_counter(tt_monitor *monitor, const tt_signature *call)
{
    return tt_kind_is_collective(call->kind)
               ? &monitor->collectives
               : &monitor->transfers[2 * call->root + (call->kind == TT_RECV)];
}

/* A rank's stall on the GPU, or else on the host. */
bool tt_wait_read(const tt_team *team, int rank, tt_wait *wait);

/* Whether the stalled rank has polled in vain several more times since `reports`. A stall that was
 * read only once may be out of date. */
static inline bool tt_wait_confirmed(const tt_wait *wait, uint64_t reports)
{
    /* A GPU stall is reported once a tick, whether or not the kernel has polled. */
    return wait->stall.reports >= reports + (wait->source == TT_STALL_HOST ? 3 : 6);
}

/* A fault whose message is being written. */
typedef struct {
    tt_fault fault;
    tt_text text;
} tt_diagnosis;

void tt_diagnosis_start(tt_diagnosis *diagnosis, tutti_status status);

/* Adds the first culprit's last calls, and raises the fault. */
void tt_diagnosis_raise(tt_diagnosis *diagnosis, const tt_team *team);

/* mismatch.c: true while ranks' calls differ. `wait` is NULL if this rank is not stalled. */
bool tt_mismatch_check(tt_monitor *monitor, const tt_wait *wait, int64_t elapsed);

/* liveness.c. The first two are for the control thread, the others for any. */
void tt_liveness_scan(tt_monitor *monitor, int64_t elapsed);
/* True while the stall seems to depend on a rank that will not come. */
bool tt_liveness_check(const tt_monitor *monitor, tt_own_stall *own);
int64_t tt_liveness_silence(const tt_monitor *monitor, int rank);
bool tt_liveness_is_silent(const tt_monitor *monitor, int rank);
/* Dead or silent. */
bool tt_liveness_has_crashed(const tt_monitor *monitor, int rank);
/* Neither gone nor so silent that what it has published may be out of date. */
bool tt_liveness_is_current(const tt_monitor *monitor, int rank);
/* Gone, silent, or excluded from a shrink. */
bool tt_liveness_is_out(const tt_monitor *monitor, int rank);
/* Raises the loss of every dead or silent rank, if there is one. */
void tt_liveness_raise_any(tt_monitor *monitor);
/* Writes the diagnosis for ranks that are gone or silent. */
void tt_liveness_describe(const tt_monitor *monitor, const tt_rank_set *ranks,
                          tt_diagnosis *diagnosis);
/* If the fault is a lost peer, records its root cause in the world. */
void tt_liveness_note_loss(const tt_monitor *monitor, const tt_fault *fault);

/* delay.c: finds deadlocks and stragglers. */
void tt_delay_check(tt_monitor *monitor, tt_own_stall *own);

/* For a thread that waits for a request with a tag, and keeps its own deadline: warns, or raises a
 * timeout, when that is due. */
void tt_delay_check_tagged(const tt_monitor *monitor, const tt_stall *stall, tt_deadline *deadline);

#endif
