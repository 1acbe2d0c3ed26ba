/* The structures that host code and kernels share. A launch is described by one work buffer, whose
 * parts refer to each other by offset. A graph replays it unchanged. */
#ifndef TT_GPU_KERNEL_TYPES_H
#define TT_GPU_KERNEL_TYPES_H

#include <stdalign.h>

#include "base/signature.h"
#include "plan/layout.h"
#include "stats/totals.h"

#define TT_GPU_MAX_RANKS 1024
#define TT_GPU_DEPTH 2 /* the slots of one channel of a FIFO */
#define TT_GPU_MAX_GROUP_STEPS (TT_GPU_MAX_RANKS / 2)
#define TT_GPU_PACK_BYTES 16 /* what a thread loads or stores at once */
#define TT_GPU_DIRECT_THREADS 256
#define TT_GPU_DIRECT_BLOCKS_PER_SM 3
#define TT_GPU_BULK_NARROW 2 /* the most sources of each bulk kernel */
#define TT_GPU_BULK_WIDE 8
#define TT_GPU_STAGED_THREADS 512
#define TT_GPU_LOW_LATENCY_SOURCES 8
#define TT_GPU_INLINE_BYTES 3968  /* a work buffer up to this size is a kernel parameter */
#define TT_GPU_UPLOAD_BYTES 32000 /* a longer one is uploaded by launches of this size */

#define TT_GPU_AT(type, work, offset) ((type *)((char *)(work) + (offset)))

/* The scope of an atomic or a fence. */
#define TT_GPU_SCOPE_GPU true
#define TT_GPU_SCOPE_SYSTEM false

/* ---- A rank's page, in host memory that the communicator shares. ---- */

typedef enum {
    TT_GPU_ABORT_NONE,
    TT_GPU_ABORT_HOLD, /* stop waiting for peers, but hold the stream: another rank has aborted */
    TT_GPU_ABORT_FAIL,
    TT_GPU_ABORT_RELEASE
} tt_gpu_abort_flag;

typedef enum { TT_GPU_UNDECIDED_RANK, TT_GPU_GPU_RANK, TT_GPU_HOST_RANK } tt_gpu_rank_type;

typedef struct {
    tt_signature call;
    uint64_t seen_tag; /* these three as in tt_stall */
    uint64_t due_tag;
    uint64_t due_bytes;
    uint64_t peer;
    uint64_t progress; /* tt_gpu_state's, when this was written */
} tt_gpu_stall;

#define TT_GPU_STALL_WORDS (sizeof(tt_gpu_stall) / 8)

typedef struct {
    alignas(64) uint64_t doorbell;   /* nonzero wakes this rank's parked launch */
    alignas(64) uint64_t abort_flag; /* tt_gpu_abort_flag, from the host */
    alignas(64) uint64_t completion; /* the completion flag; see gpu/exec/order.h */
    uint64_t waiting;                /* `stall` is current */
    uint64_t mismatched;             /* `mismatch` is valid, and final */
    uint64_t held;                   /* a kernel holds the stream until the abort flag ends that */
    uint64_t times[TT_KIND_COUNT];   /* copies of tt_gpu_state's */
    /* Each is a version and then a tt_gpu_stall, as base/seqlock.h reads them. */
    uint64_t stall[1 + TT_GPU_STALL_WORDS];
    uint64_t mismatch[1 + TT_GPU_STALL_WORDS];
    alignas(64) uint64_t connect_requests[TT_GPU_MAX_RANKS / 64]; /* a bit for each peer */
    alignas(64) uint64_t rank_type;       /* tt_gpu_rank_type; see gpu/exec/path.h */
    alignas(64) uint64_t last_collective; /* the last that was given to kernels */
} tt_gpu_page;

/* ---- A rank's kernel statistics, in pinned host memory of its own. ---- */

/* One for each block, since contended atomics in host memory are slow. */
typedef struct {
    tt_total primitives[TT_PRIMITIVES];
    tt_total waits; /* of the channel with this number */
} tt_gpu_profile;

typedef struct {
    uint64_t waited[TT_GPU_MAX_RANKS];        /* nanoseconds */
    tt_gpu_profile profiles[TT_MAX_CHANNELS]; /* these exist only with TUTTI_PROFILE */
} tt_gpu_kernel_stats;

/* ---- A rank's state in its GPU's memory; zero at first. ---- */

/* See gpu/exec/enqueue.c. A rank's launches of different modes may run at the same time. */
typedef enum { TT_GPU_DIRECT, TT_GPU_JOINT, TT_GPU_SOLO, TT_GPU_LAUNCH_MODES } tt_gpu_launch_mode;

/* Joint launches need every rank to be a GPU rank, so the proxy can reuse their stream. */
#define TT_GPU_PROXIED TT_GPU_JOINT

typedef struct {
    uint64_t exits; /* blocks that have exited; in the upper half, those with unfinished work */
    uint64_t complete;
    uint64_t began; /* in nanoseconds */
} tt_gpu_launch_state;

typedef struct {
    tt_gpu_launch_state launches[TT_GPU_LAUNCH_MODES];
    uint64_t progress; /* steps so far */
    uint64_t aborted;  /* a call was aborted, so no later one may send its unfinished output */
    uint64_t stall_lock;
    uint64_t stall_version;
    uint64_t mismatch_lock;
    uint64_t times[TT_KIND_COUNT]; /* the nanoseconds that its launches took */
} tt_gpu_state;

/* ---- FIFOs: a header per channel, then each channel's slots, in the receiver's memory. ---- */

typedef struct {
    uint64_t tag;
    char *zero_copy; /* the receiver's address of the data, if that is not in the slot */
} tt_gpu_envelope;

typedef struct {
    uint64_t count;  /* messages sent, or consumed, modulo 2^32 */
    uint64_t wanted; /* 1 + the rank whose doorbell the other end must ring when it advances */
} tt_gpu_fifo_counter;

/* Every word has one writer. */
typedef struct {
    alignas(128) tt_gpu_fifo_counter sender;
    uint64_t revoked; /* the sender has aborted, and its zero-copy addresses are invalid */
    tt_gpu_envelope envelopes[TT_GPU_DEPTH];
    alignas(64) tt_gpu_fifo_counter receiver;
} tt_gpu_channel;

/* ---- Work buffers ---- */

typedef struct {
    tt_gpu_state *state;
    tt_gpu_page *page;
    uint64_t completion; /* the flag's new value if this is the rank's last launch; else 0 */
    uint64_t kind;       /* of its first call, for which the launch's time counts */
} tt_gpu_rank;

typedef enum {
    TT_GPU_COPY,     /* one source, any destinations */
    TT_GPU_EXCHANGE, /* two sources, both read before their two destinations are written */
    TT_GPU_REDUCE
} tt_gpu_action;

/* How one source of a reduction is read. */
typedef struct {
    uint64_t scalar; /* as in tt_call */
    bool scalar_on_gpu;
    bool scaled;
    bool wide; /* it holds the accumulator's type */
} tt_gpu_form;

typedef struct {
    uint64_t count; /* elements of a reduction, otherwise bytes */
    uint64_t first_tile;
    uint32_t operands; /* addresses: the sources, then the destinations, which may be NULL */
    uint32_t forms;    /* one per source, or 0 if all are plain */
    uint16_t sources;
    uint16_t destinations;
    uint16_t ranks;
    uint8_t action; /* tt_gpu_action */
    uint8_t type;
    uint8_t op;
    bool final; /* as in tt_combination */
} tt_gpu_job;

TT_SHARED_INLINE unsigned tt_gpu_job_unit(const tt_gpu_job *job)
{
    return job->action == TT_GPU_REDUCE ? tt_dtype_size((tutti_dtype)job->type) : 1;
}

TT_SHARED_INLINE uint64_t tt_gpu_job_bytes(const tt_gpu_job *job)
{
    return job->count * tt_gpu_job_unit(job);
}

typedef struct {
    tt_gpu_channel *in; /* the FIFOs from and to the peer, where the plan uses them */
    tt_gpu_channel *out;
    uint64_t peer;
} tt_gpu_connector;

/* A step group is a run of steps that each send, or each receive, one message, with different
 * peers. They wait together and move their data in parallel, for the latency of a single step. */
typedef struct {
    tt_step step;
    uint64_t group_steps; /* of the group that starts here; 1 for a step alone */
} tt_gpu_step;

/* A plan for one FIFO class, followed by its steps, operands and connectors (for TT_PEER). */
typedef struct {
    uint32_t step_count;
    uint32_t operand_count;
    uint32_t connector_count;
    uint32_t blocks;
    uint32_t channels;
    uint32_t slot_bytes;
    uint32_t split;
    uint16_t may_park;  /* peers may be parked */
    uint16_t gpu_scope; /* all peers are on this GPU */
} tt_gpu_plan;

typedef struct {
    tt_signature signature;
    char *buffers[2]; /* TT_IN and TT_OUT */
    uint64_t scalar;
    uint64_t count;
    uint32_t chunk;
    uint32_t rounds; /* round r runs on channel (first_channel + r) % channels */
    uint32_t plan;
    uint32_t parts;     /* as in tt_call, or 0 */
    uint32_t zero_copy; /* per connector, the peer's addresses of both buffers, or NULL; or 0 */
    /* A piece is one channel's rounds of a call. This call starts once the queue has done `after`
     * pieces, and the next dependent call once it has done `until`. */
    uint32_t after;
    uint32_t until;
    uint8_t first_channel;
    uint8_t grain;
    uint8_t wide_unit; /* the bytes of one unit in scratch memory and in partial results */
    uint8_t unit : 4;  /* and in the caller's buffers */
    bool scalar_on_gpu : 1;
    bool in_place : 1;
} tt_gpu_call;

/* Calls that run in order: a rank's collectives, or its sends to, or receives from, one peer. */
typedef struct {
    tt_gpu_state *state;
    char *pages; /* of the communicator's ranks */
    char *scratch;
    tt_gpu_kernel_stats *stats;
    uint64_t
        pieces_done; /* counted only if `until` is set; such a work buffer is always uploaded */
    uint32_t scratch_bytes; /* per channel */
    uint32_t calls;
    uint32_t call_count;
    uint16_t rank;
    uint16_t ranks;
} tt_gpu_work_queue;

/* One channel's position in one work queue. */
typedef struct {
    uint32_t call;
    uint32_t pass; /* the channel's rounds of that call that are done */
    uint32_t step;
    uint32_t awaited; /* the peer that it has waited for ... */
    uint64_t since;   /* ... since this time, or 0. Only a queue's first channel keeps these. */
} tt_gpu_cursor;

/* The start of every work buffer. Its items are jobs (direct) or work queues (staged). */
typedef struct {
    tt_gpu_launch_state *launch;
    tt_gpu_kernel_stats *profiled; /* the launching rank's, with TUTTI_PROFILE; else NULL */
    uint32_t ranks;
    uint32_t rank_count;
    uint32_t items;
    uint32_t item_count;

    uint64_t tiles; /* jobs only */
    uint32_t tile_bytes;
    bool begun; /* an earlier bulk launch has recorded the start time */

    /* Staged only. The queues use `channels` of `all_channels`, cyclically from `first_channel`. */
    uint32_t channels;
    uint32_t first_channel;
    uint32_t all_channels;
    tt_gpu_cursor *cursors;
    uint32_t doorbell_rank;
    bool low_latency; /* see gpu/kernel/low_latency.h */
} tt_gpu_work_header;

/* ---- The kernels' parameters ---- */

typedef struct {
    char *uploaded; /* NULL if the work buffer is inline */
    uint32_t bytes;
    /* The staged kernel may be launched several times, and all attempts but the last may park. */
    uint16_t attempt;
    uint16_t attempts;
    alignas(16) char work[TT_GPU_INLINE_BYTES];
} tt_gpu_arguments;

/* A copy if it has one source, and otherwise a sum. All is aligned to whole packs. */
typedef struct {
    const char *sources[TT_GPU_BULK_WIDE];
    char *destinations[TT_GPU_BULK_WIDE];
    tt_gpu_launch_state *launch; /* NULL if an earlier launch has recorded the start time */
    uint64_t bytes;
    uint32_t source_count;
    uint32_t destination_count;
    uint32_t divisor;
    uint32_t type;
} tt_gpu_bulk;

typedef struct {
    char *to;
    uint64_t bytes;
    alignas(16) char data[TT_GPU_UPLOAD_BYTES];
} tt_gpu_upload;

#endif
