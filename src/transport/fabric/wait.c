/* Lets the rank sleep, and notices peers that have fallen silent. What a send's completion promises
 * differs between providers, so only a peer's own count shows that a message has arrived. */
#include <rdma/fi_eq.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/deadline.h"
#include "shm/ipc.h"
#include "transport/fabric/state.h"

#define SHORTEST_NAP (20 * TT_MICROSECOND)
#define LONGEST_NAP (10 * TT_MILLISECOND)
#define NAPS_PER_WAIT 8 /* a nap lengthens a wait by at most one part in so many */

static bool add_to_poller(const tt_network *network, int descriptor)
{
    return epoll_ctl(network->poller.number, EPOLL_CTL_ADD, descriptor,
                     &(struct epoll_event){EPOLLIN}) == 0;
}

tutti_status tt_fabric_wait_open(tt_network *network)
{
    int provider = network->endpoint.wait_descriptor;
    tt_descriptor_adopt(&network->timer, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    if (network->timer.number < 0 || !tt_descriptor_epoll(&network->poller) ||
        !add_to_poller(network, network->timer.number) ||
        (provider >= 0 && !add_to_poller(network, provider)) ||
        !tt_remote_watch(network->remote, network->poller.number))
        return TT_FAIL_SYSTEM("cannot watch libfabric's completions");
    return TUTTI_OK;
}

/* Setting the timer, also to 0 for never, forgets that it has expired. */
static void set_timer(tt_network *network, int64_t nanoseconds)
{
    if (nanoseconds > 0 || network->timer_set)
        timerfd_settime(network->timer.number, 0,
                        &(struct itimerspec){.it_value.tv_nsec = nanoseconds}, NULL);
    network->timer_set = nanoseconds > 0;
}

static int64_t next_nap(tt_network *network)
{
    int64_t now = tt_now();
    if (network->idle_since == 0)
        network->idle_since = now;
    return TT_MIN(SHORTEST_NAP + (now - network->idle_since) / NAPS_PER_WAIT, LONGEST_NAP);
}

bool tt_fabric_may_sleep(tt_network *network)
{
    if (network->stopped || !tt_libfabric_enter())
        return true;
    tt_fabric_endpoint *endpoint = &network->endpoint;
    struct fid *completions = &endpoint->completions->fid;
    int code =
        endpoint->wait_descriptor < 0 ? -FI_ENOSYS : fi_trywait(endpoint->fabric, &completions, 1);
    tt_libfabric_leave();
    if (code == -FI_EAGAIN || network->has_new_sends)
        return false;
    int64_t nap = code != 0 || network->refused || network->busy ? next_nap(network) : INT64_MAX;
    int64_t to_admit = tt_fabric_time_to_admit(network);
    nap = TT_MIN(nap, to_admit);
    /* Also for a fetch that is due: between calls, false would leave it to the next tick. */
    set_timer(network, nap == INT64_MAX ? 0 : TT_MAX(nap, 1));
    return true;
}

/* A peer without an address is still opening its endpoint, and has been asked nothing. */
static bool owes_a_reply(const tt_fabric_peer *peer)
{
    return !peer->broken && peer->address != FI_ADDR_NOTAVAIL &&
           (peer->acknowledged != peer->sent || peer->queue.first || peer->awaits_ack ||
            peer->is_restarting);
}

void tt_fabric_tick(tt_network *network, int64_t elapsed)
{
    /* Ticks add up while this rank is held inside the provider, where it could hear no answer. */
    elapsed = TT_MIN(elapsed, TT_MAX_ELAPSED);
    tt_fabric_time_flush(network, elapsed);
    for (tt_fabric_peer *peer = network->used; peer; peer = peer->next_used) {
        peer->silent = owes_a_reply(peer) ? peer->silent + elapsed : 0;
        if (!peer->broken && tt_team_gone(network->team, peer->rank)) {
            /* Some providers would try to connect again for ever. */
            tt_error_set("it has gone");
            tt_fabric_break(network, peer);
        } else if (network->timeout > 0 && peer->silent > network->timeout) {
            const struct fi_info *info = network->endpoint.info;
            tt_error_set("it has not answered for %.1f s over libfabric (%s on %s); if the NICs "
                         "cannot reach each other, set TUTTI_IFACE or TUTTI_NETWORK=tcp",
                         (double)peer->silent / TT_SECOND, info->fabric_attr->prov_name,
                         info->domain_attr->name);
            tt_fabric_break(network, peer);
        } else if (owes_a_reply(peer)) {
            tt_fabric_look_for_loss(network, peer, elapsed);
        }
    }
}

/* A provider that has no descriptor must still be polled, for which the ticks are now enough. */
bool tt_fabric_release_idle(tt_network *network)
{
    for (const tt_fabric_peer *peer = network->used; peer; peer = peer->next_used)
        if (peer->busy || owes_a_reply(peer))
            return false;
    if (!STAILQ_EMPTY(&network->unexpected) || tt_fabric_is_flushing(network))
        return false;
    bool needs_polling = network->timer_set;
    set_timer(network, 0);
    return !needs_polling;
}

static bool has_heard_all(const tt_fabric_peer *peer)
{
    return peer->acknowledged == peer->sent && !peer->delivered && !peer->is_restarting &&
           !peer->queue.first;
}

int tt_fabric_undelivered(tt_network *network)
{
    int awaited = -1;
    for (tt_fabric_peer *peer = network->used; peer; peer = peer->next_used) {
        if (peer->broken || has_heard_all(peer) || tt_team_gone(network->team, peer->rank))
            continue;
        if (peer->missing == 0) /* otherwise each tick asks */
            tt_fabric_request_ack(network, peer);
        awaited = peer->rank;
    }
    return awaited;
}
