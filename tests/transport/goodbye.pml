/* The life of a TCP socket (src/transport/tcp/state.h): one connection after another, with the pool
 * in between. Closing a socket with unread data, or getting data for a closed one, resets it and
 * loses what is in flight. No message may be lost so, or be read by another communicator, whoever
 * retires the connection, and even if one end gives up while the other accepts. */
#define MESSAGES 2
#define USES 2
#define DIALLER 0

mtype = { WELCOME, MESSAGE, GOODBYE, RELEASE, REQUEST, ACCEPT, END };
chan towards[2] = [MESSAGES + 5] of { mtype };
byte written[2], received[2];
bool closed[2], pooled[2];

active [2] proctype side()
{
    byte me = _pid, other = 1 - _pid, uses;
    bool open, sent_goodbye, received_goodbye, sent_release;
    mtype frame;
connect:
    if
    :: towards[other]!WELCOME
    :: goto close /* it is short of descriptors, or the dial has timed out */
    fi;
#ifdef WITHOUT_AWAITING_WELCOME
    open = true;
#endif
    do
    :: atomic {
           open && !sent_goodbye && !received_goodbye && written[me] < MESSAGES ->
           towards[other]!MESSAGE;
           written[me]++
       }
    :: atomic { open && !sent_goodbye -> towards[other]!GOODBYE; sent_goodbye = true }
#ifdef WITHOUT_AWAITING_GOODBYE
    :: sent_goodbye -> goto close
#endif
    :: me == DIALLER && sent_goodbye && received_goodbye && !sent_release ->
        sent_release = true;
        if
        :: towards[other]!RELEASE
        :: towards[other]!END /* the socket is full, so it is shut down instead */
        fi;
#ifdef WITHOUT_AWAITING_RELEASE
        break
#endif
    :: atomic {
           towards[me]?frame ->
           if
           :: frame == WELCOME -> open = true
           :: frame == MESSAGE -> received[me]++
           :: frame == GOODBYE -> received_goodbye = true
           :: frame == RELEASE -> break
           :: frame == END -> goto close
           :: else -> assert(false)
           fi
       }
    od;

    /* The communicator no longer waits for this socket, so all must have been read at both ends. */
    atomic {
        assert(received[other] == written[me] && received[me] == written[other]);
        assert(me != DIALLER || pooled[other] || closed[other]);
#ifndef WITHOUT_ANSWERING_RELEASE
        if :: me != DIALLER -> towards[other]!RELEASE :: else fi;
#endif
        pooled[me] = true;
        open = false; sent_goodbye = false; received_goodbye = false; sent_release = false;
        uses++
    };
    if
    :: me == DIALLER && uses < USES ->
        towards[other]!REQUEST;
        if
        :: towards[me]?frame -> assert(frame == ACCEPT || frame == END)
        :: frame = END /* it times out */
        fi
    :: me == DIALLER -> frame = END /* it leaves the pool */
    :: me != DIALLER ->
        towards[me]?frame;
        assert(frame == REQUEST || frame == END);
        if
        :: frame == REQUEST -> towards[other]!ACCEPT
        :: frame = END /* it refuses, or has left the pool meanwhile */
        fi
    fi;
    if
    :: frame != END -> pooled[me] = false; goto connect
    :: else
    fi;
close:
    assert(received[other] == written[me]);
    atomic { closed[me] = true; towards[other]!END };
    closed[other];
    assert(received[me] == written[other])
}
