/* A lane carries messages one way through shared memory, in order, to one reader or to several.
 *
 * Every message takes a cell: one cache line with a flag, the call's tag, and either the data or
 * where it is. Readers publish how many messages they have consumed, which the sender looks at only
 * when short of room.
 *
 * The two lanes of a pair share their slots, and a sender that has enough hands the slot over with
 * the message. The reader has just pulled it into its cache, so writing its own next message there
 * halves the traffic between the cores. tests/transport has models: lane.pml and slots.pml. */
#ifndef TT_TRANSPORT_LANE_H
#define TT_TRANSPORT_LANE_H

#include "control/team.h"
#include "shm/region.h"

#define TT_LANE_CELLS 32
#define TT_MAX_SLOTS 32
#define TT_NO_SLOT UINT8_MAX
#define TT_INLINE_BYTES 48
#define TT_PREFETCHED_BYTES 2048
#define TT_PREFETCHED_SEND 512

typedef enum {
    TT_SHM_INLINE,   /* the data is in the cell */
    TT_SHM_BCOPY,    /* in a slot that returns to the sender */
    TT_SHM_HANDOVER, /* in a slot that the reader keeps */
    TT_SHM_ZCOPY     /* still in the sender's buffer */
} tt_shm_protocol;

typedef struct {
    const void *address;    /* for the sender's own process ... */
    tt_region_offset place; /* ... and for the others */
} tt_zcopy;

typedef struct {
    /* The low bits of the message's number, from 1. What a cell held before differs from that by
     * TT_LANE_CELLS, so wrapping around is harmless. */
    alignas(TT_CACHE_LINE) _Atomic uint16_t flag;
    uint8_t protocol; /* tt_shm_protocol */
    uint8_t slot;
    uint32_t fusion_key; /* see host/fusion.h */
    uint64_t tag;
    union {
        unsigned char bytes[TT_INLINE_BYTES];
        tt_zcopy zcopy;
    };
} tt_cell;

/* Two cache lines apart, since processors fetch them in pairs. */
typedef struct {
    alignas(2 * TT_CACHE_LINE) _Atomic uint64_t count;
} tt_tail;

typedef struct {
    tt_cell *cells;
    char *slots;
    uint32_t slot_bytes;
    uint32_t readers;
    tt_tail *tails; /* one for each reader, `readers` + 1 apart */
    uint64_t sent;
    uint64_t freed;      /* messages that are known to be consumed */
    uint64_t last_zcopy; /* a message's number */
    uint8_t owned;       /* slots that are spare, or will be once their message is consumed */
    uint8_t reserve;     /* it never owns fewer, so the lane always holds this many messages */
    uint8_t spare_count;
    uint8_t protocol;    /* of the message that has been begun ... */
    uint8_t slot;        /* ... and its slot */
    uint8_t slow_writes; /* see transport/slot_copy.h */
    uint8_t untimed_writes_left;
    uint16_t streamed_writes_left;
    uint8_t spare[TT_MAX_SLOTS];      /* a stack: the warmest is on top */
    uint8_t returning[TT_LANE_CELLS]; /* per message in flight: the slot that it frees */
} tt_sender;

typedef struct {
    const tt_cell *cells;
    const char *slots;
    uint32_t slot_bytes;
    tt_tail *tail;
    uint64_t received;
} tt_receiver;

/* Looks at what the readers have consumed. False if that is nothing new. */
bool tt_sender_reclaim(tt_sender *sender);

static inline bool tt_sender_has_room(tt_sender *sender, size_t bytes)
{
    while (sender->sent - sender->freed == TT_LANE_CELLS ||
           (bytes > TT_INLINE_BYTES && sender->spare_count == 0))
        if (!tt_sender_reclaim(sender))
            return false;
    return true;
}

/* For a sender that is about to adopt the slots for these messages. */
static inline bool tt_sender_has_cells(tt_sender *sender, uint32_t count)
{
    while (sender->sent - sender->freed + count > TT_LANE_CELLS)
        if (!tt_sender_reclaim(sender))
            return false;
    return true;
}

static inline tt_cell *tt_sender_cell(const tt_sender *sender)
{
    return &sender->cells[sender->sent % TT_LANE_CELLS];
}

/* The slot of the last message that had one. */
static inline char *tt_sender_slot(const tt_sender *sender)
{
    return sender->slots + (size_t)sender->slot * sender->slot_bytes;
}

/* After tt_sender_has_room: starts a message, and returns where to write it. */
static inline void *tt_sender_begin(tt_sender *sender, size_t bytes)
{
    if (bytes <= TT_INLINE_BYTES) {
        sender->protocol = TT_SHM_INLINE;
        return tt_sender_cell(sender)->bytes;
    }
    bool hands_over = sender->owned > sender->reserve;
    sender->owned -= hands_over;
    sender->protocol = hands_over ? TT_SHM_HANDOVER : TT_SHM_BCOPY;
    sender->slot = sender->spare[--sender->spare_count];
    return tt_sender_slot(sender);
}

static inline void tt_sender_begin_zcopy(tt_sender *sender, const tt_zcopy *zcopy)
{
    sender->protocol = TT_SHM_ZCOPY;
    sender->last_zcopy = sender->sent + 1;
    tt_sender_cell(sender)->zcopy = *zcopy;
}

/* The header is written last and at once: the polling reader keeps taking its cache line. */
static inline void tt_sender_post(tt_sender *sender, uint64_t tag, uint32_t fusion_key)
{
    tt_cell *cell = tt_sender_cell(sender);
    uint8_t protocol = sender->protocol;
    uint8_t slot = sender->slot;
    sender->returning[sender->sent % TT_LANE_CELLS] = protocol == TT_SHM_BCOPY ? slot : TT_NO_SLOT;
    uint16_t flag = (uint16_t)++sender->sent;
    cell->protocol = protocol;
    cell->slot = slot;
    cell->fusion_key = fusion_key;
    cell->tag = tag;
    /* Releases the cell and its data. */
    atomic_store_explicit(&cell->flag, flag, memory_order_release);
}

/* Takes the slot of a TT_SHM_HANDOVER message from the opposite lane. The next message goes there.
 */
static inline void tt_sender_adopt(tt_sender *sender, const tt_cell *cell)
{
    sender->spare[sender->spare_count++] = cell->slot;
    sender->owned++;
}

static inline bool tt_sender_zcopy_is_done(tt_sender *sender)
{
    while (sender->freed < sender->last_zcopy)
        if (!tt_sender_reclaim(sender))
            return false;
    return true;
}

static inline const tt_cell *tt_receiver_cell(const tt_receiver *receiver)
{
    return &receiver->cells[receiver->received % TT_LANE_CELLS];
}

static inline bool tt_receiver_has_message(const tt_receiver *receiver)
{
    /* Acquire: pairs with tt_sender_post. */
    return atomic_load_explicit(&tt_receiver_cell(receiver)->flag, memory_order_acquire) ==
           (uint16_t)(receiver->received + 1);
}

static inline void tt_prefetch_for_writing(const char *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += TT_CACHE_LINE)
        __builtin_prefetch(data + at, 1);
}

/* The data of a message that is not zero-copy. */
static inline const void *tt_receiver_data(const tt_receiver *receiver)
{
    const tt_cell *cell = tt_receiver_cell(receiver);
    if (cell->protocol == TT_SHM_INLINE)
        return cell->bytes;
    return receiver->slots + (size_t)cell->slot * receiver->slot_bytes;
}

/* Prefetches the start of a message that has come. A slot that was handed over is fetched for
 * writing, which saves a trip to the sender's cache later. */
static inline void tt_receiver_prefetch(const tt_receiver *receiver, size_t bytes)
{
    tt_shm_protocol protocol = tt_receiver_cell(receiver)->protocol;
    const char *data = tt_receiver_data(receiver);
    bytes = TT_MIN(bytes, TT_PREFETCHED_BYTES);
    if (protocol == TT_SHM_HANDOVER)
        tt_prefetch_for_writing(data, bytes);
    for (size_t at = 0; protocol == TT_SHM_BCOPY && at < bytes; at += TT_CACHE_LINE)
        __builtin_prefetch(data + at, 0, 2);
}

/* Prefetches the cache lines that the next message will be written to. */
static inline void tt_sender_prefetch(const tt_sender *sender, size_t bytes)
{
    __builtin_prefetch(tt_sender_cell(sender), 1);
    if (bytes > TT_INLINE_BYTES && sender->spare_count > 0)
        tt_prefetch_for_writing(sender->slots + (size_t)sender->spare[sender->spare_count - 1] *
                                                    sender->slot_bytes,
                                TT_MIN(bytes, TT_PREFETCHED_SEND));
}

static inline void tt_receiver_consume(tt_receiver *receiver)
{
    /* Release: this rank's reads come before the sender's next writes. */
    atomic_store_explicit(&receiver->tail->count, ++receiver->received, memory_order_release);
}

#endif
