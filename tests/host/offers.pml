/* Agreeing on a call's channels (src/host/offers.h). Any rank may withdraw between its calls. In a
 * rooted call a rank need not wait for any other, once it knows the outcome. */
#define RANKS 3
#define CALLS 3
#define UNKNOWN 0

typedef series { byte number[2]; byte channels[2] };
series offers[RANKS];
bool withdrawn[RANKS];
byte outcome[CALLS + 1];

#ifdef WITHOUT_TWO_SLOTS
#define SLOT 0
#else
#define SLOT (call % 2)
#endif

inline settle()
{
    peer = 0;
    do
    :: peer == RANKS -> break
    :: else ->
        /* Polls: only what the last poll read matters. */
        withdrawn[peer] || offers[peer].number[SLOT] == call;
#ifndef WITHOUT_READING_THE_FLAG_FIRST
        flag = withdrawn[peer];
#endif
        atomic { seen = offers[peer].number[SLOT]; theirs = offers[peer].channels[SLOT] };
#ifdef WITHOUT_READING_THE_FLAG_FIRST
        if :: seen = 0 :: skip fi; /* it may have been read before the offer was made */
        flag = withdrawn[peer];
#endif
        atomic {
            if
            :: seen == call -> least = (theirs < least -> theirs : least); peer++
            :: seen != call && flag ->
#ifndef WITHOUT_WITHDRAWING_TOO
                withdrawn[_pid] = true;
#endif
                least = 1;
                peer = RANKS
            :: else
            fi;
            seen = 0; theirs = 0; flag = false
        }
    od
}

active [RANKS] proctype rank()
{
    byte call, peer, least, seen, theirs;
    bool flag;
    for (call : 1 .. CALLS) {
        if
        :: _pid == 0 -> withdrawn[_pid] = true
        :: skip
        fi;
        if
        :: withdrawn[_pid] -> least = 1
        :: else ->
            atomic {
                if :: _pid == 1 -> least = 1 :: least = 2 fi;
                offers[_pid].number[SLOT] = call;
                offers[_pid].channels[SLOT] = least
            };
            settle()
        fi;
        atomic {
            assert(outcome[call] == UNKNOWN || outcome[call] == least);
            outcome[call] = least;
            least = 0
        }
    }
}
