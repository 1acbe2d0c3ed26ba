/* The two lanes of a pair, which hand their slots over with messages (src/transport/lane.h), as
 * src/host/step.c uses them: in every order of exchanges, one-way messages, and requests that are
 * answered in place. lane.pml covers the cells, so a lane is a queue here. */
#define INITIAL_SLOTS 2
#define ROUNDS 4

#ifdef WITHOUT_RESERVE
#define RESERVE 0
#else
#define RESERVE 1
#endif

#define NO_SLOT 9
#define PEER (1 - self)

mtype = { exchange, push, request };
mtype pattern[ROUNDS];
bit starter[ROUNDS];

/* A message is its slot and whether that is handed over; the data is the sender and the round. */
chan lane[2] = [ROUNDS] of { byte, bool };
byte data[2 * INITIAL_SLOTS];
byte tail[2], owned[2];
#define VALUE(rank) (1 + 2 * round + (rank))

#ifdef WITHOUT_WAIT_FOR_TAIL
#define CONSUMED sent
#else
#define CONSUMED tail[self]
#endif

#ifdef WITHOUT_FORGETTING_HANDED_OVER_SLOT
#define RETURNS true
#else
#define RETURNS (!hands_over)
#endif

inline keep(kept)
{
    spare[spares] = kept;
    spares++
}

inline await_room()
{
    do
    :: spares > 0 -> break
    :: d_step {
        spares == 0 && CONSUMED > freed;
        if :: returning[freed] != NO_SLOT -> keep(returning[freed]) :: else fi;
        returning[freed] = 0;
        freed++
    }
    od
}

inline begin()
{
    d_step {
        hands_over = owned[self] > RESERVE;
        owned[self] = owned[self] - hands_over;
        spares--;
        slot = spare[spares];
        spare[spares] = 0;
        returning[sent] = (RETURNS -> slot : NO_SLOT);
        sent++
    }
}

inline write_and_post()
{
    data[slot] = VALUE(self);
    lane[self] ! slot, hands_over
}

inline send()
{
    await_room();
    begin();
    write_and_post()
}

inline take()
{
    lane[PEER] ? from, handed_over;
#ifndef WITHOUT_ADOPTION
    d_step { if :: handed_over -> keep(from); owned[self]++ :: else fi }
#endif
}

inline receive()
{
    take();
    assert(data[from] == VALUE(PEER));
    tail[PEER]++
}

/* One step reads the request and writes the reply, into the same slot if that was handed over. */
inline reply()
{
    nempty(lane[PEER]);
    await_room();
    take();
    begin();
    assert(data[from] == VALUE(PEER) && (!handed_over || slot == from));
    write_and_post();
    tail[PEER]++
}

proctype rank(bit self)
{
    byte round, sent, freed, slot, from, spares, spare[3 * INITIAL_SLOTS], returning[ROUNDS];
    bool hands_over, handed_over;
    d_step { keep(INITIAL_SLOTS * self); keep(INITIAL_SLOTS * self + 1); owned[self] = INITIAL_SLOTS };
    do
    :: round == ROUNDS -> break
    :: else ->
        if
        :: pattern[round] == exchange -> send(); receive()
        :: pattern[round] == push && starter[round] == self -> send()
        :: pattern[round] == push && starter[round] != self -> receive()
        :: pattern[round] == request && starter[round] == self -> send(); receive()
        :: pattern[round] == request && starter[round] != self -> reply()
        fi;
        round++
    od
}

init
{
    byte i;
    atomic {
        for (i : 0 .. ROUNDS - 1) {
            if
            :: pattern[i] = exchange
            :: pattern[i] = push
            :: pattern[i] = push; starter[i] = 1
            :: pattern[i] = request
            :: pattern[i] = request; starter[i] = 1
            fi
        };
        run rank(0);
        run rank(1)
    };
    _nr_pr == 1;
    assert(owned[0] + owned[1] == 2 * INITIAL_SLOTS)
}
