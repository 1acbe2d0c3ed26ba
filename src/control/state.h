/* The layout of the segment's control section: what each rank publishes about itself, and the
 * communicator's fault. Ranks of other machines have entries too, which the mesh fills in. */
#ifndef TT_CONTROL_STATE_H
#define TT_CONTROL_STATE_H

#include <stdalign.h>

#include "base/error.h"
#include "base/rank_set.h"
#include "base/seqlock.h"
#include "base/signature.h"
#include "control/chain.h"

#define TT_RECENT_CALLS 128
#define TT_RECENT_DESCRIPTIONS 64
#define TT_ADDRESS_BYTES 128

/* A communicator's sticky error. */
typedef struct {
    tutti_status status;
    tt_rank_set culprits;
    char message[TT_ERROR_BYTES];
} tt_fault;

/* What the caller of a wait has said: whether another thread could make a call with a tag. */
typedef enum { TT_COMPANY_UNKNOWN, TT_ALONE, TT_NOT_ALONE } tt_company;

/* Why a rank makes no progress. */
typedef struct {
    tt_signature call;  /* number 0: it is not stalled */
    int64_t since;      /* tt_now() when this stall began; it also tells one stall from the next */
    uint64_t reports;   /* grows with every report; tt_team_report_stall sets it */
    uint64_t seen_tag;  /* if `refused`: the tag that came ... */
    uint64_t due_tag;   /* ... in place of this one ... */
    uint64_t due_bytes; /* ... which includes this size */
    uint64_t thread;    /* the tt_thread_id that runs it or waits for it on the host, or 0 */
    int32_t peer;       /* whom it waits for, or -1 if that is not known */
    uint8_t refused;    /* it got a message of another call, and has stopped */
    uint8_t sending;    /* what it has sent may still be on its way */
    uint8_t company;    /* tt_company */
    uint8_t gives_up;   /* the wait has a limit, after which its caller goes on */
} tt_stall;

/* TT_STALL_TAGGED: a thread waits for a send or a receive with a tag. */
typedef enum { TT_STALL_HOST, TT_STALL_GPU, TT_STALL_TAGGED, TT_STALL_SOURCES } tt_stall_source;

typedef TT_SEQLOCK(tt_stall) tt_stall_record;

typedef enum {
    TT_PEER_ABSENT,
    TT_PEER_JOINED,     /* its identity is valid from here on */
    TT_PEER_LEFT,       /* destroyed its communicator */
    TT_PEER_EXITED,     /* its process exited normally without that */
    TT_PEER_DEAD,       /* its process is gone; set by whoever notices */
    TT_PEER_UNREACHABLE /* its machine refuses connections; it may be dead, or behind a firewall */
} tt_peer_state;

/* An unreachable rank may still run. */
static inline bool tt_peer_has_ended(tt_peer_state state)
{
    return state >= TT_PEER_LEFT && state != TT_PEER_UNREACHABLE;
}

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

#define TT_NEVER_ON_GPU UINT64_MAX

/* What ranks read of all their peers. It is small and kept apart from the rank's state, so that a
 * pass over a large job touches few pages. */
typedef struct {
    /* The name of the rank's process (shm/ipc.h). Setting it claims the rank. */
    alignas(TT_CACHE_LINE) _Atomic uint64_t process;
    _Atomic uint32_t state; /* tt_peer_state */
    _Atomic uint32_t has_device;
    int32_t pid;
    int32_t world_rank;
    unsigned char device[16];
    /* See control/votes.h. */
    _Atomic uint64_t vote;
    _Atomic uint64_t vote_value;
    _Atomic uint32_t marks;
    _Atomic uint64_t first_on_gpu; /* see tt_team_first_on_gpu */

    alignas(TT_CACHE_LINE) _Atomic uint32_t futex;
    _Atomic uint32_t sleepers;
    _Atomic uint64_t heartbeat;
    _Atomic int32_t root_cause; /* see health/world.h */

    /* Apart from `futex`, so that a receive that is pending for long does not slow collectives. */
    alignas(TT_CACHE_LINE) _Atomic uint32_t tagged_futex;
    _Atomic uint32_t tagged_closed; /* it matches no more tagged messages */
} tt_peer_entry;

/* What a rank is doing, which others read to explain a stall. */
typedef struct {
    /* Written by every call. */
    alignas(TT_CACHE_LINE) _Atomic uint64_t completed; /* the last collective done on the host */
    _Atomic uint64_t asks; /* for newcomers; see bootstrap/grow/asks.c */
    tt_call_ring collectives;
    tt_call_ring transfers;
    tt_descriptions descriptions;

    alignas(TT_CACHE_LINE) tt_stall_record stalls[TT_STALL_SOURCES];
    _Atomic uint32_t has_address;
    unsigned char address[TT_ADDRESS_BYTES]; /* see tt_team_address */
    TT_SEQLOCK(tt_chain) chain;
    _Atomic uint32_t mirroring; /* a rank here is copying a remote one's status into this entry */
    _Atomic uint32_t reporting; /* one of its threads has claimed `fault` */
    tt_fault fault;
} tt_rank_state;

/* It is followed by each rank's tt_peer_entry, and then by each rank's tt_rank_state. */
typedef struct {
    /* Read by every message and every wait, and seldom written. */
    alignas(2 * TT_CACHE_LINE) _Atomic uint32_t fault_by; /* 1 + the rank whose fault won */
    _Atomic uint32_t sleepers;

    alignas(2 * TT_CACHE_LINE) _Atomic uint32_t has_chains; /* some rank has published one */
} tt_team_header;

#endif
