/* The structures that host code and kernels share. A launch is described by one work buffer, whose
 * parts refer to each other by offset. A graph replays it unchanged. */
#ifndef TT_GPU_KERNEL_TYPES_H
#define TT_GPU_KERNEL_TYPES_H

#include <stdalign.h>

#include "base/signature.h"
#include "plan/layout.h"
#include "stats/totals.h"

#define TT_GPU_MAX_RANKS 1024 /* of one machine, and the most sources of a step */
#define TT_GPU_DEPTH 2        /* the slots of one channel of a FIFO */
#define TT_GPU_MAX_GROUP_STEPS (TT_GPU_MAX_RANKS / 2)
#define TT_GPU_PACK_BYTES 16 /* what a thread loads or stores at once */
#define TT_GPU_DIRECT_THREADS 256
#define TT_GPU_DIRECT_BLOCKS_PER_SM 3
#define TT_GPU_BULK_NARROW 2 /* the most sources of each bulk kernel */
#define TT_GPU_BULK_WIDE 8
#define TT_GPU_STAGED_WARPS 16
#define TT_GPU_WARP_THREADS 32
#define TT_GPU_STAGED_THREADS (TT_GPU_WARP_THREADS * TT_GPU_STAGED_WARPS)
#define TT_GPU_MAX_OPERANDS (2 * TT_GPU_MAX_RANKS) /* of the step groups of a block's workers */
#define TT_GPU_LOW_LATENCY_SOURCES 8
#define TT_GPU_PHASES 3           /* of the low-latency path */
#define TT_GPU_MAX_SHRINKS 8      /* each halves a launch's blocks */
#define TT_GPU_INLINE_BYTES 10240 /* a work buffer up to this size is a kernel parameter */
#define TT_GPU_UPLOAD_BYTES 32000 /* a longer one is uploaded by launches of this size */

#define TT_GPU_AT(type, work, offset) ((type *)((char *)(work) + (offset)))

/* The scope of an atomic or a fence. */
#define TT_GPU_SCOPE_GPU true
#define TT_GPU_SCOPE_SYSTEM false

/* See gpu/exec/enqueue.c. A rank's launches of different modes may run at the same time. */
typedef enum { TT_GPU_DIRECT, TT_GPU_JOINT, TT_GPU_SOLO, TT_GPU_LAUNCH_MODES } tt_gpu_launch_mode;

/* One for each launch mode and kind of call, so that each has one writer at a time. */
#define TT_GPU_TIMERS (TT_GPU_LAUNCH_MODES * TT_KIND_COUNT)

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
    uint64_t stalled;                /* from the host: launches are to spin rather than park */
    alignas(64) uint64_t completion; /* the completion flag; see gpu/exec/order.h */
    uint64_t waiting;                /* `stall` is current */
    uint64_t mismatched;             /* `mismatch` is valid, and final */
    uint64_t held;                   /* a kernel holds the stream until the abort flag ends that */
    uint64_t proxied_launches;       /* this and the next are copies of tt_gpu_state's */
    uint64_t times[TT_GPU_TIMERS];
    /* Each is a version and then a tt_gpu_stall, as base/seqlock.h reads them. */
    uint64_t stall[1 + TT_GPU_STALL_WORDS];
    uint64_t mismatch[1 + TT_GPU_STALL_WORDS];
    alignas(64) uint64_t connect_requests[TT_GPU_MAX_RANKS / 64]; /* by local index */
    alignas(64) uint64_t rank_type;       /* tt_gpu_rank_type; see gpu/exec/path.h */
    alignas(64) uint64_t last_collective; /* the last that was given to kernels */
} tt_gpu_page;

/* ---- A rank's kernel statistics, in pinned host memory of its own. ---- */

/* There are TT_MAX_CHANNELS: one for each block, since contended atomics in host memory are slow.
 */
typedef struct {
    tt_total primitives[TT_PRIMITIVES];
    tt_total waits; /* of the channel with this number */
} tt_gpu_profile;

/* ---- A rank's state in its GPU's memory; zero at first. ---- */

typedef struct {
    uint64_t exits; /* see gpu/kernel/finish.h */
    uint64_t complete;
    uint64_t began; /* in nanoseconds */
    /* See gpu/kernel/shrink.h. A launch's last block clears these. */
    uint64_t is_waiting; /* it is counted among its context's waiting launches */
    uint64_t shrinks;    /* those that were asked for */
    uint64_t tickets[TT_GPU_MAX_SHRINKS];
} tt_gpu_launch_state;

typedef struct {
    tt_gpu_launch_state launches[TT_GPU_LAUNCH_MODES];
    uint64_t progress; /* steps so far */
    uint64_t aborted;  /* a call was aborted, so no later one may send its unfinished output */
    uint64_t stall_lock;
    uint64_t stall_version;
    uint64_t mismatch_lock;
    uint64_t proxied_launches;     /* that have ended */
    uint64_t times[TT_GPU_TIMERS]; /* the nanoseconds that its launches took */
} tt_gpu_state;

/* ---- FIFOs. The slots are in the receiver's memory, and each end has counters in its own. ---- */

typedef enum {
    TT_GPU_SIMPLE, /* the sender fills a slot, fences, and then advances a counter */
    TT_GPU_FLAGGED /* each 4 bytes are stored with a flag: see gpu/kernel/flagged.h */
} tt_gpu_protocol;

/* In the flagged protocol, this is a line that holds the tag. */
typedef struct {
    alignas(16) uint64_t tag;
    char *zero_copy; /* the receiver's address of the data, if that is not in the slot */
} tt_gpu_envelope;

/* What a kernel asks the proxy for: see gpu/kernel/proxied.h. */
typedef struct {
    alignas(16) uint64_t tag[2]; /* in each of these three, the upper half is the message's flag */
    uint64_t size;               /* its bytes, and perhaps TT_GPU_CONTINUES */
    union {                      /* from the proxy */
        uint64_t sent;           /* the messages that have left, modulo 2^32 */
        uint64_t seen_tag;       /* of a message that was refused */
    };
} tt_gpu_request;

/* The lane's next message belongs to the next channel, and not to the first. */
#define TT_GPU_CONTINUES (UINT32_C(1) << 31)

/* The bits of an answer that hold the message's flag. The rest is its slot's address. */
#define TT_GPU_ANSWER_FLAG UINT64_C(127)

/* One end of one channel. The other end writes all but `count`, and reads nothing here. With the
 * proxy, both ends are one in host memory, whose `peer_count` is the kernel's. */
typedef struct {
    alignas(64) uint64_t count; /* messages sent, or consumed, modulo 2^32 */
    uint64_t peer_count;        /* a copy of the other end's */
    union {
        uint64_t wanted; /* 1 + the rank whose doorbell this end must ring when it advances */
        uint64_t answer; /* the proxy's */
    };
    uint64_t revoked; /* the sender has aborted, and its zero-copy addresses are invalid */
    union {
        tt_gpu_envelope envelopes[TT_GPU_DEPTH];
        tt_gpu_request request;
    };
} tt_gpu_channel;

/* A FIFO, as one of its ends addresses it. */
typedef struct {
    tt_gpu_channel *own;
    tt_gpu_channel *other;
    char *slots; /* by channel; NULL if the proxy gives them out */
} tt_gpu_fifo;

/* ---- Work buffers ---- */

typedef struct {
    tt_gpu_state *state;
    tt_gpu_page *page;
    uint64_t completion; /* the flag's new value if this is the rank's last launch; else 0 */
    uint32_t timer;      /* the launch's time counts for the kind of its first call */
    bool captured;       /* nobody reads results on the word of the completion flag */
    bool proxied;        /* the launch has messages for its proxy */
} tt_gpu_rank;

typedef enum {
    TT_GPU_COPY,     /* one source, any destinations */
    TT_GPU_EXCHANGE, /* two sources, both read before their two destinations are written */
    TT_GPU_REDUCE,
    TT_GPU_TREE /* see gpu/kernel/tree.h; its operands are a tt_gpu_tree and the destinations */
} tt_gpu_action;

/* A pre-multiplier, as in tt_call. */
typedef struct {
    uint64_t value;
    bool on_gpu;
} tt_gpu_scalar;

typedef struct {
    alignas(16) uint64_t count; /* elements of a reduction, otherwise bytes */
    uint64_t first_tile;
    uint32_t operands; /* addresses: the sources, then the destinations, which may be NULL */
    uint32_t scalars;  /* one per source, or 0 if it is not pre-multiplied */
    uint32_t ranks;
    uint16_t sources;
    uint16_t destinations;
    uint8_t action; /* tt_gpu_action */
    uint8_t type;
    uint8_t op;
    bool final; /* as in tt_combination */
} tt_gpu_job;

/* What the fastest loops serve. */
TT_SHARED_INLINE bool tt_gpu_is_float_sum(unsigned type, unsigned op)
{
    return (op == TUTTI_SUM || op == TUTTI_AVG) &&
           (type == TUTTI_F32 || type == TUTTI_BF16 || type == TUTTI_F16);
}

/* What gpu/kernel/flagged_loops.h serves. */
TT_SHARED_INLINE bool tt_gpu_reduces_words(tutti_dtype type, unsigned op)
{
    bool is_fp8 = tt_dtype_is_float(type) && tt_dtype_size(type) == 1;
    bool only_combines = op == TUTTI_SUM || op == TUTTI_MIN || op == TUTTI_MAX ||
                         (op >= TUTTI_BAND && op <= TUTTI_BXOR);
    return tt_gpu_is_float_sum(type, op) || (only_combines && !is_fp8);
}

/* Whether the result needs a true division, which a power of two does not. */
TT_SHARED_INLINE bool tt_gpu_divides(unsigned op, unsigned ranks)
{
    return op == TUTTI_AVG && (ranks & (ranks - 1)) != 0;
}

TT_SHARED_INLINE unsigned tt_gpu_job_unit(const tt_gpu_job *job)
{
    return job->action >= TT_GPU_REDUCE ? tt_dtype_size((tutti_dtype)job->type) : 1;
}

TT_SHARED_INLINE uint64_t tt_gpu_job_bytes(const tt_gpu_job *job)
{
    return job->count * tt_gpu_job_unit(job);
}

/* A lone thread runs about 200 instructions in a microsecond. So plans and calls come with all that
 * the host can work out for them. */

/* A tt_operand, with its FIFO and with what it needs of its step. */
typedef struct {
    union {
        alignas(16) tt_gpu_fifo fifo; /* for TT_PEER */
        uint32_t term;                /* for TT_IN in a sum over terms, 1 + its `input`; else 0 */
    };
    uint16_t index;
    uint16_t block; /* these two and `measured` are the step's */
    uint16_t span;
    uint8_t space;
    uint8_t form : 2;
    uint8_t measured : 1;
    bool is_destination : 1;
    bool copies_previous : 1; /* it and its step's only source, just before it, are no messages */
    bool is_multicast : 1;    /* the plan has TT_ALL here, which only the proxy serves */
    bool is_proxied : 1;
} tt_gpu_operand;

/* Whether it has the accumulator's type. A raw input is multiplied as it leaves the caller's
 * buffer. */
TT_SHARED_INLINE bool tt_gpu_is_wide(const tt_gpu_operand *operand, unsigned op)
{
    return operand->form == TT_PARTIAL ||
           (op == TT_OP_PREMUL_SUM && operand->form == TT_RAW && operand->space != TT_IN);
}

#define TT_GPU_NO_SOURCE UINT16_MAX

/* A step group is one step, or a run of steps that each send, or each receive, one message, with
 * different peers. They wait together and move their data in parallel, for the latency of a single
 * step. Their operands follow each other. */
typedef struct {
    alignas(16) uint32_t operands; /* the offset of the first, from the plan */
    uint16_t steps;
    uint16_t sources;    /* these two are one step's */
    uint16_t width;      /* its operands */
    uint16_t own_source; /* the last that is no message, or TT_GPU_NO_SOURCE */
    uint8_t step_bits;   /* the logarithm of `steps`, rounded up */
    uint8_t flags;       /* tt_step's */
    uint8_t primitive;   /* tt_step_primitive */
    uint8_t lag;         /* tt_step's; only plans for a single channel have any */
} tt_gpu_step_group;

/* A plan for one FIFO class, followed by its step groups and their operands. */
typedef struct {
    alignas(16) uint32_t group_count;
    uint32_t operand_count;
    uint32_t channels;
    uint32_t slot_bytes;
    uint8_t scratch_mask;  /* with lags, these bits of a round choose its scratch area */
    uint8_t protocol;      /* tt_gpu_protocol */
    bool may_park;         /* peers may be parked */
    bool gpu_scope;        /* all peers are on this GPU */
    bool replies_in_place; /* see find_simple in gpu/kernel/step.h */
} tt_gpu_plan;

/* The pieces of one round, as tt_layout_piece gives them for a call without variable sizes. */
typedef struct {
    alignas(16) uint64_t block_bytes; /* from one block's piece to the next one's */
    uint32_t stride;
    int32_t
        units; /* from the start of the first piece to the end of the last, if that limits them */
} tt_gpu_round;

/* Of the operand's step, in units. */
TT_SHARED_INLINE uint32_t tt_gpu_round_length(tt_gpu_round shape, const tt_gpu_operand *operand)
{
    int32_t left = shape.units - (int32_t)(operand->block * shape.stride);
    return TT_MIN((uint32_t)TT_MAX(left, 0), operand->span * shape.stride);
}

typedef struct {
    tt_gpu_round shapes[2]; /* of the other rounds, and of the last */
    tt_signature signature;
    union {
        char *buffers[2]; /* TT_IN and TT_OUT */
        uint32_t inputs;  /* a sum over terms has a list of addresses in place of the first */
    };
    tt_gpu_scalar scalar;
    uint64_t tag;
    uint32_t round_bytes; /* from one round's piece of a block to the next one's */
    uint32_t rounds;      /* round r runs on channel (first_channel + r) % channels */
    uint32_t plan;
    uint32_t parts; /* as in tt_call, or 0 */
    /* 0, or per rank from the queue's `first_local`: that peer's addresses of both buffers. */
    uint32_t zero_copy;
    /* A piece is one channel's rounds of a call. This call starts once the queue has done `after`
     * pieces, and the next dependent call once it has done `until`. */
    uint32_t after;
    uint32_t until;
    uint32_t reduced_ranks; /* what an average divides by */
    uint8_t first_channel;
    uint8_t max_lag;
    uint8_t wide_unit; /* the bytes of one unit in scratch memory and in partial results */
    uint8_t unit;      /* and in the caller's buffers */
    bool in_place;
    bool is_proxied;      /* some of its messages are */
    bool is_plain;        /* it has only sums that gpu/kernel/vectorized.h serves */
    bool low_latency : 1; /* its messages suit gpu/kernel/flagged_loops.h */
    bool adds_terms : 1;  /* and its other steps gpu/kernel/local_steps.h */
} tt_gpu_call;

/* Calls that run in order: a rank's collectives, or its sends to, or receives from, one peer. */
typedef struct {
    alignas(16) tt_gpu_state *state;
    char *pages; /* of this machine's ranks */
    char *scratch;
    uint64_t *waited;         /* nanoseconds, by peer; this and the next are in host memory */
    tt_gpu_profile *profiles; /* with TUTTI_PROFILE */
    uint64_t
        pieces_done; /* counted only if `until` is set; such a work buffer is always uploaded */
    uint32_t scratch_bytes; /* of one area, which serves one round at a time */
    uint32_t calls;
    uint32_t call_count;
    uint32_t first_cursor; /* it has one for each of its channels */
    uint32_t ranks;
    /* Its calls use `channels` of `all_channels`, cyclically from `first_channel`. */
    uint16_t channels;
    uint16_t first_channel;
    uint16_t all_channels;
    uint16_t local_rank;
    uint16_t first_local;                     /* the lowest rank of this machine */
    uint8_t groups_before[TT_GPU_PHASES + 1]; /* each phase of the low-latency path, and its end */
} tt_gpu_work_queue;

/* One channel's position in one work queue. */
typedef struct {
    uint32_t call;
    uint32_t pass; /* the channel's rounds of that call that are done */
    uint32_t group;
    uint32_t awaited; /* the peer that it has waited for ... */
    uint64_t since;   /* ... since this time, or 0. Only a queue's first channel keeps these. */
} tt_gpu_cursor;

/* ---- The low-latency path: see gpu/kernel/low_latency.h ---- */

/* An operand's pieces, in bytes. All zeros for none. */
typedef struct {
    uint16_t rounds;
    uint16_t bytes;
    uint32_t last_bytes;
    uint32_t round_bytes; /* from one round's to the next */
    uint32_t last_offset;
} tt_gpu_piece;

/* A message. Without counters it is a copy within the rank, whose destination is `fifo.slots`. */
typedef struct {
    alignas(16) tt_gpu_fifo fifo;
    char *data;
    tt_gpu_piece piece;
    uint64_t tag;
    uint16_t peer; /* this and `queue` only matter for a receive */
    uint8_t queue;
    uint8_t first_channel;
    uint16_t scratch_block; /* with `adds_terms`, the data is there */
} tt_gpu_transfer;

/* The first message to one peer, and the last from it. A reduction uses the FIFOs in between. */
typedef struct {
    tt_gpu_transfer out;
    tt_gpu_transfer in;
} tt_gpu_link;

typedef struct {
    uint32_t links; /* one for each set of warps; 0 if the launch does not take this path */
    uint32_t slot_bytes;
    uint16_t rounds; /* the most of any call */
    uint8_t channels;
    uint8_t warp_bits; /* the logarithm of a set's warps */
    bool receives;
    bool adds_terms; /* as in tt_gpu_call */
    /* The reduction, if its piece has rounds. */
    bool replies; /* its result also goes to all peers */
    uint8_t sources;
    uint8_t own;
    uint8_t type;
    uint8_t op;
    uint32_t divisor;
    tt_gpu_piece reduced;
    char *input;
    char *output;
} tt_gpu_low_latency;

/* The start of every work buffer, which its ranks follow. Its items are jobs (direct) or work
 * queues (staged). */
typedef struct {
    alignas(16) tt_gpu_launch_state *launch;
    tt_gpu_profile *profiles; /* the launching rank's, with TUTTI_PROFILE; else NULL */
    uint32_t rank_count;
    uint32_t items;
    uint32_t item_count;

    uint64_t tiles; /* jobs only */
    uint32_t tile_bytes;
    bool begun; /* an earlier bulk launch has recorded the start time */

    /* Staged only. */
    tt_gpu_cursor *cursors;
    uint32_t cursor_count;
    uint32_t doorbell_rank;   /* a local index */
    uint16_t workers;         /* of a block */
    uint16_t warp_bits;       /* the logarithm of a worker's warps */
    uint16_t worker_operands; /* even */
    uint16_t waiting_budget;  /* see gpu/kernel/shrink.h */
    bool staggers;            /* see stagger in gpu/kernel/staged.h */
    tt_gpu_low_latency low_latency;
} tt_gpu_work_header;

TT_SHARED_INLINE const tt_gpu_rank *tt_gpu_ranks_in(const char *work)
{
    return TT_GPU_AT(const tt_gpu_rank, work, sizeof(tt_gpu_work_header));
}

/* ---- The kernels' parameters ---- */

typedef struct {
    char *uploaded; /* NULL if the work buffer is inline */
    uint32_t bytes; /* of `work`, which holds at least the header and a rank */
    /* The staged kernel may be launched several times, and all attempts but the last may park. */
    uint16_t attempt;
    uint16_t attempts;
    alignas(16) char work[TT_GPU_INLINE_BYTES]; /* a launch passes only what is used */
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
