/* Flow control between machines (src/transport/remote_lane.c), for one lane in one direction. Frames
 * overtake each other. The reader also sends messages of its own, which carry its count. The sender
 * is never kept from having DEPTH messages unconsumed, and no message finds its entry taken. */
#define WINDOW 4
#define CREDIT_AFTER (WINDOW / 2)
#define DEPTH (WINDOW - CREDIT_AFTER + 1)
#define MESSAGES 9

byte sent, freed, consumed, reported;
bool travelling[MESSAGES];     /* messages in the network */
bool counting[MESSAGES + 1];   /* counts in the network */
byte entry[WINDOW];            /* 1 + the message that has arrived there, or 0 */
bool credit_unfinished, credit_pending;

inline report()
{
    reported = consumed;
    counting[consumed] = true
}

inline send_credit()
{
    if
    :: consumed - reported >= CREDIT_AFTER && !credit_unfinished ->
#ifndef WITHOUT_CREDIT_FRAMES
        report();
#endif
        credit_unfinished = true
    :: consumed - reported >= CREDIT_AFTER && credit_unfinished ->
#ifndef WITHOUT_PENDING_CREDIT
        credit_pending = true
#else
        skip
#endif
    :: else
    fi
}

active proctype sender()
{
    do
    :: sent == MESSAGES -> break
#ifndef WITHOUT_WINDOW
    :: atomic { sent < MESSAGES && sent - freed < WINDOW -> travelling[sent] = true; sent++ }
#else
    :: atomic { sent < MESSAGES -> travelling[sent] = true; sent++ }
#endif
    od
}

/* Like a plan at its worst, it reads a message only once DEPTH have been sent. */
active proctype reader()
{
    do
    :: consumed == MESSAGES -> break
    :: atomic {
           entry[consumed % WINDOW] && (sent - consumed >= DEPTH || sent == MESSAGES) ->
           assert(entry[consumed % WINDOW] == 1 + consumed);
           entry[consumed % WINDOW] = 0;
           consumed++;
           send_credit();
           if :: report() :: skip fi
       }
    od
}

active proctype transport()
{
end:
    do
    :: atomic { credit_unfinished -> credit_unfinished = false }
    :: atomic { credit_pending && !credit_unfinished -> credit_pending = false; send_credit() }
    od
}

active [MESSAGES] proctype network()
{
    byte number = _pid - 3;
end:
    do
    :: atomic {
           travelling[number] ->
           travelling[number] = false;
           assert(number - consumed < WINDOW && !entry[number % WINDOW]);
           entry[number % WINDOW] = 1 + number
       }
    :: atomic {
           counting[number + 1] ->
           counting[number + 1] = false;
#ifndef WITHOUT_IGNORING_STALE_COUNTS
           freed = (number + 1 > freed -> number + 1 : freed)
#else
           freed = number + 1
#endif
       }
    od
}
