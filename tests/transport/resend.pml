/* Epochs and resending (src/transport/tcp/pair.c and remote_resend.c). Any connection may be reset
 * at any time: before it opens, within a frame, or during the recovery from another reset. That
 * loses all that it holds, and its ends find out at different times. Both ends may dial at once, and
 * frames take any open connection, as they do with stripes. Every message must arrive once and with
 * its own data, although the sender reuses its buffers and then leaves. */
#define MESSAGES 2
#define ALL 3 /* as a set */
#define RESETS 2
#define SOCKETS 3
#define SENDER 0

#define AT(socket, side) (2 * (socket) + (side))
#define BIT(message) (1 << (message))
#define EACH_SOCKET(test) (test(0) || test(1) || test(2))
#define IS_OPEN(socket) (state[AT(socket, me)] == OPEN)
#define IS_DIALLING(socket) (state[AT(socket, me)] == DIALLED)
#define IS_FREE(socket) (state[AT(socket, 0)] == 0 && state[AT(socket, 1)] == 0)

mtype = { DIALLED, ACCEPTED, OPEN, HEADER, DATA, ACK, RESUME };
chan towards[2 * SOCKETS] = [2 * MESSAGES + 1] of { mtype, byte };
mtype state[2 * SOCKETS]; /* 0 if that end is closed */
byte epoch_of[SOCKETS];
bool is_cut[SOCKETS];
byte resets;

/* Sets of messages. */
byte posted, queued, written, acknowledged, overwritten, retained;
byte arriving, arrived;
bool has_left;

inline empty_out(end)
{
    do :: towards[end]?_, _ :: empty(towards[end]) -> break od
}

inline write(socket, type, value)
{
    if
    :: is_cut[socket] || state[AT(socket, 1 - me)] == 0
    :: else -> towards[AT(socket, 1 - me)]!type, value
    fi
}

inline close(socket)
{
    state[AT(socket, me)] = 0;
    empty_out(AT(socket, me));
    if :: IS_FREE(socket) -> epoch_of[socket] = 0; is_cut[socket] = false :: else fi
}

inline restart(socket)
{
    epoch = epoch_of[socket];
    is_interrupted = false;
#ifndef WITHOUT_CLOSING_OLD_SOCKETS
    for (i : 0 .. SOCKETS - 1) {
        if :: state[AT(i, me)] != 0 && epoch_of[i] < epoch -> close(i) :: else fi
    };
    i = 0;
#endif
    is_resuming = true;
    if
    :: me == SENDER ->
#ifdef WITHOUT_AWAITING_RESUME
        queued = posted & ~acknowledged;
        is_resuming = false
#else
        queued = 0
#endif
#ifndef WITHOUT_FORGETTING_HALF_FRAMES
    :: me != SENDER -> arriving = 0
#else
    :: me != SENDER
#endif
    fi;
    owes_ack = false;
    write(socket, RESUME, arrived)
}

inline take(type, value)
{
    if
    :: type == HEADER ->
        assert(!((arriving | arrived) & value));
        arriving = arriving | value
    :: type == DATA ->
        assert(arriving & value);
        arriving = arriving & ~value;
        arrived = arrived | value;
        owes_ack = true
    :: type == ACK -> acknowledged = acknowledged | value
    :: type == RESUME && me == SENDER ->
        acknowledged = acknowledged | value;
        queued = posted & ~acknowledged;
        is_resuming = false
    :: type == RESUME && me != SENDER -> is_resuming = false
    fi;
    type = 0;
    value = 0
}

inline send(socket, message)
{
    assert(!(overwritten & ~retained & message));
    write(socket, HEADER, message);
    write(socket, DATA, message);
    queued = queued & ~message;
    written = written | message
}

#ifdef WITHOUT_DIALLING_WHEN_IDLE
#define MUST_DIAL (HAS_FRAMES && (is_interrupted || !EACH_SOCKET(IS_OPEN)))
#else
#define MUST_DIAL (is_interrupted || (HAS_FRAMES && !EACH_SOCKET(IS_OPEN)))
#endif
#define HAS_FRAMES (!is_resuming && (me == SENDER && queued || owes_ack))

#ifdef WITHOUT_REFUSING_OLD_DIALS
#define IS_STALE(socket) false
#else
#define IS_STALE(socket) (epoch_of[socket] < epoch)
#endif

#define USE(socket) \
    :: d_step { \
           state[AT(socket, me)] == DIALLED || state[AT(socket, me)] == ACCEPTED -> \
           if \
           :: IS_STALE(socket) -> close(socket) \
           :: epoch_of[socket] > epoch -> state[AT(socket, me)] = OPEN; restart(socket) \
           :: else -> state[AT(socket, me)] = OPEN \
           fi \
       } \
    :: d_step { \
           IS_OPEN(socket) && len(towards[AT(socket, me)]) > 0 -> \
           towards[AT(socket, me)]?frame, set; \
           take(frame, set) \
       } \
    :: d_step { \
           state[AT(socket, me)] != 0 && len(towards[AT(socket, me)]) == 0 && \
               (is_cut[socket] || state[AT(socket, 1 - me)] == 0) -> \
           is_interrupted = is_interrupted || IS_OPEN(socket); \
           close(socket) \
       } \
    :: d_step { IS_OPEN(socket) && me == SENDER && HAS_FRAMES -> \
           set = queued & -queued; send(socket, set); set = 0 } \
    :: d_step { IS_OPEN(socket) && me != SENDER && HAS_FRAMES -> \
           write(socket, ACK, arrived); owes_ack = false } \
    :: d_step { \
           me == SENDER && resets < RESETS && !IS_FREE(socket) && !is_cut[socket] -> \
           resets++; \
           is_cut[socket] = true; \
           empty_out(AT(socket, 0)); \
           empty_out(AT(socket, 1)); \
           skip \
       }

active [2] proctype side()
{
    byte me = _pid, epoch, set, i;
    bool is_interrupted, is_resuming, owes_ack;
    mtype frame;
    do
    USE(0)
    USE(1)
    USE(2)
    :: d_step {
           MUST_DIAL && !EACH_SOCKET(IS_DIALLING) && EACH_SOCKET(IS_FREE) && !has_left ->
           do :: IS_FREE(i) -> break :: else -> i++ od;
           state[AT(i, me)] = DIALLED;
           state[AT(i, 1 - me)] = ACCEPTED;
           epoch_of[i] = epoch + is_interrupted;
           i = 0
       }
    :: d_step {
           me == SENDER && posted != ALL ->
           set = posted + 1;
           posted = posted | set;
           if :: !is_resuming -> queued = queued | set :: else fi;
           set = 0
       }
    :: d_step { /* the call returns */
           me == SENDER && (written | acknowledged) == ALL && !queued && !overwritten ->
#ifndef WITHOUT_RETAINING
           retained = ALL & ~acknowledged;
#endif
           overwritten = ALL
       }
#ifdef WITHOUT_AWAITING_ACKS
    :: me == SENDER && overwritten -> break
#else
    :: me == SENDER && overwritten && acknowledged == ALL -> break
#endif
    :: has_left -> break
    od;
    atomic { assert(arrived == ALL); has_left = true }
}
