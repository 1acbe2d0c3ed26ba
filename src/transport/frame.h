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
    TT_REMOTE_CREDIT, /* only `consumed` counts */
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
    uint8_t type;                       /* tt_remote_frame_type */
    uint8_t lane;                       /* tt_lane_kind */
    uint16_t stripe;                    /* see tcp/stripe.c */
} tt_remote_frame;

_Static_assert(sizeof(tt_remote_frame) == 36, "a frame has no padding");

#endif
