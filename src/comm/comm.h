/* One rank's handle on a communicator. */
#ifndef TT_COMM_COMM_H
#define TT_COMM_COMM_H

#include <pthread.h>

#include "base/buffer.h"
#include "bootstrap/bootstrap.h"
#include "bootstrap/grow/admission.h"
#include "bootstrap/grow/job.h"
#include "bootstrap/launch/job_events.h"
#include "comm/telemetry.h"
#include "gpu/gpu.h"
#include "health/agreement.h"
#include "health/monitor.h"
#include "host/host.h"
#include "tagged/tagged.h"

typedef enum {
    TT_JOINING,
    TT_READY,
    TT_JOIN_FAILED, /* init failed; see `join_fault` */
    TT_INHERITED    /* this is a forked child's copy of the handle */
} tt_phase;

/* The function that made the handle. */
typedef enum { TT_FROM_INIT, TT_FROM_SPLIT, TT_FROM_SHRINK, TT_FROM_GROW, TT_FROM_JOIN } tt_origin;

/* What a communicator is made with, and passes on to those that come from it. */
typedef struct {
    tt_settings settings;
    const tt_arithmetic *arithmetic;
    tt_gpu_device device;
    int max_blocks;
    bool nonblocking;
    tt_name name; /* at init, like the settings' timeout */
} tt_options;

typedef enum {
    TT_HOST_CALLS = 1,
    TT_GPU_CALLS = 2,
    TT_COLLECTIVES = 4,
    TT_TRANSFERS = 8,
    TT_ARRAYS = 16, /* parts or terms */
    TT_SKIPS = 32   /* a skip sets none of the other bits */
} tt_queue_content;

/* See comm/worker.h. */
typedef struct {
    _Atomic bool started; /* sequentially consistent; it changes once */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct tt_worker_job *first; /* stays listed while it runs */
    struct tt_worker_job *last;
    bool stopping;
    uint64_t drainer; /* the tt_thread_id that waits for all jobs, or 0 */
} tt_worker;

struct tutti_comm {
    _Atomic tt_phase phase; /* all but the options and the ranks is valid only once it is ready */
    int rank;
    int size;
    tt_team team;
    tt_transport transport;
    tt_host *host;
    tt_gpu *gpu;
    tt_tagged *tagged;
    tt_telemetry telemetry;
    tt_options options;
    tt_attributes attributes; /* valid in every phase; `join_lock` orders changes of the name */

    /* For the thread that issues calls. Its call numbers are in the monitor. */
    tt_buffer parts;        /* of the variable-size call or the list that is being built */
    tt_buffer descriptions; /* a uint32_t for each tutti_describe since the last call */
    size_t described;

    /* Its calls in an open group. */
    const void *group;
    pthread_t group_thread;
    tutti_comm *next_in_group;
    tt_buffer queue;
    size_t queued;
    size_t flushed;
    unsigned queue_contents; /* tt_queue_content */
    size_t delegated;        /* GPU transfers that the host executor is yet to take in their turn */
    tt_buffer batches;
    _Atomic uint64_t unqueued_skips; /* the group was full, or another thread made them */

    tt_worker worker;
    _Atomic bool aborted; /* sequentially consistent, since it is never hot */
    _Atomic bool fault_noted;
    tt_monitor monitor;

    tt_bootstrap_args entry;
    tt_job_events job_events; /* only while joining */
    tutti_comm *parent;       /* only while joining */
    tt_origin origin;
    struct tt_search *search; /* a newcomer's, while joining */
    bool is_confirming;       /* a newcomer has its team; under `join_lock` */
    pthread_mutex_t join_lock;
    pthread_cond_t joined;
    pthread_t joiner;
    bool has_joiner;
    bool join_failed;
    tt_fault join_fault;

    tt_job job;
    tt_admission *admission; /* once it, or one that it replaces, has asked for newcomers */
    tutti_comm *grown;       /* until it is handed out; changed under `join_lock`, for aborts */

    int *parent_ranks; /* NULL for a first communicator; -1 for a newcomer */
    uint64_t parent_calls;
    tt_agreement *agreement; /* once it has begun to shrink */
    bool shrink_is_over;
    int joining_children;        /* splits and shrinks that still read this team */
    LIST_ENTRY(tutti_comm) link; /* among this process's */
};

static inline tt_phase tt_comm_phase(const tutti_comm *comm)
{
    /* Acquire: pairs with the end of the join. */
    return atomic_load_explicit(&comm->phase, memory_order_acquire);
}

/* options.c */

/* From the environment and `given`, which may be NULL. */
tutti_status tt_options_read(const tutti_config *given, tt_options *options);

/* A communicator's options, with its present timeout and name. */
tt_options tt_options_of(const tutti_comm *comm);

tutti_status tt_comm_set_timeout(tutti_comm *comm, double seconds);
tutti_status tt_comm_set_name(tutti_comm *comm, const char *text);

/* join.c */

/* A handle that has yet to join. It takes over the entry's source and `parent_ranks`, even if it
 * fails. */
tutti_status tt_comm_create(tt_origin origin, const tt_options *options,
                            const tt_bootstrap_args *entry, tutti_comm *parent, int *parent_ranks,
                            tutti_comm **result);
tutti_status tt_comm_join(tutti_comm *comm);
tutti_status tt_comm_join_in_background(tutti_comm *comm);
tutti_status tt_comm_await_join(tutti_comm *comm);

/* The steps of a join, for a newcomer, which may have to repeat them. After a bootstrap, with or
 * without an error, the handle has a team unless `team.own` is NULL. */
tutti_status tt_comm_bootstrap(tutti_comm *comm);
void tt_comm_undo_bootstrap(tutti_comm *comm);

/* Once its join and its work have ended. */
void tt_comm_free(tutti_comm *comm);

/* parent.c: true, and fills in `fault`, if a child's join can no longer succeed. */
bool tt_parent_has_failed(const tutti_comm *comm, tt_fault *fault);

/* As `state_in_parent` in tt_bootstrap_params. */
tt_peer_state tt_parent_peer_state(void *context, int rank);

/* comm.c */

/* TUTTI_OK, or the sticky error, which the caller then counts as having seen. Init has ended. */
tutti_status tt_comm_report(tutti_comm *comm);

/* The same, after waiting for init. */
tutti_status tt_comm_status(tutti_comm *comm);

static inline tutti_status tt_comm_usable(tutti_comm *comm)
{
    if (TT_LIKELY(tt_comm_phase(comm) == TT_READY && !tt_team_failed(&comm->team)))
        return TUTTI_OK;
    return tt_comm_status(comm);
}

/* Any thread: logs the fault, once, and records its root cause for related communicators. */
void tt_comm_note_fault(tutti_comm *comm);

bool tt_comm_idle(tutti_comm *comm);

/* Until the GPU is idle or the communicator fails. */
void tt_comm_await_gpu(tutti_comm *comm);
void tt_comm_release_gpu(tutti_comm *comm);

/* As tt_transport_flush, which the proxy would otherwise look like a call to. */
void tt_comm_flush_transport(tutti_comm *comm);

void tt_comm_abort(tutti_comm *comm);
void tt_comm_raise_abort(tutti_comm *comm); /* with `join_lock` held */
tutti_status tt_comm_destroy(tutti_comm *comm);

/* issue.c */

/* Numbers a checked call, and runs or enqueues it. */
tutti_status tt_comm_issue(tutti_comm *comm, tt_call *call);

/* Keeps a copy of a checked call for tt_comm_flush. */
tutti_status tt_comm_queue(tutti_comm *comm, const tt_call *call);

/* Where the next queued call goes, if there is room already. One without arrays may be written
 * straight there, and then counted with tt_comm_count_queued. */
static inline tt_call *tt_comm_queue_tail(const tutti_comm *comm)
{
    bool room = (comm->queued + 1) * sizeof(tt_call) <= comm->queue.capacity;
    return room ? (tt_call *)comm->queue.data + comm->queued : NULL;
}

static inline void tt_comm_count_queued(tutti_comm *comm, tt_kind kind, const void *stream)
{
    comm->queued++;
    comm->queue_contents |= (stream == TUTTI_HOST ? TT_HOST_CALLS : TT_GPU_CALLS) |
                            (tt_kind_is_collective(kind) ? TT_COLLECTIVES : TT_TRANSFERS);
}

/* Issues the queued calls of a list of communicators. With a request, host calls go on after it. */
tutti_status tt_comm_flush(tutti_comm *first, tutti_request *request);

void tt_calls_free_arrays(const tt_call *calls, size_t count);

/* `to` is unused, or equals `from`. The arrays move along. */
static inline void tt_calls_move(tt_call *calls, size_t from, size_t to)
{
    if (from == to)
        return;
    calls[to] = calls[from];
    calls[from].parts = NULL;
    calls[from].terms = NULL;
}

/* skip.c. Failures are raised on the team. */

/* Keeps only the kind, type, operator and root of `call`. */
tt_call tt_skip_of(tt_signature call, tt_skip reason);
tutti_status tt_comm_issue_skip(tutti_comm *comm, tt_call skip);

/* For the thread that numbers the collectives at this moment. */
void tt_comm_record_skip(tutti_comm *comm, tt_call *skip);

/* Issues the skips before the first collective, and closes the gaps that they leave. */
tutti_status tt_comm_extract_skips(tutti_comm *comm, tt_call *calls, size_t *count);

/* Before a flush: issues the skips that need not wait for a collective of the queue, and has each
 * other one go wherever the call before it goes. */
tutti_status tt_comm_place_skips(tutti_comm *comm);

/* For a queue that is refused as a whole. */
tutti_status tt_comm_skip_queue(tutti_comm *comm);

/* After a flush. */
tutti_status tt_comm_issue_unqueued_skips(tutti_comm *comm);

/* suspend.c. No group is open. */
tutti_status tt_comm_suspend(tutti_comm *comm);
tutti_status tt_comm_resume(tutti_comm *comm);

/* shrink.c */
tutti_status tt_comm_shrink(tutti_comm *comm, const int *exclude, int count,
                            tutti_comm **survivors);

/* Votes for `comm->grown`. On success that is every survivor's next communicator. */
tutti_status tt_comm_agree_to_grow(tutti_comm *comm, tutti_comm **grown);

/* grow.c */

/* After the ask has taken its sequence number. */
tutti_status tt_comm_grow(tutti_comm *comm, int max_size, tutti_comm **grown);

/* For a communicator that replaces one which asked for newcomers, so that they find it at once. */
void tt_comm_expect_newcomers(tutti_comm *comm);

/* For members and newcomers alike: what a handle needs of a grant. The caller frees the ranks. */
tutti_status tt_grant_read(const tt_job *job, const tt_admission_grant *grant,
                           tt_bootstrap_args *entry, int **parent_ranks);

/* A grown communicator's first two calls: one shows the members that all newcomers work, and one
 * shows the newcomers that the members have kept it. */
tutti_status tt_comm_grow_barrier(tutti_comm *grown);

/* Sets `comm->grown`, and returns what it was. */
tutti_comm *tt_comm_swap_grown(tutti_comm *comm, tutti_comm *grown);
void tt_comm_drop_grown(tutti_comm *comm);

/* newcomer.c */

/* A handle that has yet to be admitted. */
tutti_status tt_newcomer_create(const tt_options *options, const tt_job_location *location,
                                tutti_comm **result);

/* In place of tt_comm_bootstrap. A failure leaves no team, and fills in `join_fault`. */
tutti_status tt_newcomer_join(tutti_comm *comm);
bool tt_newcomer_is_abandoned(tutti_comm *comm, tt_fault *fault);

#endif
