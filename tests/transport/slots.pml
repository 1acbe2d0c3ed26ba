/* The two lanes of a pair, which give their slots away with messages (src/transport/lane.h), as
 * src/host/step.c uses them: in every order of exchanges, one-way messages, and questions that are
 * answered in place. lane.pml covers the cells, so a lane is a queue here. */
#define STOCK 2
#define ROUNDS 4

#ifdef WITHOUT_RESERVE
#define RESERVE 0
#else
#define RESERVE 1
#endif

#define NO_SLOT 9
#define PEER (1 - self)

mtype = { exchange, push, question };
mtype pattern[ROUNDS];
bit starter[ROUNDS];

/* A message is its slot and whether that is given; the data is the sender and the round. */
chan lane[2] = [ROUNDS] of { byte, bool };
byte data[2 * STOCK];
byte tail[2], owned[2];
#define VALUE(rank) (1 + 2 * round + (rank))

#ifdef WITHOUT_WAIT_FOR_TAIL
#define CONSUMED sent
#else
#define CONSUMED tail[self]
#endif

#ifdef WITHOUT_FORGETTING_GIVEN_SLOT
#define RETURNS true
#else
#define RETURNS (!gives)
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
        gives = owned[self] > RESERVE;
        owned[self] = owned[self] - gives;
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
    lane[self] ! slot, gives
}

inline send()
{
    await_room();
    begin();
    write_and_post()
}

inline take()
{
    lane[PEER] ? from, given;
#ifndef WITHOUT_ADOPTION
    d_step { if :: given -> keep(from); owned[self]++ :: else fi }
#endif
}

inline receive()
{
    take();
    assert(data[from] == VALUE(PEER));
    tail[PEER]++
}

/* One step reads the question and writes the answer, into the same slot if that was given. */
inline answer()
{
    nempty(lane[PEER]);
    await_room();
    take();
    begin();
    assert(data[from] == VALUE(PEER) && (!given || slot == from));
    write_and_post();
    tail[PEER]++
}

proctype rank(bit self)
{
    byte round, sent, freed, slot, from, spares, spare[3 * STOCK], returning[ROUNDS];
    bool gives, given;
    d_step { keep(STOCK * self); keep(STOCK * self + 1); owned[self] = STOCK };
    do
    :: round == ROUNDS -> break
    :: else ->
        if
        :: pattern[round] == exchange -> send(); receive()
        :: pattern[round] == push && starter[round] == self -> send()
        :: pattern[round] == push && starter[round] != self -> receive()
        :: pattern[round] == question && starter[round] == self -> send(); receive()
        :: pattern[round] == question && starter[round] != self -> answer()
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
            :: pattern[i] = question
            :: pattern[i] = question; starter[i] = 1
            fi
        };
        run rank(0);
        run rank(1)
    };
    _nr_pr == 1;
    assert(owned[0] + owned[1] == 2 * STOCK)
}
