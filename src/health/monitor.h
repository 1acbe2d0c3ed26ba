/* The monitor runs on the control thread. When its rank is stalled, it reads the team to find out
 * why, and raises what it finds for all ranks. Every rank has one, so none is indispensable. */
#ifndef TT_HEALTH_MONITOR_H
#define TT_HEALTH_MONITOR_H

#include "base/loop.h"
#include "health/cycle.h"
#include "shm/ipc.h"

/* A rank whose heartbeat has missed this much may be stopped, so its last stall means nothing. */
#define TT_STALE_AFTER (400 * TT_MILLISECOND)

/* A stall, and what tells its source from the other. */
typedef struct {
    tt_stall stall;
    tt_stall_source source;
} tt_wait;

typedef struct {
    uint64_t heartbeat;
    _Atomic int64_t silence; /* relaxed: shrink and poll read it as a lone number */
    tt_wait in_deadlock;     /* its stall when it was first seen in a deadlock */
} tt_peer_watch;

typedef struct {
    tt_handler handler;
    tt_peer_watch *peers;
    int *queue; /* room for every rank; it follows `peers` */
    int64_t since_scan;

    int64_t stall_began; /* identifies the stall that the following are about */
    int64_t stalled_for;
    int64_t next_warning;
    uint64_t doubt_reports; /* the stall's reports when a loss was first suspected; 0: none is */
    int64_t doubt_began;    /* `stalled_for` then */

    uint64_t matched_through;  /* no earlier collective needs comparing again */
    uint64_t compared_through; /* likewise, with the next rank's alone */
    int64_t mismatched_for;

    int64_t unheard_for; /* how long a fault has held the stream without anybody asking */
    bool stream_failed;

    tt_cycle_watch cycle;
} tt_monitor;

tutti_status tt_monitor_start(tutti_comm *comm);
void tt_monitor_stop(tutti_comm *comm);

/* A rank's stall on the GPU, or else on the host. */
bool tt_wait_read(const tt_team *team, int rank, tt_wait *wait);

/* Whether a rank has looked again, and again found nothing, since `reports`. A stall that was read
 * only once may be out of date. */
static inline bool tt_wait_confirmed(const tt_wait *wait, uint64_t reports)
{
    /* A kernel's looks cannot be counted; these are ticks. */
    return wait->stall.reports >= reports + (wait->source == TT_STALL_HOST ? 3 : 6);
}

/* A fault being written. */
typedef struct {
    tt_fault fault;
    tt_text text;
} tt_diagnosis;

void tt_diagnosis_start(tt_diagnosis *diagnosis, tutti_status status);

/* Adds the first culprit's last calls, and raises it. */
void tt_diagnosis_raise(tt_diagnosis *diagnosis, const tt_team *team);

/* agreement.c: compares calls. `wait` is NULL if the rank is not stalled. True while they disagree.
 */
bool tt_mismatch_check(tutti_comm *comm, const tt_wait *wait, int64_t elapsed);

/* liveness.c */
void tt_liveness_scan(tutti_comm *comm, int64_t elapsed);
int64_t tt_liveness_silence(const tutti_comm *comm, int rank);
bool tt_liveness_is_silent(const tutti_comm *comm, int rank);
/* Neither gone nor so silent that what it has published may be out of date. */
bool tt_liveness_is_current(const tutti_comm *comm, int rank);
/* Dead or silent. */
bool tt_liveness_has_crashed(const tutti_comm *comm, int rank);
/* Gone, silent, or excluded from a shrink. */
bool tt_liveness_is_out(const tutti_comm *comm, int rank);
/* True while the wait seems to depend on a rank that will not come. */
bool tt_liveness_check(tutti_comm *comm, const tt_wait *wait);
/* Any thread: raises the loss of every dead or silent rank, if there is one. */
void tt_liveness_raise_any(tutti_comm *comm);
/* Any thread: the report for ranks that are gone or silent. */
void tt_liveness_describe(const tutti_comm *comm, const tt_rank_set *ranks,
                          tt_diagnosis *diagnosis);

/* delay.c: finds deadlocks and stragglers. */
void tt_delay_check(tutti_comm *comm, const tt_wait *wait);

#endif
