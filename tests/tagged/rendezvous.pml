/* Announced messages (src/tagged/protocol.c), between two ranks that each send to the other. A rank
 * posts receives for any of its peer's messages, in any order, and then closes. Every receive gets
 * its own message's data, every send ends, and both ranks finish closing. */
#define MESSAGES 2
#define PIECES 2
#define DEPTH 1

mtype = { ANNOUNCE, CLEAR, DATA, CLOSING };
mtype:state = { NONE, POSTED, UNEXPECTED, MATCHED, ANNOUNCED, CLEARED, ENDED };

chan lane[2] = [DEPTH] of { mtype, byte };
bool left[2];

#define peer (1 - _pid)
#define has_room (nfull(lane[peer]) && !left[peer])
#define is_over(stage) (stage == NONE || stage == UNEXPECTED || stage == ENDED)

active [2] proctype rank()
{
    mtype:state sends[MESSAGES] = NONE;
    mtype:state receives[MESSAGES] = NONE;
    chan to_clear = [MESSAGES] of { byte };
    chan receiving = [MESSAGES] of { byte };
    chan sending = [MESSAGES] of { byte };
    byte announced, sent, received, id, head, i;
    mtype type;
    bool is_closing, must_say_closing, peer_is_closing;

    do
    :: atomic { !is_closing ->
        select (i : 0 .. MESSAGES - 1);
        if
        :: receives[i] == NONE -> receives[i] = POSTED
        :: receives[i] == UNEXPECTED -> receives[i] = MATCHED; to_clear!i
        :: else
        fi;
        i = 0 }
    :: atomic { !is_closing ->
        is_closing = true;
        for (i : 0 .. MESSAGES - 1) {
            must_say_closing = must_say_closing || receives[i] == UNEXPECTED;
            receives[i] = (receives[i] == POSTED -> NONE : receives[i])
        }
        i = 0 }
    :: atomic { lane[_pid]?type, id ->
        if
        :: type == ANNOUNCE && receives[id] == POSTED -> receives[id] = MATCHED; to_clear!id
        :: type == ANNOUNCE && receives[id] != POSTED ->
            receives[id] = UNEXPECTED;
            must_say_closing = must_say_closing || is_closing
        :: type == CLEAR ->
            assert(sends[id] == ANNOUNCED);
            sends[id] = CLEARED;
#ifdef WITHOUT_ORDER_OF_CLEARANCES
            sending!!id
#else
            sending!id
#endif
        :: type == DATA ->
            /* The real packet has no id. */
            receiving?<head>;
            assert(head == id);
            received++;
            if
            :: received == PIECES -> receiving?_; receives[id] = ENDED; received = 0
            :: else
            fi
        :: type == CLOSING ->
            peer_is_closing = true;
            for (i : 0 .. MESSAGES - 1) {
                sends[i] = (sends[i] == CLEARED -> CLEARED : ENDED)
            }
        fi;
        type = 0; id = 0; head = 0; i = 0 }
    :: atomic { nempty(to_clear) && has_room -> to_clear?id; lane[peer]!CLEAR, id; receiving!id; id = 0 }
#ifndef WITHOUT_CLOSING_PACKET
#ifdef WITHOUT_CLEARANCES_FIRST
    :: atomic { must_say_closing && has_room ->
#else
    :: atomic { must_say_closing && empty(to_clear) && has_room ->
#endif
        lane[peer]!CLOSING, 0;
        must_say_closing = false }
#endif
    :: atomic { announced < MESSAGES && !peer_is_closing && has_room ->
        lane[peer]!ANNOUNCE, announced;
        sends[announced] = ANNOUNCED;
        announced++ }
    :: atomic { nempty(sending) && has_room ->
        sending?<id>;
        lane[peer]!DATA, id;
        sent++;
        if
        :: sent == PIECES -> sending?_; sends[id] = ENDED; sent = 0
        :: else
        fi;
        id = 0 }
    :: atomic { is_closing && is_over(receives[0]) && is_over(receives[1]) &&
                sends[0] == ENDED && sends[1] == ENDED -> break }
    /* A rank that has left has cleared nothing that is still to be sent. */
    :: atomic { is_closing && left[peer] && empty(lane[_pid]) ->
        assert(empty(sending) && empty(receiving));
        break }
    od;
    left[_pid] = true
}
