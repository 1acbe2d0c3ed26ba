/* Sleeping and waking (src/control/waiter.h). tt_wake has no fence, so its load of `sleepers` may
 * overtake the store before it. Only then may a sleep end by its timer here, which shows that no
 * other wake-up is lost. */
#define MESSAGES 2

byte posted, bell;
bool sleepers, asleep, failed, overtaken;

inline wake(needed)
{
    if
    :: needed ->
#ifndef WITHOUT_RINGING
        bell++;
#endif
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

#ifdef WITHOUT_TIMED_NAP
#define TIMER false
#else
#define TIMER overtaken
#endif

inline nap()
{
#ifdef WITHOUT_BELL_READ_BEFORE_LOOK
    heard = bell;
#endif
    asleep = (bell == heard);
    atomic { !asleep || TIMER -> asleep = false }
}

active proctype waiter()
{
    byte received, heard;
    do
    :: received == MESSAGES || failed -> break
    :: received < posted -> received++; sleepers = false
    :: else -> /* tt_waiter_rest */
        if
        :: sleepers -> nap()
        :: else ->
            sleepers = true;
#ifdef WITHOUT_LOOK_AFTER_ANNOUNCING
            heard = bell;
            nap()
#endif
        fi;
        heard = bell
    od
}
