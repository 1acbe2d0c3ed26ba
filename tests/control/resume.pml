/* A control socket's stream across resets (src/control/resume.h). Either end's connection may be
 * reset at any time, which loses what both kernels hold; the other end may notice late or never.
 * The dialler sends messages, and then leaves in good order or is killed.
 *
 * Messages arrive in order and exactly once. An orderly end, which passes for a death, comes only
 * after all that the dialler had flushed: the shrink agreement needs that. A dialler that leaves
 * has had all its messages delivered. The other direction's bytes are resent by the same code. */
#define MESSAGES 3
#define RESETS 2
#define CONNECTIONS (2 * RESETS + 1)

mtype = { DATA, CAUGHT_UP, END, OPEN, BROKEN, RESUMING };

/* By connection. `point` is 1 + what the acceptor says it has received. */
chan wire[CONNECTIONS] = [MESSAGES + 2 * CONNECTIONS] of { mtype, byte };
byte point[CONNECTIONS], serial[CONNECTIONS];
bool greeted[CONNECTIONS], reset[CONNECTIONS], confirmed[CONNECTIONS];

/* The dialler's stream, which it keeps. */
mtype kinds[MESSAGES + CONNECTIONS];
byte values[MESSAGES + CONNECTIONS];
byte queued, flushed, delivered, resets;
bool dialler_ended, acceptor_ended;

inline enqueue(kind, value) { kinds[queued] = kind; values[queued] = value; queued++ }

/* With a reset, this end sees the connection fail. */
#define FAILS(c) (reset[c] || resets < RESETS)
inline fail(c) { if :: !reset[c] -> reset[c] = true; resets++ :: else fi }

active proctype dialler()
{
    byte c, sent;
    mtype state = OPEN;
    bool leaving, shut;
    do
    :: atomic { !leaving && flushed < MESSAGES ->
           /* A flush hands over everything, unless the stream is still catching up. */
           enqueue(DATA, flushed); flushed++;
           do
           :: state == OPEN && sent < queued -> wire[c]!kinds[sent], values[sent]; sent++
           :: else -> break
           od }
    :: atomic { FAILS(c) && state != BROKEN -> fail(c); state = BROKEN }
    :: atomic { state == BROKEN && !acceptor_ended && c + 1 < CONNECTIONS ->
           c++; greeted[c] = true; state = RESUMING; shut = false }
    :: state == BROKEN && acceptor_ended -> break /* the dial is refused */
    :: atomic { state == RESUMING && point[c] && !reset[c] ->
           enqueue(CAUGHT_UP, serial[c]);
#if defined WITHOUT_RESENDING
#elif defined WITHOUT_SKIPPING_WHAT_ARRIVED
           sent = 0;
#else
           sent = point[c] - 1;
#endif
           state = OPEN;
           /* It may be killed half way through. */
           do
           :: sent < queued -> wire[c]!kinds[sent], values[sent]; sent++
           :: sent < queued -> goto killed
           :: else -> break
           od }
    :: state == RESUMING && acceptor_ended -> break
    :: atomic { !leaving -> leaving = true }
    :: atomic { leaving && state == OPEN && !shut -> wire[c]!END, 0; shut = true }
#ifdef WITHOUT_LINGERING
    :: shut -> break
#endif
    :: confirmed[c] && !reset[c] -> break
    :: !leaving -> goto killed
    od;
    assert(delivered == flushed);
    goto ended;
killed:
    if :: state != BROKEN -> wire[c]!END, 0 :: else fi;
ended:
    dialler_ended = true
}

active proctype acceptor()
{
    byte c, next, received, own_serial, value;
    mtype kind;
    bool broken, behind;
    do
    :: atomic { !broken && FAILS(c) -> fail(c); broken = true }
    /* Greetings are read in any order, so it may take a connection that the dialler has given up. */
    :: atomic {
           if
           :: greeted[1] -> next = 1
           :: greeted[2] -> next = 2
           :: greeted[3] -> next = 3
           :: greeted[4] -> next = 4
           fi;
           greeted[next] = false;
           reset[c] = true;
           c = next; next = 0; broken = false;
#ifndef WITHOUT_CATCHING_UP
           behind = true;
#endif
#ifndef WITHOUT_SERIALS
           own_serial++;
#endif
           point[c] = received + 1; serial[c] = own_serial }
    /* What its kernel holds may still be read after a reset. */
    :: atomic { !broken && nempty(wire[c]) ->
           wire[c]?kind, value;
           if
           :: kind == DATA -> assert(value == delivered); delivered++; received++
           :: kind == CAUGHT_UP -> behind = behind && value != own_serial; received++
           :: kind == END && behind -> broken = true; reset[c] = true
           :: kind == END && !behind -> assert(delivered == flushed); confirmed[c] = true; break
           fi;
           kind = 0; value = 0 }
    :: broken && dialler_ended -> break /* it times out, and reports no death */
    od;
    acceptor_ended = true
}
