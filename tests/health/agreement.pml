/* The agreement of a shrink (src/health/agreement.c, control/votes.c, control/mesh/events.c).
 *
 * Ranks that are in each other's result have the same result, no two results are disjoint, and
 * every rank finishes unless a partition leaves it without a majority.
 *
 * Sets of ranks are masks. A rank reads its machine's segment in one step and acts in another.
 * TAKING_PART is left out, since it only delays votes. It is assumed that what a rank has sent
 * arrives before its death is known. */
#define RANKS 5
#define MACHINES 3
#ifndef DEPTH
#define DEPTH 1 /* of a connection; if it is full, its oldest message arrives with the next */
#endif

#define BIT(r) (1 << (r))
#define HAS(set, r) ((set) >> (r) & 1)
#define COUNT(set) (HAS(set, 0) + HAS(set, 1) + HAS(set, 2) + HAS(set, 3) + HAS(set, 4))

#define VOTED 1
#define SURE 2
#define COMMITTED 3
#define VOTE(stage, view) ((stage) << RANKS | (view))
#define STAGE(vote) ((vote) >> RANKS)
#define VIEW(vote) ((vote) & (BIT(RANKS) - 1))

typedef segment { byte marked, resigned, ended, votes[RANKS] }
segment shm[MACHINES];

/* From each rank to each machine: marked, resigned, ended, and the sender's vote. */
chan conns[RANKS * MACHINES] = [DEPTH] of { byte, byte, byte, byte };
#define CONN(from, to) conns[(from) * MACHINES + (to)]

byte everybody, ranks_on[MACHINES], home[RANKS];

byte faults;              /* how many more may happen */
byte mortal, suspectable; /* who may crash, and who may be named or wrongly found silent */
#define NEVER 0
#define LATER 1
#define NOW 2
byte cut; /* of machine 0 from the others; it heals once nothing else can happen */
#define IS_CUT (cut == NOW)
byte gone, committed, finished, results[RANKS];

hidden byte i, j, m_marked, m_resigned, m_ended, m_vote, unused;

/* ---- Segments and connections ---- */

inline merge_marks(machine, ranks)
{
    shm[machine].marked = shm[machine].marked | ranks;
    shm[machine].resigned =
        shm[machine].resigned | shm[machine].marked & ranks_on[machine] & ~committed
}

/* tt_mesh_send_votes. What the receiver already has is left out, which saves states. */
#define UNSENT(from, to, field) (shm[home[from]].field & ~shm[to].field)
inline send(from)
{
    for (i : 0 .. MACHINES - 1) {
        if
        :: i != home[from] && ranks_on[i] & ~gone &&
           (UNSENT(from, i, marked) || UNSENT(from, i, resigned) || UNSENT(from, i, ended) ||
            shm[home[from]].votes[from] != shm[i].votes[from]) ->
            if
            :: full(CONN(from, i)) -> CONN(from, i) ? unused, unused, unused, unused
            :: nfull(CONN(from, i))
            fi;
            CONN(from, i) ! UNSENT(from, i, marked), UNSENT(from, i, resigned), UNSENT(from, i, ended),
                            shm[home[from]].votes[from]
        :: else
        fi
    }
}

/* One rank is enough to forward events. */
inline pass_on(machine)
{
    j = 0;
    do
    :: !HAS(ranks_on[machine] & ~gone, j) -> j++
    :: else -> break
    od;
    send(j)
}

/* What a dead rank's kernel still holds may cross a cut, as if that had healed for a moment. */
#define ACROSS(machine) (IS_CUT -> (machine == 0 -> everybody & ~ranks_on[0] : ranks_on[0]) : 0)
#define LISTENS(to) (ranks_on[to] & ~gone)
#define HEARS(to, from) (LISTENS(to) && !HAS(ACROSS(to) & ~gone, from))

#ifdef WITHOUT_MESSAGES_BEFORE_DEATH
#define IS_DRAINED(from, to) true
#else
#define IS_DRAINED(from, to) (len(CONN(from, to)) == 0)
#endif

inline receive(from, to)
{
    CONN(from, to) ? m_marked, m_resigned, m_ended, m_vote;
    shm[to].votes[from] = m_vote;
    if
    :: m_marked & ~shm[to].marked || m_resigned & ~shm[to].resigned || m_ended & ~shm[to].ended ->
        merge_marks(to, m_marked);
        shm[to].resigned = shm[to].resigned | m_resigned;
        shm[to].ended = shm[to].ended | m_ended;
        pass_on(to)
    :: else
    fi;
    skip
}

#define CONNECTION(from, to) \
    :: d_step { HEARS(to, from) && len(CONN(from, to)) > 0 -> receive(from, to) } \
    :: d_step { LISTENS(to) && HAS(gone & ~shm[to].ended, from) && IS_DRAINED(from, to) -> \
                shm[to].ended = shm[to].ended | BIT(from); pass_on(to); skip }

proctype control_thread(byte from)
{
end:
    do
    CONNECTION(from, 0)
    CONNECTION(from, 1)
    CONNECTION(from, 2)
#ifdef WITHOUT_MARKS_BEFORE_VOTE
    :: d_step { len(CONN(from, 1)) > 0 ->
                CONN(from, 1) ? <unused, unused, unused, m_vote>; shm[1].votes[from] = m_vote }
#endif
    od
}

/* ---- tt_agreement_advance ---- */

#define HERE shm[home[me]]
#define OWN HERE.votes[me]
#define SEEN(silent) (everybody & ~(HERE.marked | HERE.ended | (silent)))
#define OUTSIDE_VOTERS(silent) ((HERE.marked | (silent)) & ~(HERE.ended | HERE.resigned))
#define SILENT ACROSS(home[me])
#define IS_ACTIVE (next == 0 && !HAS(finished | HERE.marked, me))

#ifdef WITHOUT_MAJORITY
#define HAS_MAJORITY(silent) true
#else
#define HAS_MAJORITY(silent) (COUNT(OUTSIDE_VOTERS(silent)) < COUNT(SEEN(silent)))
#endif

#ifdef WITHOUT_SURE
#define LAST_STAGE VOTED
#else
#define LAST_STAGE SURE
#endif

#ifdef WITHOUT_BINDING
#define BINDING 0
#else
#define BINDS(r, otherwise) \
    (HAS(VIEW(OWN), r) && STAGE(HERE.votes[r]) == COMMITTED -> HERE.votes[r] : otherwise)
#define BINDING BINDS(0, BINDS(1, BINDS(2, BINDS(3, BINDS(4, 0)))))
#endif

#define LAGS(r) (HAS(VIEW(OWN), r) && (VIEW(HERE.votes[r]) != VIEW(OWN) || HERE.votes[r] < OWN))
#define ANY_LAGS (LAGS(0) || LAGS(1) || LAGS(2) || LAGS(3) || LAGS(4))
#define MAY_VOTE(silent) \
    (IS_ACTIVE && SEEN(silent) != VIEW(OWN) && !BINDING && HAS_MAJORITY(silent))
#define MAY_ACCUSE(r) (faults > 0 && HAS(suspectable & SEEN(SILENT) & ~BIT(me), r))

inline choose(suspect)
{
    next = VOTE(VOTED, SEEN(SILENT | suspect));
    to_mark = (SILENT | suspect) & ~(HERE.marked | HERE.ended)
}

/* All but the vote's sending. */
inline cast()
{
    if
    :: to_mark -> merge_marks(home[me], to_mark); send(me)
    :: else
    fi;
    if
    :: STAGE(next) != COMMITTED -> OWN = next; voted_for = voted_for | BIT(VIEW(next))
    :: STAGE(next) == COMMITTED && HAS(HERE.marked, me)
    :: else ->
        /* commit() can only rebuild a view that this rank has voted for. */
        assert(HAS(VIEW(next), me) && HAS(voted_for, VIEW(next)));
        OWN = next;
        results[me] = VIEW(next);
        committed = committed | BIT(me);
        finished = finished | BIT(me);
        voted_for = 0;
        for (j : 0 .. RANKS - 1) {
            assert(results[j] == 0 || results[j] & results[me]);
            assert(results[j] == results[me] || !HAS(results[j], me) || !HAS(results[me], j))
        }
    fi;
    next = 0;
    to_mark = 0
}

inline end_process()
{
    gone = gone | BIT(me);
    finished = finished | BIT(me);
    next = 0;
    to_mark = 0;
    voted_for = 0
}

#define ACCUSATIONS(r) \
    :: d_step { MAY_ACCUSE(r) && MAY_VOTE(SILENT | BIT(r)) -> faults--; choose(BIT(r)) } \
    :: d_step { MAY_ACCUSE(r) && IS_ACTIVE && OWN == 0 -> /* by name */ \
                faults--; merge_marks(home[me], BIT(r)); send(me); skip }
#define MAY_CRASH (faults > 0 && HAS(mortal & ~gone, me))

proctype rank(byte me)
{
    byte next, to_mark;
    int voted_for; /* a set of views */
end:
    do
    :: d_step { IS_ACTIVE && BINDING -> next = BINDING }
    :: d_step { MAY_VOTE(SILENT) -> choose(0) }
    :: d_step { IS_ACTIVE && SEEN(SILENT) == VIEW(OWN) && !BINDING && !ANY_LAGS ->
                next = VOTE((STAGE(OWN) == LAST_STAGE -> COMMITTED : SURE), VIEW(OWN)) }
    :: d_step { next -> cast(); send(me); skip }
    :: d_step { next && MAY_CRASH -> faults--; cast(); end_process() }
    :: d_step { MAY_CRASH -> faults--; end_process() }
    /* It can no longer resign, so the others may need it to destroy its communicator. */
    :: d_step { HAS(committed & HERE.marked & ~gone, me) -> send(me); end_process() }
    ACCUSATIONS(0)
    ACCUSATIONS(1)
    ACCUSATIONS(2)
    ACCUSATIONS(3)
    od
}

/* ---- Jobs ---- */

/* Each machine's ranks, and the faults. Define ONLY as a JOB to check a larger one. */
#define JOB(first, second, third, count, crashing, accused, when) \
    ranks_on[0] = first; ranks_on[1] = second; ranks_on[2] = third; \
    faults = count; mortal = crashing; suspectable = accused; cut = when

#define WAITING(machine) (ranks_on[machine] & ~finished & ~shm[machine].marked)
#define IN_TOUCH(machine) (everybody & ~ACROSS(machine) & ~gone & ~shm[machine].marked)

init
{
    atomic {
        if
#ifdef ONLY
        :: ONLY
#else
        /* This one needs SURE: across the cut come only the deaths of ranks 1 and 2. */
        :: JOB(7, 24, 0, 2, 6, 0, NOW)
        :: JOB(3, 4, 0, 1, 7, 7, LATER)
        :: JOB(7, 0, 0, 3, 7, 7, NEVER)
        :: JOB(1, 2, 4, 0, 0, 0, LATER)
        :: JOB(3, 12, 0, 0, 0, 0, LATER)
        :: JOB(3, 12, 0, 1, 0, 15, NEVER)
#endif
        fi;
        everybody = ranks_on[0] | ranks_on[1] | ranks_on[2];
        for (j : 0 .. COUNT(everybody) - 1) {
            home[j] = HAS(ranks_on[1], j) + 2 * HAS(ranks_on[2], j);
            run rank(j);
            run control_thread(j)
        }
    }
    do
    :: d_step { cut == LATER -> cut = NOW }
    :: timeout ->
        d_step {
            for (j : 0 .. MACHINES - 1) {
                assert(!WAITING(j) || IS_CUT && COUNT(IN_TOUCH(j)) <= COUNT(ACROSS(j) & ~gone))
            }
            skip
        }
        if
        :: IS_CUT -> cut = NEVER
        :: else -> break
        fi
    od
}
