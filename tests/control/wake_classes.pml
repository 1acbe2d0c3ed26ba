/* Two threads of a rank sleep on its one futex, each for another peer (src/control/waiter.c). A
 * waker acts only if its bit is set, and then clears all. wake.pml has the announcement before. */
#define THREADS 2

bool posted[THREADS], asleep[THREADS];
byte bits, wakeups;

active [THREADS] proctype waker()
{
    byte own = _pid;
    posted[own] = true;
    atomic {
        if
        :: bits & (1 << own) ->
            bits = 0;
#ifndef WITHOUT_COUNTING_WAKEUPS
            wakeups++
#endif
        :: else -> goto done
        fi
    };
    atomic { asleep[0] = false; asleep[1] = false };
done:
    skip
}

/* It waits for its own peer, and then for the other, without a new announcement. */
active [THREADS] proctype waiter()
{
    byte own = _pid - THREADS, awaited = _pid - THREADS, seen_bits, seen_wakeups;
    do
    :: posted[awaited] && awaited != own -> break
    :: posted[awaited] && awaited == own -> awaited = 1 - own
    :: else ->
        if
#ifdef WITHOUT_CHECKING_THE_BIT
        :: seen_bits ->
#else
        :: seen_bits & (1 << awaited) ->
#endif
            asleep[own] = (bits == seen_bits && wakeups == seen_wakeups);
            !asleep[own]
        :: else
        fi;
        atomic { bits = bits | (1 << awaited); seen_bits = bits; seen_wakeups = wakeups }
    od
}
