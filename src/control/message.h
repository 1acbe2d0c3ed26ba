/* The notes that ranks on different machines send each other, and their encoding. Both ends run
 * one version on little-endian processors, so fields travel as they lie in memory. */
#ifndef TT_CONTROL_MESSAGE_H
#define TT_CONTROL_MESSAGE_H

#include "bootstrap/handle.h"
#include "control/history.h"
#include "control/peer_info.h"

typedef enum {
    /* While ranks meet: see desk/desk.h. */
    TT_NOTE_CHECK_IN = 1,
    TT_NOTE_PLACE,    /* attach yourself to `rank` */
    TT_NOTE_ATTACHED, /* asked of a parent, confirmed by it, and reported to the desk */
    TT_NOTE_READY,    /* my whole subtree has attached itself */
    TT_NOTE_TABLE,
    TT_NOTE_AGAIN, /* this meeting is void; check in afresh if you still need one */
    TT_NOTE_WHO,
    TT_NOTE_PRESENT,
    TT_NOTE_BYE, /* I hang up, and stay */

    TT_NOTE_FAULT,

    /* Once they have met: see overlay/overlay.h. All are about `rank`. */
    TT_NOTE_DIGEST,
    TT_NOTE_CARD,
    TT_NOTE_LEVEL,
    TT_NOTE_FATE,
    TT_NOTE_MARKS,
    TT_NOTE_VOTE,
    TT_NOTE_TYPES
} tt_note_type;

typedef struct {
    uint64_t version;
    uint64_t size;
    uint64_t branch; /* the service that its children in the tree attach themselves to */
    tt_settings settings;
    tt_peer_info member;
} tt_application;

typedef struct {
    uint64_t session; /* tells a venue's meetings apart */
    uint64_t position;
    tt_peer_info parent; /* with its branch as the service */
} tt_place;

/* What the monitor reads of a seat. */
typedef struct {
    uint64_t pulse;  /* counts the rank's digests */
    uint64_t survey; /* the last that it has answered */
    uint64_t completed;
    int32_t blame;
    uint32_t is_answer; /* to that survey, and so for all ranks */
    tt_stall stalls[TT_STALL_SOURCES];
    tt_chain chain;
    tt_excerpt collectives;
    tt_excerpt transfers;
    uint64_t description_count;
    tt_description descriptions[16]; /* of the stalled and the newest calls */
} tt_digest;

typedef struct {
    tt_signature last; /* tt_history_last; this and the blame only if it went in good order */
    int32_t blame;
    uint32_t state; /* tt_peer_state */
} tt_fate;

/* Why a shrink leaves a rank out, and whether the rank knows. */
typedef enum { TT_MARK_NAMED = 1, TT_MARK_SILENT = 2, TT_MARK_RESIGNED = 4 } tt_mark;

typedef enum { TT_VOTE_OFFER = 1, TT_VOTE_CAST, TT_VOTE_SURE, TT_VOTE_FINAL } tt_vote_stage;

typedef struct {
    uint64_t serial;   /* counts the rank's votes */
    tt_signature last; /* tt_history_last */
    uint64_t finished;
    uint64_t digest; /* of its view ... */
    int32_t size;    /* ... which has so many ranks */
    uint32_t stage;  /* tt_vote_stage */
} tt_vote;

typedef struct {
    tt_note_type type;
    int32_t rank;
    union {
        tt_application application;
        tt_place place;
        struct {
            int32_t count;
            const void *members; /* unaligned, in the encoded bytes */
        } table;
        tt_rank_set present;
        tt_fault fault;
        tt_digest digest;
        struct {
            uint8_t has_card;
            uint8_t has_device;
            unsigned char device[16];
            unsigned char bytes[TT_ADDRESS_BYTES];
        } card;
        uint8_t level;
        tt_fate fate;
        uint8_t marks; /* tt_mark */
        tt_vote vote;
    };
} tt_note;

#define TT_NOTE_MAX_BYTES (64 + TT_MAX_RANKS * sizeof(tt_peer_info))

/* Returns the length. With `bytes` NULL, that is all it does. */
size_t tt_note_encode(const tt_note *note, unsigned char *bytes);

/* False unless `bytes` is a note whose fields are all in range for a job of `ranks`. */
bool tt_note_decode(const unsigned char *bytes, size_t length, int ranks, tt_note *note);

#endif
