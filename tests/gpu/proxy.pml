/* Two channels of a proxied FIFO (src/gpu/kernel/proxied.h), the proxy at each end (src/gpu/proxy),
 * and the lane between them, which delivers in any order. The last pass has a round for the first
 * channel only. The receiver starts only after a message on another lane, which follows the
 * sender's first pass. So that pass needs the whole window, and the next one must wait for room.
 * Memory is sequentially consistent here; fifo.pml is about fences. */
#define CHANNELS 2
#define STEPS 2 /* a round's messages on this lane */
#define ROUNDS 3
#define WINDOW (CHANNELS * STEPS)
#define CREDIT_AFTER (WINDOW / 2)
#define SLOTS 2 /* of a rank */
#define FLAGS 2 /* so that they wrap around */

#define SENDER 0
#define RECEIVER 1
#define END(rank, channel) ((rank) * CHANNELS + (channel))
#define DATA(round, step) (1 + (round) * STEPS + (step))

#define IDLE 0
#define RECEIVING 1
#define LENT 2
#define SENDING 3

#define ABSENT 0
#define ARRIVED 1
#define RECEIVED 2

/* Slots are numbered from 1, the sender's first. A free one holds no data. */
bool taken[1 + 2 * SLOTS];
byte data[1 + 2 * SLOTS];
#define FIRST_SLOT(rank) (1 + (rank) * SLOTS)
#define HAS_SLOT(rank) (!taken[FIRST_SLOT(rank)] || !taken[FIRST_SLOT(rank) + 1])

typedef channel_end {
    /* In pinned memory. */
    byte request, answer, answered_slot, returned, sent;
    bool continues;
    /* The proxy's. */
    byte state, flag, slot, number
}
channel_end ends[2 * CHANNELS];
byte next_channel[2];

/* The lane starts with one credit that an earlier call has left unreported. */
byte claimed = 1, freed, posted = 1, consumed = 1, reported;
byte entries[WINDOW], buffers[WINDOW];
bool is_in_flight[CHANNELS];

byte first_passes;
bool receiver_may_start;

inline take(rank, held)
{
    held = FIRST_SLOT(rank) + taken[FIRST_SLOT(rank)];
    assert(!taken[held] && data[held] == 0);
    taken[held] = true
}

inline give_back(held)
{
    assert(taken[held]);
    taken[held] = false;
    held = 0
}

inline fill(filled, value)
{
    assert(taken[filled] && data[filled] == 0);
    data[filled] = value
}

/* ---- Kernels ---- */

#define OWN ends[_pid]
#define RANK (_pid / CHANNELS)
#define CHANNEL (_pid % CHANNELS)
#define NEXT_FLAG ((count + 1) % FLAGS)

#ifdef WITHOUT_LOOKING_AT_NEXT_ROUND
#define CONTINUES (CHANNEL + 1 < CHANNELS)
#else
#define CONTINUES (CHANNEL + 1 < CHANNELS && round + 1 < ROUNDS)
#endif

active [2 * CHANNELS] proctype kernel()
{
    byte round = CHANNEL, step, count;
    RANK == SENDER || receiver_may_start;
    do
    :: d_step { round < ROUNDS -> OWN.request = NEXT_FLAG; OWN.continues = CONTINUES };
        d_step {
            OWN.answer == NEXT_FLAG;
            if
            :: RANK == SENDER -> fill(OWN.answered_slot, DATA(round, step))
            :: else ->
                assert(taken[OWN.answered_slot] && data[OWN.answered_slot] == DATA(round, step));
                data[OWN.answered_slot] = 0
            fi;
            OWN.answered_slot = 0;
            count = NEXT_FLAG;
            OWN.returned = count;
            step = (step + 1) % STEPS;
            first_passes = first_passes + (RANK == SENDER && step == 0 && round < CHANNELS);
            round = round + (step == 0 -> CHANNELS : 0)
        }
    :: round >= ROUNDS -> break
    od;
    /* A host call may now use the lane. */
#ifndef WITHOUT_WAIT_FOR_SENT
    RANK == RECEIVER || OWN.sent == count;
#endif
    assert(RANK == RECEIVER || !is_in_flight[CHANNEL])
}

/* A step that waits with one slot, and needs the other for its message on another lane. */
active proctype other_lane()
{
    byte kept, passing;
    d_step { first_passes == CHANNELS && HAS_SLOT(SENDER) -> take(SENDER, kept) };
    d_step {
        HAS_SLOT(SENDER) -> take(SENDER, passing);
        give_back(passing);
        give_back(kept);
        receiver_may_start = true
    }
}

/* ---- Proxies ---- */

#define OUT(channel) ends[END(SENDER, channel)]
#define IN(channel) ends[END(RECEIVER, channel)]
#define ENTRY(channel) (IN(channel).number % WINDOW)

#ifdef WITHOUT_LANE_ORDER
#define IS_NEXT(rank, channel) true
#else
#define IS_NEXT(rank, channel) (next_channel[rank] == (channel))
#endif
#define ASKS(rank, channel)                                                                        \
    (IS_NEXT(rank, channel) && ends[END(rank, channel)].state == IDLE &&                           \
     ends[END(rank, channel)].request != ends[END(rank, channel)].flag)

#ifdef WITHOUT_WAIT_FOR_ROOM
#define HAS_ROOM true
#else
#define HAS_ROOM (claimed - freed < WINDOW)
#endif

#ifdef WITHOUT_WAIT_FOR_TRANSPORT
#define IS_SENT(channel) true
#else
#define IS_SENT(channel) !is_in_flight[channel]
#endif

inline open(rank, channel, message, counter)
{
    message.flag = message.request;
    message.number = counter;
    counter++;
    next_channel[rank] = (message.continues -> channel + 1 : 0)
}

inline lend(message)
{
    message.answered_slot = message.slot;
    message.answer = message.flag;
    message.state = LENT
}

inline close(message)
{
    give_back(message.slot);
    message.number = 0;
    message.state = IDLE
}

inline advance_send(channel)
{
    if
#ifdef WITHOUT_RETURNING_SLOT_THAT_WAITS
    :: ASKS(SENDER, channel) && !OUT(channel).slot && HAS_SLOT(SENDER) ->
        take(SENDER, OUT(channel).slot)
    :: ASKS(SENDER, channel) && OUT(channel).slot && HAS_ROOM ->
#else
    :: ASKS(SENDER, channel) && HAS_SLOT(SENDER) && HAS_ROOM ->
        take(SENDER, OUT(channel).slot);
#endif
        open(SENDER, channel, OUT(channel), claimed);
        lend(OUT(channel))
    :: OUT(channel).state == LENT && OUT(channel).returned == OUT(channel).flag ->
        is_in_flight[channel] = true;
        OUT(channel).state = SENDING
    :: OUT(channel).state == SENDING && IS_SENT(channel) ->
        OUT(channel).sent = OUT(channel).flag;
        close(OUT(channel))
    fi
}

inline consume()
{
    do
    :: entries[consumed % WINDOW] == RECEIVED ->
        entries[consumed % WINDOW] = ABSENT;
        consumed++;
        reported = (consumed - reported >= CREDIT_AFTER -> consumed : reported)
    :: else -> break
    od
}

inline advance_receive(channel)
{
    if
    :: ASKS(RECEIVER, channel) && posted - consumed < WINDOW ->
        open(RECEIVER, channel, IN(channel), posted);
        IN(channel).state = RECEIVING
    :: IN(channel).state == RECEIVING && entries[ENTRY(channel)] == ARRIVED &&
            (IN(channel).slot || HAS_SLOT(RECEIVER)) ->
        if
        :: !IN(channel).slot ->
            take(RECEIVER, IN(channel).slot);
            fill(IN(channel).slot, buffers[ENTRY(channel)]);
            buffers[ENTRY(channel)] = 0
        :: else
        fi;
        entries[ENTRY(channel)] = RECEIVED;
        consume();
        lend(IN(channel))
    :: IN(channel).state == LENT && IN(channel).returned == IN(channel).flag -> close(IN(channel))
    fi
}

active proctype sending_proxy()
{
end:
    do
    :: d_step { advance_send(0) }
    :: d_step { advance_send(1) }
    od
}

active proctype receiving_proxy()
{
end:
    do
    :: d_step { advance_receive(0) }
    :: d_step { advance_receive(1) }
#ifndef WITHOUT_RETURNING_CREDITS
    /* Only after a wait, so nothing may depend on it happening sooner. */
    :: timeout && reported != consumed -> reported = consumed
#endif
    od
}

/* ---- The lane ---- */

#define IS_POSTED(channel, wanted) (IN(channel).state == RECEIVING && IN(channel).number == wanted)

inline deliver(channel, sent_slot, wanted)
{
    is_in_flight[channel];
    assert(taken[sent_slot] && wanted - consumed < WINDOW && entries[wanted % WINDOW] == ABSENT);
    to = (IS_POSTED(0, wanted) -> 0 : 1);
    if
    :: IS_POSTED(to, wanted) && HAS_SLOT(RECEIVER) ->
        take(RECEIVER, IN(to).slot);
        fill(IN(to).slot, data[sent_slot])
    :: else -> buffers[wanted % WINDOW] = data[sent_slot]
    fi;
    entries[wanted % WINDOW] = ARRIVED;
    data[sent_slot] = 0;
    is_in_flight[channel] = false;
    to = 0
}

active proctype network()
{
    byte to;
end:
    do
    :: d_step { deliver(0, OUT(0).slot, OUT(0).number) }
    :: d_step { deliver(1, OUT(1).slot, OUT(1).number) }
    :: d_step { freed != reported -> freed = reported }
    od
}
