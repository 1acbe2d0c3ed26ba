/* The life of a TCP line (src/transport/tcp/state.h). Closing a socket with unread data, or getting data
 * for a closed one, resets the connection and loses what is in flight. No message may be lost so,
 * whoever retires the line, and even if the dialler gives up while the other end accepts. */
#define MESSAGES 2

mtype = { WELCOME, MESSAGE, GOODBYE, END };
chan towards[2] = [MESSAGES + 3] of { mtype };
byte written[2], heard[2];
bool closed[2];

active [2] proctype side()
{
    byte me = _pid, other = 1 - _pid;
    bool open, said_goodbye, heard_goodbye, hung_up;
    mtype frame;
    if
    :: towards[other]!WELCOME
    :: goto close /* it is short of descriptors, or the dial has timed out */
    fi;
#ifdef WITHOUT_AWAITING_WELCOME
    open = true;
#endif
    do
    :: atomic {
           open && !said_goodbye && !heard_goodbye && written[me] < MESSAGES ->
           towards[other]!MESSAGE;
           written[me]++
       }
    :: atomic { open && !said_goodbye -> towards[other]!GOODBYE; said_goodbye = true }
#ifdef WITHOUT_AWAITING_GOODBYE
    :: said_goodbye -> break
#endif
    :: said_goodbye && heard_goodbye && !hung_up ->
#ifndef WITHOUT_HANGING_UP
        towards[other]!END;
#endif
        hung_up = true
    :: atomic {
           towards[me]?frame ->
           if
           :: frame == WELCOME -> open = true
           :: frame == MESSAGE -> heard[me]++
           :: frame == GOODBYE -> heard_goodbye = true
           :: frame == END -> break
           fi
       }
    od;
close:
    /* Nobody watches the socket from here on, so all must have been read at both ends. */
    assert(heard[other] == written[me]);
    atomic { closed[me] = true; towards[other]!END };
    closed[other];
    assert(heard[me] == written[other])
}
