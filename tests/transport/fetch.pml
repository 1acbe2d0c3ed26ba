/* Messages from GPU memory (fabric/fetch.c, flush.c), in one direction. Packets overtake each other,
 * and those of a rank that has left may be lost. A slot must not change while it can be read, no
 * message is delivered before its data is visible, and both ranks end, whoever leaves first. */
#define SLOTS 2
#define MESSAGES 4

mtype = { ABSENT, ANNOUNCED, READING, WAITING, COVERED };

byte slot[SLOTS];     /* the sender's GPU memory */
bool fetchable[SLOTS];
mtype state[SLOTS] = ABSENT;
byte number[SLOTS];   /* what the announcement said */
byte written[SLOTS];  /* by the receiver's NIC */
byte visible[SLOTS];  /* to the receiver's kernels */
bool fetched[SLOTS];  /* the receiver has yet to say so */
bool answer[SLOTS];   /* on its way */
byte delivered, answers_sent, answers_received;
bool flushing, receiver_left;

active [SLOTS] proctype sender()
{
    byte i = _pid, next = _pid + 1;
    do
    :: next <= MESSAGES ->
        state[i] == ABSENT; /* the lane's credit */
        atomic { slot[i] = next; fetchable[i] = true; number[i] = next; state[i] = ANNOUNCED }
        atomic { answer[i] && !receiver_left -> answer[i] = false; fetchable[i] = false; answers_received++ }
        slot[i] = 0;
        next = next + SLOTS
    :: else -> break
    od
}

inline step(i)
{
    if
#ifdef WITHOUT_AWAITING_READ
    :: state[i] == ANNOUNCED -> state[i] = READING; fetched[i] = true
#else
    :: state[i] == ANNOUNCED -> state[i] = READING
#endif
    :: state[i] == READING ->
        assert(fetchable[i]); written[i] = slot[i]; fetched[i] = true; state[i] = WAITING
    :: fetched[i] -> fetched[i] = false; answer[i] = true; answers_sent++
    fi
}

inline cover(i)
{
    if
    :: state[i] == WAITING -> state[i] = COVERED; visible[i] = written[i]
    :: else
    fi
}

inline deliver(i)
{
    if
#ifdef WITHOUT_NEXT_FLUSH
    :: state[i] == WAITING -> assert(visible[i] == number[i])
#endif
    :: state[i] == COVERED -> assert(visible[i] == number[i]); state[i] = ABSENT; delivered++
    :: else
    fi
}

active proctype receiver()
{
    do
    :: atomic { step(0) }
    :: atomic { step(1) }
    :: atomic { !flushing && (state[0] == WAITING || state[1] == WAITING) ->
                flushing = true; cover(0); cover(1) }
    :: atomic { flushing -> flushing = false; deliver(0); deliver(1) }
    /* tt_fabric_undelivered */
#ifdef WITHOUT_AWAITING_ACK
    :: delivered == MESSAGES && !fetched[0] && !fetched[1] -> break
#endif
    :: delivered == MESSAGES && !fetched[0] && !fetched[1] && answers_received == answers_sent ->
        break
    od;
    receiver_left = true
}
