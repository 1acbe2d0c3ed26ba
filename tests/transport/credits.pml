/* Flow control between machines (src/transport/remote_lane.c), for one lane in one direction. Frames
 * overtake each other. The reader also sends messages of its own, which carry its count. The sender
 * is never kept from having DEPTH messages unconsumed, and no message finds its place taken. */
#define WINDOW 4
#define CREDIT_AFTER (WINDOW / 2)
#define DEPTH (WINDOW - CREDIT_AFTER + 1)
#define MESSAGES 9

byte sent, freed, consumed, told;
bool travelling[MESSAGES];     /* messages in the network */
bool counting[MESSAGES + 1];   /* counts in the network */
byte place[WINDOW];            /* 1 + the message that has arrived there, or 0 */
bool credit_unfinished, owes;

inline tell()
{
    told = consumed;
    counting[consumed] = true
}

inline pay_credit()
{
    if
    :: consumed - told >= CREDIT_AFTER && !credit_unfinished ->
#ifndef WITHOUT_CREDIT_FRAMES
        tell();
#endif
        credit_unfinished = true
    :: consumed - told >= CREDIT_AFTER && credit_unfinished ->
#ifndef WITHOUT_OWING
        owes = true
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
           place[consumed % WINDOW] && (sent - consumed >= DEPTH || sent == MESSAGES) ->
           assert(place[consumed % WINDOW] == 1 + consumed);
           place[consumed % WINDOW] = 0;
           consumed++;
           pay_credit();
           if :: tell() :: skip fi
       }
    od
}

active proctype carrier()
{
end:
    do
    :: atomic { credit_unfinished -> credit_unfinished = false }
    :: atomic { owes && !credit_unfinished -> owes = false; pay_credit() }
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
           assert(number - consumed < WINDOW && !place[number % WINDOW]);
           place[number % WINDOW] = 1 + number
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
