/* The slots that the proxy lends to kernels, one for each message. All peers share them. */
#ifndef TT_GPU_PROXY_SLOTS_H
#define TT_GPU_PROXY_SLOTS_H

#include "transport/network.h"
#include "transport/shm.h"

#define TT_PROXY_SHORT_BYTES ((size_t)TT_GPUDIRECT_ABOVE_BYTES)
#define TT_PROXY_LONG_BYTES TT_MAX_NETWORK_MESSAGE

/* The long slots that may hold messages which no kernel has asked for yet. */
#define TT_PROXY_EARLY_SLOTS TT_REMOTE_WINDOW

typedef enum {
    TT_PROXY_SHORT_SLOT, /* these two are pinned host memory */
    TT_PROXY_LONG_SLOT,
    TT_PROXY_GPU_SLOT, /* a long one that only kernels and the NIC touch */
    TT_PROXY_SLOT_KINDS
} tt_proxy_slot_kind;

typedef struct tt_proxy_slot {
    struct tt_proxy_slot *next_spare;
    char *for_host; /* the address that the transport takes */
    char *on_gpu;
    tt_proxy_slot_kind kind;
} tt_proxy_slot;

/* Starts as zeros. */
typedef struct {
    tt_proxy_slot *spare[TT_PROXY_SLOT_KINDS]; /* stacks: the warmest is on top */
    size_t counts[TT_PROXY_SLOT_KINDS];
    size_t set_aside; /* of the long ones, for unacknowledged messages */
    struct tt_proxy_slot_array *arrays;
} tt_proxy_slots;

static inline size_t tt_proxy_slot_bytes(tt_proxy_slot_kind kind)
{
    return kind == TT_PROXY_SHORT_SLOT ? TT_PROXY_SHORT_BYTES : TT_PROXY_LONG_BYTES;
}

/* Cuts memory into `count` slots. `first` describes the first. */
tutti_status tt_proxy_slots_add(tt_proxy_slots *slots, tt_proxy_slot first, size_t count);

/* Leaves none. */
void tt_proxy_slots_free(tt_proxy_slots *slots);

bool tt_proxy_slots_are_all_spare(const tt_proxy_slots *slots);

/* NULL if all that would do are lent. */
tt_proxy_slot *tt_proxy_slots_take(tt_proxy_slots *slots, size_t bytes, bool prefers_gpu);

/* Empties `*held`. */
void tt_proxy_slots_return(tt_proxy_slots *slots, tt_proxy_slot **held);

#endif
