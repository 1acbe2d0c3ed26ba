/* A stripe is a further socket to a peer, with a thread at each end. It carries the data of long
 * messages one way, while their headers go over the main connection and say which stripe to read.
 * So the kernel's copies, and TLS, spread over several cores, and the traffic over several paths.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "net/interface.h"
#include "transport/tcp/budget.h"
#include "transport/tcp/socket_thread.h"
#include "transport/tcp/state.h"

/* Handing over a shorter message takes as long as sending it. But where several follow each other,
 * all but the first few are worth waking a thread. */
#define MIN_STRIPED_BYTES ((size_t)128 << 10)
#define MIN_STRIPED_BYTES_OF_MANY ((size_t)64 << 10)
#define FEW 2
/* Long messages that a peer must have been sent before it is worth threads. */
#define STRIPES_AFTER 16
#define MAX_DEFAULT_STRIPES 4
/* For the rank's own thread, and one more of the program's or of the GPU proxy. */
#define CORES_KEPT 2
/* Each way. Only a rank's first few peers get stripes, and plans have few. */
#define MAX_THREADS 32

/* A frame's `stripe`: 1 + the stripe's index, and above that the low bits of the message's number
 * on it. */
#define INDEX_BITS 4
#define NUMBER_MASK (UINT16_MAX >> INDEX_BITS)

typedef struct {
    tt_send_request header;   /* as sent over the main connection, or as received */
    tt_send_request *request; /* when sending */
    bool announced;           /* when receiving */
} stripe_message;

struct tt_stripe {
    tt_stripe *next;
    tt_tcp_pair *pair;
    bool sends;
    bool closing; /* the sender has shut its socket down */
    uint32_t posted;
    uint32_t collected;
    tt_acks acks;
    stripe_message messages[TT_SOCKET_THREAD_DEPTH];
    tt_socket_thread thread;
};

/* Ranks that meet over loopback share their cores, whatever machines they claim to be on. */
static int cores_per_rank(const tt_team *team)
{
    tt_interfaces interfaces;
    bool shares_cores = tt_interfaces_allowed(team->loopback_only, &interfaces) == TUTTI_OK &&
                        interfaces.loopback_only;
    return team->local_cores / (shares_cores ? team->size : team->local_size);
}

int tt_stripes_choose(const tt_team *team, const tt_settings *settings)
{
    int affordable = TT_MAX(cores_per_rank(team) - CORES_KEPT, 0) / 2;
    return settings->streams > 0 ? (int)settings->streams - 1
                                 : TT_MIN(affordable, MAX_DEFAULT_STRIPES);
}

bool tt_stripe_reserve(tt_network *network, bool sends)
{
    /* Relaxed: it only counts. */
    _Atomic int *thread_counts = &network->thread_counts[sends];
    if (network->stripe_count == 0 ||
        atomic_load_explicit(thread_counts, memory_order_relaxed) == MAX_THREADS ||
        !tt_budget_take(TT_BUDGET_STRIPE))
        return false;
    atomic_fetch_add_explicit(thread_counts, 1, memory_order_relaxed);
    return true;
}

void tt_stripe_unreserve(tt_network *network, bool sends)
{
    atomic_fetch_sub_explicit(&network->thread_counts[sends], 1, memory_order_relaxed);
}

static tt_stripe *make_stripe(tt_network *network, tt_tcp_pair *pair, int index, bool sends)
{
    tt_stripe **place = &pair->stripes[sends][index];
    if (*place || !(*place = calloc(1, sizeof **place)))
        return *place;
    (*place)->next = network->stripes;
    (*place)->pair = pair;
    (*place)->sends = sends;
    return network->stripes = *place;
}

/* A sender can do without the stripe. A receiver cannot, once it has sent WELCOME. */
void tt_stripe_open(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    bool sends = conn->dialled;
    tt_tcp_pair *pair = network->pairs[conn->peer];
    /* None is dialled before both ends have restarted, so this one is stale. */
    if (conn->epoch != pair->epoch) {
        tt_tcp_pair_ended(conn, NULL);
        return;
    }
    tt_stripe *stripe = make_stripe(network, pair, conn->stripe - 1, sends);
    if (stripe && stripe->thread.socket) {
        tt_tcp_pair_ended(conn, "a stripe was opened twice");
        return;
    }
    bool started =
        stripe && tt_socket_thread_start(&stripe->thread, conn->socket, sends, network->remote);
    if (!started && !sends)
        tt_remote_fail(network->remote,
                       TT_FAIL_SYSTEM("cannot start a thread to receive from rank %d", conn->peer));
    tt_tcp_pair_ended(conn, NULL);
    if (!started)
        return;
    /* The socket and its reservation are the stripe's now. */
    tt_poller_remove(conn);
    conn->socket = NULL;
    conn->stripe = 0;
    tt_budget_take(TT_BUDGET_ANY);
}

/* ---- Sending ---- */

static void dial_stripes(tt_network *network, tt_tcp_pair *pair)
{
    const unsigned char *address = tt_remote_address(network->remote, pair->peer);
    tt_contact contact;
    if (!address || !tt_contact_unpack(address, TT_NETWORK_ADDRESS_BYTES, &contact))
        return;
    pair->has_dialled_stripes = true;
    for (int index = 0; index < network->stripe_count; index++) {
        const tt_stripe *stripe = pair->stripes[true][index];
        if (!(stripe && stripe->thread.socket) && !pair->dialling[1 + index] &&
            tt_stripe_reserve(network, true))
            tt_tcp_dial(network, pair, 1 + index, &contact);
    }
}

/* The one with the least to do, in turn. */
static int pick_stripe(const tt_network *network, tt_tcp_pair *pair)
{
    int best = -1;
    uint32_t least = UINT32_MAX;
    for (int i = 1; i <= network->stripe_count; i++) {
        int index = (pair->last_stripe + i) % network->stripe_count;
        const tt_stripe *stripe = pair->stripes[true][index];
        if (!stripe || !stripe->thread.socket || stripe->closing)
            continue;
        uint32_t backlog = stripe->posted - tt_socket_thread_completed(&stripe->thread);
        if (backlog < least) {
            least = backlog;
            best = pair->last_stripe = index;
        }
    }
    return best;
}

tt_send_request *tt_stripe_post(tt_network *network, tt_tcp_pair *pair, tt_send_request *request)
{
    size_t least = request->earlier >= FEW ? MIN_STRIPED_BYTES_OF_MANY : MIN_STRIPED_BYTES;
    if (request->frame.bytes < least || network->stripe_count == 0)
        return request;
    if (!pair->has_dialled_stripes && ++pair->long_messages >= STRIPES_AFTER)
        dial_stripes(network, pair);
    /* A call's only long message is sent by this thread, which would otherwise just wait for it. */
    bool is_alone = request->whole && !network->in_burst;
    network->in_burst = true;
    int index = is_alone ? -1 : pick_stripe(network, pair);
    if (index < 0)
        return request;
    tt_stripe *stripe = pair->stripes[true][index];
    uint32_t at = stripe->posted % TT_SOCKET_THREAD_DEPTH;
    stripe_message *sent = &stripe->messages[at];
    *sent = (stripe_message){.header.frame = request->frame, .request = request};
    sent->header.frame.stripe = (uint16_t)(stripe->posted << INDEX_BITS | (uint32_t)(1 + index));
    stripe->thread.buffers[at] = (struct iovec){(void *)request->data, request->frame.bytes};
    tt_socket_thread_post(&stripe->thread, ++stripe->posted);
    return &sent->header;
}

/* ---- Receiving ---- */

/* Headers on different connections may overtake each other, and may come before the stripe opens.
 */
bool tt_stripe_expect(tt_tcp_conn *conn, const tt_remote_frame *frame, void *buffer)
{
    tt_network *network = conn->network;
    int index = frame->stripe % (1 << INDEX_BITS) - 1;
    if (index < 0 || index >= TT_MAX_STRIPES || frame->bytes == 0)
        return false;
    tt_stripe *stripe = make_stripe(network, network->pairs[conn->peer], index, false);
    if (!stripe) {
        tt_remote_fail(network->remote,
                       TT_FAIL_SYSTEM("cannot allocate a stripe from rank %d", conn->peer));
        return false;
    }
    uint32_t ahead = (((uint32_t)frame->stripe >> INDEX_BITS) - stripe->collected) & NUMBER_MASK;
    uint32_t at = (stripe->collected + ahead) % TT_SOCKET_THREAD_DEPTH;
    if (ahead >= TT_SOCKET_THREAD_DEPTH || stripe->messages[at].announced)
        return false;
    stripe->messages[at] = (stripe_message){.header.frame = *frame, .announced = true};
    stripe->thread.buffers[at] = (struct iovec){buffer, frame->bytes};
    while (stripe->posted - stripe->collected < TT_SOCKET_THREAD_DEPTH &&
           stripe->messages[stripe->posted % TT_SOCKET_THREAD_DEPTH].announced)
        stripe->posted++;
    tt_socket_thread_post(&stripe->thread, stripe->posted);
    return true;
}

/* ---- Both ---- */

static void collect(tt_network *network, tt_stripe *stripe)
{
    for (uint32_t completed = tt_socket_thread_completed(&stripe->thread);
         stripe->collected != completed; stripe->collected++) {
        stripe_message *done = &stripe->messages[stripe->collected % TT_SOCKET_THREAD_DEPTH];
        if (stripe->sends && !done->header.finished)
            break;
        if (stripe->sends)
            tt_remote_finish(network->remote, done->request);
        else
            tt_remote_deliver(network->remote, stripe->pair->peer, &done->header.frame);
        done->announced = false;
        network->moved = true;
    }
    if (tt_socket_thread_has_failed(&stripe->thread))
        tt_tcp_pair_interrupt(network, stripe->pair, stripe->thread.socket,
                              tt_socket_end_cause(stripe->thread.error));
}

void tt_stripes_collect(tt_network *network)
{
    for (tt_stripe *stripe = network->stripes; stripe; stripe = stripe->next)
        collect(network, stripe);
}

static bool is_sending(const tt_stripe *stripe)
{
    return stripe->sends && stripe->thread.socket && !stripe->pair->broken;
}

/* The counts of messages stay, and go on if the stripe is dialled again. */
static void stop(tt_network *network, tt_stripe *stripe)
{
    tt_socket_thread_stop(&stripe->thread);
    stripe->closing = false;
    stripe->pair->has_dialled_stripes &= !stripe->sends;
    tt_stripe_unreserve(network, stripe->sends);
    tt_budget_retire();
    tt_budget_return();
}

static bool is_idle(const tt_stripe *stripe)
{
    return stripe->thread.socket && stripe->posted == stripe->collected;
}

/* The end of the stream follows all its data, so a receiver loses nothing if that is all there is
 * to read. A sender expects it only after its own. */
static void stop_if_ended(tt_network *network, tt_stripe *stripe)
{
    tt_socket *socket = stripe->thread.socket;
    ssize_t got = recv(tt_socket_descriptor(socket), &(char){0}, 1, MSG_PEEK);
    int code = got < 0 ? errno : 0;
    if (got > 0 || code == EAGAIN || code == EINTR || tt_socket_has_buffered(socket))
        return;
    if (code != 0 || (stripe->sends && !stripe->closing))
        tt_tcp_pair_interrupt(network, stripe->pair, socket, tt_socket_end_cause(code));
    stop(network, stripe);
}

/* The sender shuts down first. The receiver closes when it sees that, and then the sender. */
bool tt_stripes_release(tt_network *network)
{
    bool all_closed = true;
    for (tt_stripe *stripe = network->stripes; stripe; stripe = stripe->next) {
        all_closed &= !stripe->thread.socket;
        if (stripe->sends && is_idle(stripe) && !stripe->closing &&
            tt_remote_await_acks(network->remote, stripe->pair->peer)) {
            stripe->closing = true;
            shutdown(tt_socket_descriptor(stripe->thread.socket), SHUT_WR);
        }
    }
    return all_closed;
}

void tt_stripes_tick(tt_network *network, int64_t elapsed)
{
    for (tt_stripe *stripe = network->stripes; stripe; stripe = stripe->next) {
        if (is_idle(stripe))
            stop_if_ended(network, stripe);
        stripe->acks.writes = stripe->collected;
        stripe->acks.unconfirmed = true;
        if (is_sending(stripe) &&
            tt_acks_are_stuck(&stripe->acks, stripe->thread.socket, elapsed, network->timeout))
            tt_tcp_pair_interrupt(network, stripe->pair, stripe->thread.socket, TT_STUCK_CAUSE);
    }
}

int tt_stripes_undelivered(tt_network *network)
{
    for (tt_stripe *stripe = network->stripes; stripe; stripe = stripe->next) {
        int peer = stripe->pair->peer;
        stripe->acks.unconfirmed = true;
        if (is_sending(stripe) && !tt_team_gone(network->team, peer) &&
            tt_acks_outstanding(&stripe->acks, stripe->thread.socket) > 0)
            return peer;
    }
    return -1;
}

void tt_stripes_restart(tt_network *network, tt_tcp_pair *pair)
{
    for (tt_stripe **link = &network->stripes, *stripe; (stripe = *link);) {
        if (stripe->pair != pair) {
            link = &stripe->next;
            continue;
        }
        if (stripe->thread.socket)
            stop(network, stripe);
        /* A send that has arrived must not wait for a RESUME: its receiver may leave first. */
        collect(network, stripe);
        *link = stripe->next;
        free(stripe);
    }
    memset(pair->stripes, 0, sizeof pair->stripes);
    pair->has_dialled_stripes = false;
    pair->long_messages = 0;
}

void tt_stripes_stop(tt_network *network)
{
    for (tt_stripe *stripe = network->stripes; stripe; stripe = stripe->next)
        if (stripe->thread.socket)
            stop(network, stripe);
}

void tt_stripes_free(tt_network *network)
{
    tt_stripes_stop(network);
    for (tt_stripe *stripe; (stripe = network->stripes); free(stripe))
        network->stripes = stripe->next;
}
