/* The TCP carrier: what its files share.
 *
 * A *line* is one connection, which carries both lanes both ways. Whoever has something to send
 * dials. Each end says WELCOME, or hangs up if it is short of descriptors, and sends nothing more
 * until it has heard the other's. Either end may say GOODBYE, after what it has queued. The other
 * answers in kind, and both hang up. Frames need no order, so a new line does not have to wait for
 * an old one. */
#ifndef TT_TRANSPORT_TCP_STATE_H
#define TT_TRANSPORT_TCP_STATE_H

#include <pthread.h>
#include <string.h>

#include "net/dial.h"
#include "transport/carrier.h"
#include "transport/tcp/outflow.h"

#define TT_TCP_STAGING_BYTES ((size_t)16 << 10)
#define TT_MAX_STRIPES (TT_MAX_STREAMS - 1)
#define TT_MAX_FAVOURITES 4
#define TT_TCP_CAUSE_BYTES 600

enum { TT_FRAME_WELCOME = TT_FRAME_CARRIER_OWN, TT_FRAME_GOODBYE };

typedef struct {
    tt_parcel *first;
    tt_parcel *last;
} tt_parcel_queue;

typedef enum { TT_LINE_NEW, TT_LINE_OPEN, TT_LINE_RETIRING, TT_LINE_OVER } tt_line_state;

typedef struct tt_stripe tt_stripe;

typedef struct tt_line {
    struct tt_line *next;       /* of the carrier's, or in its mailbox */
    struct tt_line *next_dirty; /* while `dirty` */
    tt_carrier *carrier;
    int peer;
    int dialler;
    int stripe; /* 0, or 1 + the index of the stripe that it is to become */
    tt_line_state state;
    tt_socket *stream;

    tt_parcel_queue queue;
    size_t written; /* of the first parcel, with its header */
    bool dirty;     /* it has queued what it has not tried to write */
    bool full;      /* the socket takes no more for now */
    bool abandoned; /* its queue points at buffers that are gone */
    int write_error;
    bool said_goodbye;
    bool heard_goodbye;
    tt_parcel goodbye;

    tt_frame frame; /* whose data is being read */
    char *berth;
    size_t missing;
    tt_frame next_frame;
    size_t next_bytes; /* of it that have come */

    uint64_t last_use;      /* the carrier's `uses` */
    unsigned awaited_reads; /* towards becoming a favourite */
    tt_outflow outflow;

    tt_dial *dial;
    bool answered; /* the dial is done, and the line is or has been in the mailbox */
    tt_dial_outcome verdict;
    char *dial_message;
} tt_line;

/* The way to one peer. */
typedef struct tt_route {
    struct tt_route *next;         /* of all that are in use */
    struct tt_route *next_waiting; /* while `is_waiting` */
    int peer;
    tt_line *line;                        /* the open one that takes new parcels, or NULL */
    tt_line *callers[1 + TT_MAX_STRIPES]; /* by their `stripe`: dialled, and not yet open */
    tt_parcel_queue waiting;              /* for a line */
    bool is_waiting;
    bool broken;
    int64_t next_dial;  /* not before this time */
    int64_t unanswered; /* for how long it has tried */
    char *last_failure;

    tt_stripe *stripes[2][TT_MAX_STRIPES]; /* those that receive, and those that send */
    unsigned long_messages;
    bool has_dialled_stripes;
    int last_stripe;
} tt_route;

struct tt_carrier {
    tt_remote *remote;
    const tt_team *team;
    tt_secret secret;
    bool tls;
    int64_t patience;       /* with a peer that does not answer; 0 for no end */
    int stripe_count;       /* to dial for each peer; with 0, none is accepted either */
    _Atomic int porters[2]; /* that have been allowed: to receive, and to send */
    tt_service *service;
    int poller;
    int doorbell; /* rung for the mailbox, and by porters */

    pthread_mutex_t mailbox_lock;
    tt_line *mailbox; /* what the network thread has accepted or dialled */

    tt_route **routes; /* per rank */
    tt_route *used;
    tt_route *waiting;
    tt_line *lines;
    tt_line *dirty;
    tt_stripe *stripes;
    tt_line *favourites[TT_MAX_FAVOURITES]; /* see poller.c */
    int favourite_count;
    int full_lines;
    bool has_dead_lines;
    bool in_burst;          /* a long message has been posted since the last flush */
    unsigned hinted_passes; /* since the poller was last asked */
    uint64_t uses;
    uint64_t uses_at_tick;
    char staging[TT_TCP_STAGING_BYTES];
};

static inline void tt_parcel_queue_add(tt_parcel_queue *queue, tt_parcel *parcel)
{
    parcel->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = parcel;
    queue->last = parcel;
}

/* For an errno from tt_socket_read or tt_socket_write. */
static inline const char *tt_socket_end_cause(int code)
{
    return code ? strerrordesc_np(code) : "the other end closed it";
}

/* line.c. Those that return a bool say whether anything moved. */
void tt_line_queue(tt_line *line, tt_parcel *parcel);
bool tt_line_write(tt_line *line);
bool tt_line_read(tt_line *line);
void tt_line_retire(tt_line *line);

/* poller.c */
bool tt_poller_add(tt_line *line); /* false, and raised, if it cannot */
void tt_poller_remove(tt_line *line);
void tt_poller_update(tt_line *line); /* after `full` has changed */
void tt_poller_add_favourites(tt_carrier *carrier);
bool tt_poller_read_awaited(tt_line *line);
bool tt_poller_serve(tt_carrier *carrier);

/* route.c */
tt_route *tt_route_to(tt_carrier *carrier, int peer); /* NULL, and raised, if memory is short */
void tt_route_hold(tt_carrier *carrier, tt_route *route, tt_parcel *parcel);
void tt_route_break(tt_carrier *carrier, tt_route *route, const tt_socket *stream,
                    const char *cause);
void tt_route_opened(tt_line *line);
void tt_route_retiring(tt_line *line);
void tt_route_ended(tt_line *line, const char *cause); /* NULL if nothing was lost */
void tt_route_dial_waiting(tt_carrier *carrier);
void tt_route_dialled(tt_line *line);
void tt_route_tick(tt_carrier *carrier, int64_t elapsed);

/* mailbox.c */
tutti_status tt_mailbox_open(tt_carrier *carrier, const char *near, tt_contact *contact);
tutti_status tt_mailbox_dial(tt_carrier *carrier, tt_route *route, int stripe,
                             const tt_contact *contact);
bool tt_mailbox_collect(tt_carrier *carrier);
void tt_mailbox_close(tt_carrier *carrier);
void tt_line_release(tt_line *line); /* after tt_route_ended: its stream lives on in a stripe */
void tt_line_free(tt_line *line);

/* stripe.c */
int tt_stripes_choose(const tt_team *team, const tt_settings *settings);
bool tt_stripe_afford(tt_carrier *carrier, bool sends); /* takes a descriptor from the budget */
void tt_stripe_open(tt_line *line);
/* Returns what is left for the line: the parcel, or only its header. */
tt_parcel *tt_stripe_post(tt_carrier *carrier, tt_route *route, tt_parcel *parcel);
bool tt_stripe_expect(tt_line *line, const tt_frame *frame, void *berth); /* false if invalid */
bool tt_stripes_collect(tt_carrier *carrier);
void tt_stripes_tick(tt_carrier *carrier, int64_t elapsed);
int tt_stripes_undelivered(tt_carrier *carrier);
void tt_stripes_stop(tt_carrier *carrier);
void tt_stripes_free(tt_carrier *carrier);

#endif
