/* The end of an admission (src/comm/grow.c, shrink.c and newcomer.c). Any member may die at any
 * time, and the bootstrap or a collective may succeed on some ranks and fail on others. All who go on
 * must do so in one communicator. The agreement is one step here; health/agreement.pml has its own. */
#define MEMBERS 3
#define ALL(condition) (condition(0) && condition(1) && condition(2))

mtype = { UNDECIDED, OLD, SHRUNK, GROWN };
mtype agreed = UNDECIDED, chosen = UNDECIDED;
bool dead[MEMBERS], has_joined[MEMBERS], has_reported[MEMBERS], has_voted[MEMBERS];
bool votes_grown[MEMBERS], has_confirmed[MEMBERS], left_grown[MEMBERS];
bool old_has_failed;

#define REPORTED(rank) has_reported[rank]
#define JOINED(rank) has_joined[rank]
#define VOTED_OR_DEAD(rank) (has_voted[rank] || dead[rank])
#define FOR_GROWN_OR_DEAD(rank) (votes_grown[rank] || dead[rank])
#define CONFIRMED(rank) has_confirmed[rank]
#define IN_GROWN(rank) (!left_grown[rank] && !dead[rank])

/* The old communicator may still be shrunk. */
inline go_on_in(next)
{
    assert(chosen == UNDECIDED || chosen == next || (chosen == OLD && next == SHRUNK) ||
           (chosen == SHRUNK && next == OLD));
    chosen = next
}

inline vote(for_grown)
{
    atomic { votes_grown[_pid] = for_grown; has_voted[_pid] = true };
    atomic {
        agreed != UNDECIDED || ALL(VOTED_OR_DEAD) ->
        if
        :: agreed == UNDECIDED -> agreed = (ALL(FOR_GROWN_OR_DEAD) -> GROWN : SHRUNK)
        :: else
        fi
    }
}

active [MEMBERS] proctype member()
{
    {
        if :: has_joined[_pid] = true :: left_grown[_pid] = true fi;
        has_reported[_pid] = true;
        if
        :: old_has_failed -> goto shrink
        :: ALL(REPORTED)
        fi;
#ifdef WITHOUT_HEARING_ALL_MEMBERS
        if :: has_joined[_pid] :: else -> goto stay fi;
#else
        if :: ALL(JOINED) :: else -> goto stay fi;
#endif
#ifndef WITHOUT_AGREEMENT
        vote(true);
        if :: agreed == GROWN :: else -> goto shrunk fi;
#endif
        atomic { go_on_in(GROWN); has_confirmed[_pid] = true };
        goto done;
stay:
        atomic { left_grown[_pid] = true; go_on_in(OLD) };
end_stays:
        old_has_failed;
shrink:
        left_grown[_pid] = true;
        vote(false);
shrunk:
        atomic { left_grown[_pid] = true; assert(agreed == SHRUNK); go_on_in(SHRUNK) };
done:
        skip
    } unless dead[_pid]
}

active proctype killer()
{
    byte victim;
    do
    :: atomic { select(victim : 0 .. MEMBERS - 1); dead[victim] = true; old_has_failed = true; victim = 0 }
    :: break
    od
}

active proctype newcomer()
{
    if
#ifdef WITHOUT_CONFIRMATION
    :: atomic { true -> go_on_in(GROWN) }
#else
    :: atomic { ALL(CONFIRMED) -> go_on_in(GROWN) }
#endif
    :: !ALL(IN_GROWN) /* it waits for the next admission */
    fi
}
