/* The header of everything that travels between machines. Plain bytes without padding, in the
 * machines' own byte order, as the data is. */
#ifndef TT_TRANSPORT_FRAME_H
#define TT_TRANSPORT_FRAME_H

#include <stdint.h>

/* Collectives, sends and tagged sends are not ordered with each other, so each has its lanes. */
typedef enum {
    TT_LANE_COLLECTIVE,
    TT_LANE_TRANSFER,
    TT_LANE_TAGGED,
    TT_LANE_MULTICAST, /* only within a machine */
    TT_LANE_KINDS
} tt_lane_kind;

#define TT_REMOTE_LANES TT_LANE_MULTICAST

typedef enum {
    TT_REMOTE_MESSAGE = 1,
    TT_REMOTE_CREDIT, /* only `consumed`, `arrived` and `asks` count */
    TT_REMOTE_RESUME, /* a credit frame after a restart, with the set of messages that have come */
    TT_REMOTE_PRIVATE /* this and all above belong to a transport, and never reach the lanes */
} tt_remote_frame_type;

/* With its usual alignment, the frame would need padding. */
typedef uint64_t tt_frame_tag __attribute__((aligned(4)));

typedef struct {
    tt_frame_tag tag;
    uint32_t fusion_key;                /* see host/fusion.h */
    uint32_t bytes;                     /* of the data that belongs to it */
    uint32_t number;                    /* in its lane; it wraps around */
    uint32_t consumed[TT_REMOTE_LANES]; /* the next message that the sender will read */
    uint8_t arrived[TT_REMOTE_LANES];   /* how many it has from there on, without a gap */
    uint8_t asks;                       /* whether it waits for an acknowledgement */
    uint8_t type;                       /* tt_remote_frame_type */
    uint8_t lane;                       /* tt_lane_kind */
    uint16_t stripe;                    /* see tcp/stripe.c; over libfabric, the epoch */
} tt_remote_frame;

_Static_assert(sizeof(tt_remote_frame) == 40, "a frame has no padding");

#define TT_REMOTE_WINDOW 32
#define TT_MESSAGE_INDICES (TT_REMOTE_LANES * TT_REMOTE_WINDOW)

/* No two messages in the windows of a pair's lanes have the same. */
static inline unsigned tt_message_index(unsigned lane, uint32_t number)
{
    return lane * TT_REMOTE_WINDOW + number % TT_REMOTE_WINDOW;
}

/* A set of such indices. In a frame, it takes the place of the tag and the fusion key. */
__extension__ typedef unsigned __int128 tt_message_set;
_Static_assert(TT_MESSAGE_INDICES <= 64 + 32, "a set of messages fits a frame");

static inline tt_remote_frame tt_frame_with_set(uint8_t type, tt_message_set set)
{
    return (tt_remote_frame){(uint64_t)set, (uint32_t)(set >> 64), .type = type};
}

static inline tt_message_set tt_set_of(const tt_remote_frame *frame)
{
    return (tt_message_set)frame->fusion_key << 64 | frame->tag;
}

#endif
