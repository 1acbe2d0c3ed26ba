/* What the host executor's files share. */
#ifndef TT_HOST_STATE_H
#define TT_HOST_STATE_H

#include "base/backoff.h"
#include "base/buffer.h"
#include "control/waiter.h"
#include "host/host.h"
#include "plan/planner.h"

/* A shorter message is copied sooner than a zero-copy send could complete. */
#define TT_MIN_ZCOPY ((size_t)8 << 10)
/* Two ranks reply in the slots that they are handed, which makes their copies cheaper still. */
#define TT_MIN_ZCOPY_OF_A_PAIR (((size_t)16 << 10) + 1)

/* A broadcast or a send that is longer than this is cut into several messages. */
#define TT_MIN_ONE_WAY_PIECE ((size_t)4 << 10)

typedef enum { TT_BLOCKED, TT_MOVED, TT_DONE, TT_FAILED } tt_progress;

/* How far a run is with host/channels.h. */
typedef enum {
    TT_NOT_SPREAD,
    TT_FIRST_MESSAGE,
    TT_TO_OFFER,
    TT_OFFERED,
    TT_AWAITS_OPENMP,
    TT_SPREAD
} tt_spread;

typedef struct tt_channels tt_channels;

/* One call, or one channel's share of it, on its way through its plan. */
typedef struct {
    const tt_call *call;
    const tt_plan *plan;
    tt_layout layout;
    uint64_t tag;
    uint64_t first_round;
    uint64_t rounds; /* up to the end of its share */
    uint64_t iteration;
    uint64_t pipeline_end; /* see host/pair_pipeline.h */
    uint64_t offer;        /* see host/offers.h */
    tt_spread spread;
    uint32_t step;
    uint32_t fusion_key; /* cleared as soon as a message carries another */
    tt_lane_kind lane;   /* of its TT_PEER messages */
    uint8_t wide_unit;
    bool mixes_widths; /* some of its data is wider than the caller's */
    bool zcopy_pieces; /* even those shorter than the host's min_zcopy */
    bool streaming;
    bool is_zcopy;
    bool is_alone;     /* the caller runs no other call meanwhile */
    bool has_channels; /* it has offered them, so no other run can */
    tt_stall stall;    /* after TT_BLOCKED: why, apart from `call` */
} tt_run;

/* Calls of a batch that run one after another: its collectives, its sends to one peer, or its
 * receives from one. */
typedef struct {
    size_t at; /* the current call, or TT_NO_CALL */
    bool started;
    uint64_t finished;   /* the number of its last collective that has run */
    tt_call_timer timer; /* without counters between calls */
    tt_run run;
} tt_call_queue;

#define TT_NO_CALL SIZE_MAX

/* A series of small collectives that this rank would like to run as one. */
typedef struct {
    size_t first; /* the call that carries the key; the others follow it directly */
    size_t end;
    uint64_t digest;
    uint64_t units; /* of one part of the calls after the first */
    bool running;
    tt_call call;
    tt_buffer packed;
} tt_fusion;

typedef struct {
    uint64_t count;
    uint32_t terms; /* in all, if it has any */
    uint8_t type;
    uint8_t op;
    bool valid;
} tt_low_latency_call;

/* The lanes of host/low_latency.h, and the last call of each kind that it was found to suit. */
typedef struct {
    tt_sender *outgoing;
    tt_receiver *incoming; /* per rank */
    tt_low_latency_call admitted[TT_KIND_COUNT];
    tt_stall stall;
} tt_low_latency;

struct tt_host {
    const tt_team *team;
    const tt_arithmetic *arithmetic;
    tt_stats *stats;
    tt_planner *planner;
    tt_shm_lanes shm;  /* the transport's fields, copied to save a load for each message */
    tt_remote *remote; /* NULL with one machine */
    uint64_t digest;   /* of every collective so far */
    tt_via via;        /* what `remote` uses */
    size_t min_zcopy;
    bool all_threads;
    tt_low_latency low_latency;
    tt_channels *channels;     /* or NULL */
    tt_backoff helper_backoff; /* while their cores are busy */

    /* A step's operands. */
    const void **sources;
    void **destinations;
    bool *wide;
    struct tt_import **pins;
    tt_buffer scratch;
    tt_buffer scaled;

    /* The batch that is running. */
    tt_buffer next_calls; /* per call: the next one in its queue */
    tt_buffer queues;
    size_t queue_count;
    size_t *queue_heads; /* per peer, for sends and then for receives: 1 + a call, or 0 */
    tt_fusion fusion;
    tt_waiter waiter;
};

/* A collective's tag includes all earlier ones, so that a mismatch which no message happened to
 * expose stops the next one. */
static inline uint64_t tt_host_next_tag(tt_host *host, uint64_t digest, uint32_t description)
{
    host->digest = host->digest * UINT64_C(0x2545f4914f6cdd1d) + digest;
    return tt_tag(host->digest, description);
}

/* For a call that is about to run. */
static inline uint64_t tt_host_tag(tt_host *host, const tt_signature *call)
{
    return tt_kind_is_collective(call->kind)
               ? tt_host_next_tag(host, tt_signature_digest(call), call->description)
               : tt_signature_tag(call);
}

/* For a call that is about to run, and so follows the end of the last collective. */
static inline tutti_status tt_host_plan(const tt_host *host, const tt_call *call,
                                        const tt_plan **plan)
{
    if (call->terms)
        tt_planner_trim(host->planner);
    return tt_planner_get(host->planner, call, plan);
}

static inline void tt_host_complete(const tt_host *host, uint64_t number)
{
    /* Release: all that the call sent is visible to whoever sees this. */
    atomic_store_explicit(&host->team->own->completed, number, memory_order_release);
}

/* Whether to use a message whose tag is `seen`, or NULL if none has come. The call's own tag takes
 * on the sender's type and shape, so that a rank which matches any cannot pass data between two
 * that differ. A message of another call is never consumed: the monitor reads the stall and tells
 * the ranks what went wrong. */
TT_ALWAYS_INLINE bool tt_host_accept(const uint64_t *seen, uint64_t *tag, int peer, tt_stall *stall)
{
    if (TT_LIKELY(seen && *seen == *tag))
        return true;
    if (seen && tt_tags_match(*seen, *tag)) {
        *tag = tt_tags_merge(*tag, *seen);
        return true;
    }
    stall->peer = peer;
    stall->refused = seen != NULL;
    if (seen) {
        stall->seen_tag = *seen;
        stall->due_tag = *tag;
    }
    return false;
}

/* Whether a message of this call has come. */
TT_ALWAYS_INLINE bool tt_host_expect(const tt_receiver *lane, uint64_t *tag, int peer,
                                     tt_stall *stall)
{
    return tt_host_accept(tt_receiver_has_message(lane) ? &tt_receiver_cell(lane)->tag : NULL, tag,
                          peer, stall);
}

/* The profile's channels are the lanes of collectives and of sends. */
static inline int tt_host_channel(const tt_call *call)
{
    return !tt_kind_is_collective(call->signature.kind);
}

/* As tt_waiter_pause, for a wait that `stall` describes. `only_peer`: no other rank, and no
 * helper, could end it. */
TT_ALWAYS_INLINE bool tt_host_pause(tt_host *host, const tt_call *call, const tt_stall *stall,
                                    bool only_peer)
{
    tt_stats_pausing(host->stats, tt_host_channel(call));
    host->waiter.peer = only_peer ? stall->peer : -1;
    bool is_long = tt_waiter_pause(&host->waiter);
    tt_stats_paused(host->stats, stall->peer, tt_host_channel(call), host->waiter.since);
    return is_long;
}

TT_ALWAYS_INLINE void tt_host_resume(tt_host *host)
{
    tt_waiter_finish(&host->waiter);
    tt_stats_resume(host->stats);
}

/* host.c: a step's operands. They may be freed after a failure too. */
tutti_status tt_host_allocate_operands(tt_host *host);
void tt_host_free_operands(tt_host *host);

/* host.c: tells the monitors and the stats of a long wait. `timer` may be NULL. */
void tt_host_report(tt_host *host, const tt_call_timer *timer, tt_work work, tt_stall *stall);

/* run.c */
tt_layout tt_run_layout(const tt_host *host, const tt_call *call, const tt_plan *plan);
tutti_status tt_run_start(tt_host *host, tt_run *run, const tt_call *call, const tt_plan *plan,
                          uint64_t tag);
tt_progress tt_run_advance(tt_host *host, tt_run *run);

/* Before a run's first message: shortens its messages, towards so many rounds. */
void tt_run_cut(const tt_host *host, tt_run *run, uint64_t rounds);

/* For one channel: reserves its scratch memory, and advances through its rounds. */
tutti_status tt_run_reserve(tt_host *host, const tt_run *run);
tt_progress tt_run_rounds(tt_host *host, tt_run *run);

/* step.c: all of a step, or nothing. Never TT_DONE. */
tt_progress tt_step_try(tt_host *host, tt_run *run, const tt_step *step, uint64_t round);

/* The same for a communicator that spans machines. */
tt_progress tt_step_try_spanning(tt_host *host, tt_run *run, const tt_step *step, uint64_t round);

/* local.c: calls that involve no other rank. */
void tt_local_collective(const tt_host *host, const tt_call *call);
void tt_local_transfers(const tt_host *host, const tt_call *calls, size_t count);

/* host.c: the sticky error, once no other thread reads this one's buffers. */
tutti_status tt_host_fail(const tt_host *host);

#endif
