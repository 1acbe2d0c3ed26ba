/* A *stripe* is a further connection to a peer, with a porter at each end. It carries the data of
 * long messages one way, while their headers go over the line and say which stripe to read. So the
 * kernel's copies, and TLS, spread over several cores, and the traffic over several paths. */
#include <stdlib.h>
#include <string.h>

#include "transport/tcp/budget.h"
#include "transport/tcp/porter.h"
#include "transport/tcp/state.h"

/* Handing over a shorter message takes as long as sending it. */
#define MIN_STRIPED_BYTES ((size_t)128 << 10)
/* Long messages that a peer must have been sent before it is worth threads. */
#define STRIPES_AFTER 16
#define MAX_DEFAULT_STRIPES 4
/* For the rank's own thread, and one more of the program's or of the GPU proxy. */
#define CORES_KEPT 2
/* Each way. Only a rank's first few peers get stripes, and plans have few. */
#define MAX_PORTERS 32

/* A frame's `route`: 1 + the stripe's index, and above that the low bits of the cargo's number. */
#define INDEX_BITS 4
#define NUMBER_MASK (UINT16_MAX >> INDEX_BITS)

typedef struct {
    tt_parcel notice;  /* the header, on its way over the line or as it came */
    tt_parcel *parcel; /* when sending */
    bool announced;    /* when receiving */
} consignment;

struct tt_stripe {
    tt_stripe *next;
    tt_route *route;
    bool sends;
    uint32_t given;
    uint32_t collected;
    tt_outflow outflow;
    consignment consignments[TT_PORTER_CARGOES];
    tt_porter porter;
};

static int cores_per_rank(const tt_team *team)
{
    return team->local_cores / (team->loopback_only ? team->size : team->local_size);
}

int tt_stripes_choose(const tt_team *team, const tt_settings *settings)
{
    int affordable = TT_MAX(cores_per_rank(team) - CORES_KEPT, 0) / 2;
    return settings->streams > 0 ? (int)settings->streams - 1
                                 : TT_MIN(affordable, MAX_DEFAULT_STRIPES);
}

bool tt_stripe_afford(tt_carrier *carrier, bool sends)
{
    /* Relaxed: it only counts. */
    _Atomic int *porters = &carrier->porters[sends];
    if (carrier->stripe_count == 0 ||
        atomic_load_explicit(porters, memory_order_relaxed) == MAX_PORTERS ||
        !tt_budget_take(TT_BUDGET_LUXURY))
        return false;
    atomic_fetch_add_explicit(porters, 1, memory_order_relaxed);
    return true;
}

static tt_stripe *make_stripe(tt_carrier *carrier, tt_route *route, int index, bool sends)
{
    tt_stripe **place = &route->stripes[sends][index];
    if (*place || !(*place = calloc(1, sizeof **place)))
        return *place;
    (*place)->next = carrier->stripes;
    (*place)->route = route;
    (*place)->sends = sends;
    return carrier->stripes = *place;
}

/* A sender can do without the stripe. Its receiver has promised to read it. */
void tt_stripe_open(tt_line *line)
{
    tt_carrier *carrier = line->carrier;
    bool sends = line->dialler == carrier->team->rank;
    tt_stripe *stripe = make_stripe(carrier, carrier->routes[line->peer], line->stripe - 1, sends);
    if (stripe && stripe->porter.stream) {
        tt_route_ended(line, "a stream was opened twice");
        return;
    }
    bool started =
        stripe && tt_porter_start(&stripe->porter, line->stream, sends, carrier->doorbell);
    if (!started && !sends)
        tt_remote_fail(carrier->remote,
                       TT_FAIL_SYSTEM("cannot start a thread to receive from rank %d", line->peer));
    tt_route_ended(line, NULL);
    if (started)
        tt_line_release(line);
}

/* ---- Sending ---- */

static void dial_stripes(tt_carrier *carrier, tt_route *route)
{
    const unsigned char *address = tt_remote_address(carrier->remote, route->peer);
    tt_contact contact;
    if (!address || !tt_contact_unpack(address, TT_CARRIER_ADDRESS_BYTES, &contact))
        return;
    route->has_dialled_stripes = true;
    for (int index = 0; index < carrier->stripe_count && tt_stripe_afford(carrier, true); index++)
        tt_mailbox_dial(carrier, route, 1 + index, &contact);
}

/* The one with the least to do, in turn. */
static int pick_stripe(const tt_carrier *carrier, tt_route *route)
{
    int best = -1;
    uint32_t least = UINT32_MAX;
    for (int i = 1; i <= carrier->stripe_count; i++) {
        int index = (route->last_stripe + i) % carrier->stripe_count;
        const tt_stripe *stripe = route->stripes[true][index];
        if (!stripe || !stripe->porter.stream)
            continue;
        uint32_t backlog = stripe->given - tt_porter_carried(&stripe->porter);
        if (backlog < least) {
            least = backlog;
            best = route->last_stripe = index;
        }
    }
    return best;
}

tt_parcel *tt_stripe_post(tt_carrier *carrier, tt_route *route, tt_parcel *parcel)
{
    if (parcel->frame.bytes < MIN_STRIPED_BYTES || carrier->stripe_count == 0)
        return parcel;
    if (!route->has_dialled_stripes && ++route->long_messages >= STRIPES_AFTER)
        dial_stripes(carrier, route);
    /* It may be the only one, which this thread would just wait for: porters add only delay. */
    bool is_alone = parcel->whole && !carrier->in_burst;
    carrier->in_burst = true;
    int index = is_alone ? -1 : pick_stripe(carrier, route);
    if (index < 0)
        return parcel;
    tt_stripe *stripe = route->stripes[true][index];
    uint32_t at = stripe->given % TT_PORTER_CARGOES;
    consignment *sent = &stripe->consignments[at];
    *sent = (consignment){.notice.frame = parcel->frame, .parcel = parcel};
    sent->notice.frame.route = (uint16_t)(stripe->given << INDEX_BITS | (uint32_t)(1 + index));
    stripe->porter.cargoes[at] = (struct iovec){(void *)parcel->data, parcel->frame.bytes};
    tt_porter_give(&stripe->porter, ++stripe->given);
    return &sent->notice;
}

/* ---- Receiving ---- */

/* Headers that took different lines may overtake each other, and the stripe itself. */
bool tt_stripe_expect(tt_line *line, const tt_frame *frame, void *berth)
{
    tt_carrier *carrier = line->carrier;
    int index = frame->route % (1 << INDEX_BITS) - 1;
    if (index < 0 || index >= TT_MAX_STRIPES || frame->bytes == 0)
        return false;
    tt_stripe *stripe = make_stripe(carrier, carrier->routes[line->peer], index, false);
    if (!stripe) {
        tt_remote_fail(carrier->remote,
                       TT_FAIL_SYSTEM("cannot allocate a stream from rank %d", line->peer));
        return false;
    }
    uint32_t ahead = (((uint32_t)frame->route >> INDEX_BITS) - stripe->collected) & NUMBER_MASK;
    uint32_t at = (stripe->collected + ahead) % TT_PORTER_CARGOES;
    if (ahead >= TT_PORTER_CARGOES || stripe->consignments[at].announced)
        return false;
    stripe->consignments[at] = (consignment){.notice.frame = *frame, .announced = true};
    stripe->porter.cargoes[at] = (struct iovec){berth, frame->bytes};
    while (stripe->given - stripe->collected < TT_PORTER_CARGOES &&
           stripe->consignments[stripe->given % TT_PORTER_CARGOES].announced)
        stripe->given++;
    tt_porter_give(&stripe->porter, stripe->given);
    return true;
}

/* ---- Both ---- */

static bool collect(tt_carrier *carrier, tt_stripe *stripe)
{
    uint32_t before = stripe->collected;
    for (uint32_t carried = tt_porter_carried(&stripe->porter); stripe->collected != carried;
         stripe->collected++) {
        consignment *done = &stripe->consignments[stripe->collected % TT_PORTER_CARGOES];
        if (stripe->sends && !done->notice.finished)
            break;
        if (stripe->sends)
            tt_remote_finish(carrier->remote, done->parcel);
        else
            tt_remote_deliver(carrier->remote, stripe->route->peer, &done->notice.frame);
        done->announced = false;
    }
    if (tt_porter_has_failed(&stripe->porter) && !stripe->route->broken)
        tt_route_break(carrier, stripe->route, stripe->porter.stream,
                       tt_socket_end_cause(stripe->porter.error));
    return stripe->collected != before;
}

bool tt_stripes_collect(tt_carrier *carrier)
{
    bool moved = false;
    for (tt_stripe *stripe = carrier->stripes; stripe; stripe = stripe->next)
        moved |= collect(carrier, stripe);
    return moved;
}

static bool is_sending(const tt_stripe *stripe)
{
    return stripe->sends && stripe->porter.stream && !stripe->route->broken;
}

void tt_stripes_tick(tt_carrier *carrier, int64_t elapsed)
{
    for (tt_stripe *stripe = carrier->stripes; stripe; stripe = stripe->next) {
        stripe->outflow.writes = stripe->collected;
        stripe->outflow.unconfirmed = true;
        if (is_sending(stripe) && tt_outflow_is_stuck(&stripe->outflow, stripe->porter.stream,
                                                      elapsed, carrier->patience))
            tt_route_break(carrier, stripe->route, stripe->porter.stream, TT_STUCK_CAUSE);
    }
}

int tt_stripes_undelivered(tt_carrier *carrier)
{
    for (tt_stripe *stripe = carrier->stripes; stripe; stripe = stripe->next) {
        int peer = stripe->route->peer;
        stripe->outflow.unconfirmed = true;
        if (is_sending(stripe) && !tt_team_gone(carrier->team, peer) &&
            tt_outflow_outstanding(&stripe->outflow, stripe->porter.stream) > 0)
            return peer;
    }
    return -1;
}

void tt_stripes_stop(tt_carrier *carrier)
{
    for (tt_stripe *stripe = carrier->stripes; stripe; stripe = stripe->next) {
        if (!stripe->porter.stream)
            continue;
        tt_porter_stop(&stripe->porter);
        tt_budget_promise();
        tt_budget_return();
    }
}

void tt_stripes_free(tt_carrier *carrier)
{
    tt_stripes_stop(carrier);
    for (tt_stripe *stripe; (stripe = carrier->stripes); free(stripe))
        carrier->stripes = stripe->next;
}
