/* Sleeping and waking (src/control/waiter.h). tt_wake has no fence, so its load of `sleepers` may
 * overtake the store before it. Only then may a sleep end by its timer here, which shows that no
 * other wake-up is lost. */
#define MESSAGES 2

byte posted, futex;
bool sleepers, armed, asleep, failed, overtaken;

inline wake(needed)
{
    if
    :: needed && armed ->
        atomic {
            armed = false;
#ifndef WITHOUT_CHANGING_FUTEX
            futex++;
#endif
        };
        asleep = false
    :: else
    fi
}

active proctype waker()
{
    bool seen;
    do
    :: posted == MESSAGES -> break
    :: posted < MESSAGES -> posted++; wake(sleepers)
    :: posted < MESSAGES -> seen = sleepers; atomic { posted++; overtaken = true }; wake(seen)
    :: posted < MESSAGES ->
        failed = true;
#ifndef WITHOUT_WAKE_ON_FAULT
        wake(sleepers);
#endif
        break
    od
}

#ifdef WITHOUT_TIMED_SLEEP
#define TIMER false
#else
#define TIMER overtaken
#endif

inline sleep()
{
#ifdef WITHOUT_FUTEX_READ_BEFORE_LOOK
    atomic { armed = true; seen_futex = futex };
#endif
    asleep = (futex == seen_futex);
    atomic { !asleep || TIMER -> asleep = false }
}

active proctype waiter()
{
    byte received, seen_futex;
    do
    :: received == MESSAGES || failed -> break
    :: received < posted -> received++; sleepers = false
    :: else -> /* tt_waiter_rest */
        if
        :: sleepers -> sleep()
        :: else ->
            sleepers = true;
#ifdef WITHOUT_LOOK_AFTER_ANNOUNCING
            atomic { armed = true; seen_futex = futex };
            sleep()
#endif
        fi;
        atomic { armed = true; seen_futex = futex }
    od
}
