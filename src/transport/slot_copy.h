/* Copies into the slots of a lane whose data flows one way. Such a slot comes back in the reader's
 * cache. Between cores that share no cache, non-temporal stores are faster than taking its cache
 * lines back; elsewhere they are much slower. Threads migrate, so the copies are timed. */
#ifndef TT_TRANSPORT_SLOT_COPY_H
#define TT_TRANSPORT_SLOT_COPY_H

#include "base/clock.h"
#include "reduce/reduce.h"
#include "transport/lane.h"

#define TT_SLOT_COPY_MIN_BYTES 4096
/* A Xeon takes over 100 even within its one cache. */
#define TT_SLOT_COPY_SLOW_PS_BYTE (tt_cpu_is_intel() ? 150 : 100)
/* More than there are slots, since these are in no cache after non-temporal stores. */
#define TT_SLOT_COPY_SLOW_WRITES 12
#define TT_SLOT_COPY_STREAMED_WRITES 256
/* After a fast one: reading the clock twice takes about as long as a short write. */
#define TT_SLOT_COPY_UNTIMED_WRITES 8

static inline bool tt_slot_copy_applies(const tt_sender *lane, size_t bytes)
{
    return bytes >= TT_SLOT_COPY_MIN_BYTES && lane->protocol == TT_SHM_BCOPY && lane->readers == 1;
}

/* Fills the slot of the message that has been begun. */
static inline void tt_slot_copy(tt_sender *lane, const tt_arithmetic *arithmetic, const void *data,
                                size_t bytes)
{
    if (lane->streamed_writes_left > 0) {
        lane->streamed_writes_left--;
        arithmetic->copy_streaming(tt_sender_slot(lane), data, bytes);
        return;
    }
    if (lane->untimed_writes_left > 0) {
        lane->untimed_writes_left--;
        arithmetic->copy_shared(tt_sender_slot(lane), data, bytes);
        return;
    }
    int64_t start = tt_now();
    arithmetic->copy_shared(tt_sender_slot(lane), data, bytes);
    bool slow = (tt_now() - start) * 1000 > (int64_t)bytes * TT_SLOT_COPY_SLOW_PS_BYTE;
    lane->slow_writes = slow ? lane->slow_writes + 1 : 0;
    lane->untimed_writes_left = slow ? 0 : TT_SLOT_COPY_UNTIMED_WRITES;
    if (lane->slow_writes == TT_SLOT_COPY_SLOW_WRITES) {
        lane->slow_writes = 0;
        lane->streamed_writes_left = TT_SLOT_COPY_STREAMED_WRITES;
    }
}

#endif
