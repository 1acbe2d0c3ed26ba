/* src/bootstrap/grow/asks.c: ranks ask at their own pace while newcomers are announced. All must get
 * the same answer to each ask. After a yes they meet, and rank 0 resets the word. */
#define RANKS 3
#define ASKS 3
#define NOBODY 0
#define ANNOUNCED 255
#define UNKNOWN 0
#define NO 1
#define YES 2

byte word, passed[RANKS], answers[ASKS + 1], arrived[ASKS + 1], reset_after;

active [RANKS] proctype rank()
{
    byte ask, found, chosen, other;
    for (ask : 1 .. ASKS) {
        found = word;
        if
        :: found == NOBODY ->
#ifndef WITHOUT_PUBLISHING
            passed[_pid] = ask;
#endif
#ifndef WITHOUT_READING_AGAIN
            found = word;
#endif
            skip
        :: else
        fi;
        if
        :: found == ANNOUNCED ->
            chosen = ask;
            for (other : 0 .. RANKS - 1) {
                chosen = (passed[other] + 1 > chosen -> passed[other] + 1 : chosen)
            }
            atomic { word = (word == ANNOUNCED -> chosen : word); found = word; chosen = 0; other = 0 }
        :: else
        fi;
        atomic {
            assert(answers[ask] == UNKNOWN || answers[ask] == (found == ask -> YES : NO));
            answers[ask] = (found == ask -> YES : NO);
            found = 0
        };
        if
        :: answers[ask] == YES ->
            arrived[ask]++;
            if
            :: _pid == 0 -> arrived[ask] == RANKS; word = NOBODY; reset_after = ask
            :: else -> reset_after >= ask
            fi
        :: else
        fi
    }
}

active proctype announcer()
{
end:
    do
    :: atomic { word == NOBODY -> word = ANNOUNCED }
    od
}
