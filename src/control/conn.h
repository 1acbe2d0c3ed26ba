/* Control connections between machines. A party, such as a desk or one rank's end of an mesh,
 * owns wires, which carry notes. One thread per process, the switchboard, serves all parties, and
 * exists only while one of them has work.
 *
 * A party's callbacks run with the switchboard's lock held, and all functions here need it, unless
 * they say otherwise. Callbacks of src/net never take it. */
#ifndef TT_CONTROL_CONN_H
#define TT_CONTROL_CONN_H

#include "base/buffer.h"
#include "control/message.h"
#include "net/dial.h"

typedef struct tt_party tt_party;
typedef struct tt_wire tt_wire;

/* Who is calling. It keeps its layout in every version, so that unlike ones can be named. */
typedef struct {
    tt_bootstrap_id venue;
    uint64_t session;
    int64_t rank;
} tt_greeting;

typedef struct {
    /* The wire was dialled, or accepted with `wire->greeting`. */
    void (*connected)(tt_party *party, tt_wire *wire);
    void (*heard)(tt_party *party, tt_wire *wire, const tt_note *note);
    /* The wire is freed after this. TT_DIAL_CONNECTED means that the other end hung up. */
    void (*ended)(tt_party *party, tt_wire *wire, tt_dial_outcome verdict, const char *why);
    /* For an active party: at every tick, and with no time elapsed after a kick. */
    void (*tend)(tt_party *party, int64_t elapsed);
    /* Optional: as in tt_service_options. */
    void (*mismatched)(tt_party *party, const tt_greeting *greeting, const char *message);
} tt_role;

struct tt_party {
    const tt_role *role;
    tt_credentials credentials;
    int ranks;    /* notes about other ranks than these end their wire */
    bool starved; /* a note was lost for want of memory */
    tt_wire *wires;

    tt_service *service;
    tt_wire *held; /* accepted while `holding` */
    bool holding;
    bool active;
    _Atomic bool kicked;
    tt_party *next;
};

struct tt_wire {
    tt_wire *next;   /* a wire that has been closed still leads on, until the lock is released */
    tt_party *party; /* NULL once it is closed */
    tt_greeting greeting;
    bool dialled;
    bool connected;
    bool ended_in_order; /* the other end closed it, and nothing reset it */

    /* For its party. */
    int rank;
    int stage;
    void *subject;
    bool has_spoken;
    bool needs_no_goodbye; /* nothing will come that could turn its closing into a reset */

    /* For the switchboard. */
    tt_socket *stream;
    tt_dial *dial;
    tt_dial_outcome verdict;
    char *message;
    tt_buffer in;
    tt_buffer out;
    size_t received;
    size_t queued;
    size_t sent;
    bool urgent;
    bool blocked;
    int64_t closes_in;
    const tt_party *owner; /* while it is being closed */
    tt_wire *next_arrival;
    tt_wire *next_chore;
    tt_wire *next_closed;
};

#define TT_EACH_WIRE(wire, of)                                                                     \
    for (tt_wire * (wire) = (of)->wires; (wire); (wire) = (wire)->next)                            \
        if ((wire)->party)

/* Releasing the lock sends what is urgent. */
void tt_switchboard_lock(void);
void tt_switchboard_unlock(void);

/* Releases the lock until somebody notifies, or tt_now() reaches `deadline`. False once it has. */
bool tt_switchboard_wait(int64_t deadline);
void tt_switchboard_notify(void);

/* Lets others dial the party. `name` and `port` may be 0, as in tt_service_options. */
tutti_status tt_party_listen(tt_party *party, uint64_t name, int port, tt_contact *contact);

/* Whether callers are kept waiting, unannounced. */
void tt_party_hold(tt_party *party, bool holding);

tutti_status tt_party_activate(tt_party *party);
void tt_party_deactivate(tt_party *party);

/* For a party that is `starved`, which it then no longer is: sets this thread's last error. */
tutti_status tt_party_report_starving(tt_party *party);

/* Any thread, without the lock: an active party is soon tended. */
void tt_party_kick(tt_party *party);

/* Closes all its wires, and waits so long for the other ends to have read them. */
void tt_party_hang_up(tt_party *party, int64_t patience);

/* After this no callback runs, and the party can be freed. */
void tt_party_end(tt_party *party);

/* NULL, with an error set, if it could not begin. `timeout` 0 keeps trying until somebody answers.
 */
tt_wire *tt_wire_dial(tt_party *party, const tt_contact *contact, tt_greeting greeting,
                      int64_t timeout);

/* Both do nothing unless the wire is connected. A posted note may wait for the next tick. */
void tt_wire_send(tt_wire *wire, const tt_note *note);
void tt_wire_post(tt_wire *wire, const tt_note *note);

/* Sends a note that has only a type. */
void tt_wire_signal(tt_wire *wire, tt_note_type type);

static inline size_t tt_wire_backlog(const tt_wire *wire)
{
    return wire->queued - wire->sent;
}

/* What was sent is still delivered. No callback follows. Takes NULL. */
void tt_wire_close(tt_wire *wire);

#endif
