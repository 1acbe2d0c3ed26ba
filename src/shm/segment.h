/* The layout of a communicator's shared memory, and its mapping. */
#ifndef TT_SHM_SEGMENT_H
#define TT_SHM_SEGMENT_H

#include <sched.h>
#include <stdalign.h>

#include "base/error.h"
#include "base/rank_set.h"
#include "base/seqlock.h"
#include "base/settings.h"
#include "base/signature.h"
#include "control/chain.h"

#define TT_RECENT_CALLS 128
#define TT_RECENT_DESCRIPTIONS 64
#define TT_GPU_PAIR_BYTES 1024

/* A communicator's lasting error. */
typedef struct {
    tutti_status status;
    tt_rank_set culprits;
    char message[TT_ERROR_BYTES];
} tt_fault;

/* Why a rank makes no progress. */
typedef struct {
    tt_signature call;  /* number 0: it is not stalled */
    int64_t since;      /* tt_now() when this stall began; it also tells one stall from the next */
    uint64_t reports;   /* grows with every report; tt_team_report_stall sets it */
    uint64_t seen_tag;  /* if `refused`: the tag that came ... */
    uint64_t due_tag;   /* ... in place of this one ... */
    uint64_t due_bytes; /* ... which includes this size */
    uint64_t thread;    /* the tt_thread_id that runs it in the host executor, or 0 */
    int32_t peer;       /* whom it waits for, or -1 if that is not known */
    uint16_t refused;   /* it met a message of another call, and will not go on */
    uint16_t sending;   /* what it has sent may still be crossing the network */
} tt_stall;

typedef enum { TT_STALL_HOST, TT_STALL_GPU, TT_STALL_SOURCES } tt_stall_source;

typedef enum {
    TT_PEER_ABSENT,
    TT_PEER_JOINED,     /* the identity is valid from here on */
    TT_PEER_LEFT,       /* destroyed its communicator */
    TT_PEER_EXITED,     /* its process exited normally without that */
    TT_PEER_DEAD,       /* its process is gone; set by whoever notices */
    TT_PEER_UNREACHABLE /* its machine refuses connections, which proves nothing: a firewall may */
} tt_peer_state;

typedef struct {
    _Atomic uint64_t words[sizeof(tt_signature) / 8];
} tt_call_record;

/* The most recent calls of one class. The record of call i is at i % TT_RECENT_CALLS. */
typedef struct {
    _Atomic uint64_t count;
    tt_call_record records[TT_RECENT_CALLS];
} tt_call_ring;

typedef struct {
    uint64_t digest; /* a signature's `description` */
    char text[88];   /* such as "float32 of shape (2, 3)" */
} tt_description;

/* The most recent ones that differ. */
typedef struct {
    _Atomic uint64_t count;
    TT_SEQLOCK(tt_description) entries[TT_RECENT_DESCRIPTIONS];
} tt_descriptions;

/* The outcome of a shrink. */
typedef struct {
    tt_rank_set members;
    uint64_t calls; /* the collectives that all of them completed */
} tt_survivors;

/* Fields that different threads write often are on separate cache lines. */
typedef struct {
    _Atomic uint64_t process; /* the claim on this seat: a random name for the rank's process */
    _Atomic uint32_t state;   /* tt_peer_state */
    _Atomic uint32_t has_device;
    int32_t pid;
    int32_t world_rank;
    unsigned char device[16];
    tt_settings settings;
    cpu_set_t cores;

    alignas(TT_CACHE_LINE) _Atomic uint32_t bell; /* a futex */
    _Atomic uint32_t sleepers;

    alignas(TT_CACHE_LINE) _Atomic uint64_t heartbeat;
    _Atomic uint64_t finished;     /* its last collective done anywhere, once it shrinks */
    _Atomic uint32_t shrink_round; /* the round of shrinking that it is ready for, from 1 */
    _Atomic uint32_t excluded;     /* somebody's shrink leaves this rank out */
    _Atomic uint32_t reporting;    /* one of its threads has claimed `fault` */
    _Atomic uint32_t mirroring;    /* a rank here is copying a remote one's news into its seat */
    _Atomic int32_t blame;         /* see comm/family.h */
    TT_SEQLOCK(tt_stall) stalls[TT_STALL_SOURCES];

    alignas(TT_CACHE_LINE) _Atomic uint64_t completed; /* the last collective done on the host */
    _Atomic uint32_t borrowing; /* it may be reading another thread's buffer */
    tt_call_ring collectives;
    tt_call_ring transfers;
    tt_descriptions descriptions;

    alignas(TT_CACHE_LINE) TT_SEQLOCK(tt_chain) chain;

    tt_fault fault;
    tt_survivors proposal;
} tt_rank_state;

/* In `seated`: the meeting has failed, and nobody else may count as seated. */
#define TT_MEETING_FAILED UINT32_C(0x80000000)

typedef struct {
    /* These two keep their place in every version, so that unlike versions can tell each other.
     * A release that changes the segment's layout, or how calls are cut, needs a new version. */
    uint64_t version;
    _Atomic uint64_t other_version; /* a refused process's version << 32 | its rank */

    uint64_t serial; /* random; tells segments apart */
    int32_t size;
    int32_t room;
    int32_t quorum;
    int32_t creator; /* the rank that made the segment */
    _Atomic uint32_t arrivals;
    _Atomic uint32_t seated;
    _Atomic uint32_t spans;           /* the meeting is over, with ranks on other machines */
    _Atomic uint32_t has_chains;      /* some seat has had one */
    _Atomic uint64_t shrink_decision; /* the round << 32 | the rank whose proposal holds */

    /* Read by every message and every wait, and seldom written. */
    alignas(TT_CACHE_LINE) _Atomic uint32_t fault_by; /* 1 + the rank whose report holds */
    _Atomic uint32_t sleepers;

    /* For a process that has no seat to report from; `fault_by` is then 1 + size. */
    alignas(TT_CACHE_LINE) _Atomic uint32_t outsider_reporting;
    tt_fault outsider_fault;

    _Atomic uint64_t secret_digest; /* of the creator's TUTTI_SECRET, or 0 without one */
    _Atomic uint32_t has_refused;   /* a process with another has come and gone */
    tutti_id private_id;            /* for the meeting that follows a preliminary one */

    /* 1 + each rank that has taken a seat, by `arrivals`. Looking at every seat of a large job
     * would take a page for each. */
    _Atomic int32_t arrived[TT_MAX_LOCAL_RANKS];
} tt_header;

typedef struct tt_segment {
    struct tt_segment *next;
    int references;
    size_t bytes;
    tt_header *header;
    tt_rank_state *states;
    char *gpu_pages;
    char *gpu_pairs;
    char *links; /* src/link lays this out */
    _Atomic(void *) process_slot;
} tt_segment;

static inline uint64_t tt_rank_process(const tt_rank_state *seat)
{
    /* Relaxed: it never changes once it is set. */
    return atomic_load_explicit(&seat->process, memory_order_relaxed);
}

/* Acquire: a full count shows every seat, and the failed bit shows the fault. */
static inline uint32_t tt_header_seated(const tt_header *header)
{
    return atomic_load_explicit(&header->seated, memory_order_acquire);
}

static inline bool tt_header_has_quorum(const tt_header *header)
{
    return tt_header_seated(header) == (uint32_t)header->quorum;
}

typedef struct {
    int size;
    int room;   /* the most ranks that may share it */
    int quorum; /* with this many seated, nobody else is awaited */
    size_t link_bytes;
} tt_segment_shape;

/* Anonymous memory that takes pages only as they are touched. The caller closes `*descriptor`,
 * which is -1 if there is room for one rank only. */
tutti_status tt_segment_create(const tt_segment_shape *shape, int creator, int *descriptor,
                               tt_segment **segment);

/* The ranks of one process get one mapping. A segment of another version is told so, in the name of
 * `rank`, and is TUTTI_ERR_MISMATCH. */
tutti_status tt_segment_map(int descriptor, int rank, tt_segment **segment);
void tt_segment_retain(tt_segment *segment);
void tt_segment_release(tt_segment *segment);

/* TUTTI_ERR_MISMATCH, with its rank, if a process of another version has tried to map it. */
tutti_status tt_segment_check_versions(const tt_segment *segment, int *stranger);

#endif
