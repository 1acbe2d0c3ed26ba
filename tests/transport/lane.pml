/* A lane of src/transport/lane.h with one sender and two readers: inline and bcopy messages, tails, and
 * flags that wrap around. A reader may die at any time, after which the communicator fails. */
#define CELLS 3
#define SLOTS 2
#define READERS 2
#define MESSAGES 6
#define NO_SLOT 9

#ifdef WITHOUT_MORE_FLAGS_THAN_CELLS
#define FLAGS CELLS
#else
#define FLAGS (CELLS + 1)
#endif

#ifdef WITHOUT_ABORT_FLAG
#define FAILED false
#else
#define FAILED failed
#endif

/* A message's data is its number. */
byte flag[CELLS], slot_of[CELLS], inline_data[CELLS];
byte slot_data[SLOTS];
byte tail[READERS];
bool failed;

#ifdef WITHOUT_SLOWEST_READER
#define CONSUMED tail[0]
#else
#define CONSUMED (tail[0] < tail[1] -> tail[0] : tail[1])
#endif

#ifdef WITHOUT_WAIT_FOR_CELL
#define HAS_CELL true
#else
#define HAS_CELL (sent - freed < CELLS)
#endif

inline write_data()
{
    if
    :: bcopy -> slot_data[slot] = sent + 1
    :: else -> inline_data[sent % CELLS] = sent + 1
    fi;
    slot_of[sent % CELLS] = slot
}

active proctype sender()
{
    byte sent, freed, slot, returning[CELLS], spare[SLOTS], spares = SLOTS;
    bool bcopy;
    spare[1] = 1;
    do
    :: sent == MESSAGES -> break
    :: else ->
        if :: bcopy = true :: bcopy = false fi;
        do /* tt_sender_has_room */
        :: HAS_CELL && (!bcopy || spares > 0) -> break
        :: else ->
            if
            :: FAILED -> goto done
            :: d_step { /* tt_sender_reclaim */
                CONSUMED > freed;
                if
                :: returning[freed % CELLS] != NO_SLOT ->
                    spare[spares] = returning[freed % CELLS];
                    spares++
                :: else
                fi;
                freed++
            }
            fi
        od;
        atomic { /* tt_sender_begin */
            if
            :: bcopy -> spares--; slot = spare[spares]; spare[spares] = 0
            :: else -> slot = NO_SLOT
            fi;
            returning[sent % CELLS] = slot
        };
#ifdef WITHOUT_DATA_BEFORE_FLAG
        flag[sent % CELLS] = (sent + 1) % FLAGS;
        write_data();
#else
        write_data();
        flag[sent % CELLS] = (sent + 1) % FLAGS;
#endif
        sent++
    od;
done:
    skip
}

#define AT (received % CELLS)
#define DATA (slot_of[AT] == NO_SLOT -> inline_data[AT] : slot_data[slot_of[AT]])

active [READERS] proctype reader()
{
    byte received;
    do
    :: received == MESSAGES || FAILED -> break
    :: atomic { _pid == 1 && received < MESSAGES -> failed = true }; break
    :: received < MESSAGES && flag[AT] == (received + 1) % FLAGS ->
#ifdef WITHOUT_READ_BEFORE_CONSUME
        tail[_pid - 1] = received + 1;
#endif
        assert(DATA == received + 1);
        d_step { received++; tail[_pid - 1] = received }
    od
}
