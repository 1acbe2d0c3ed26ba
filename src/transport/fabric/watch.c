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
#define ASK_AFTER (200 * TT_MILLISECOND)

static bool add_to_poller(int poller, int descriptor)
{
    return epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){EPOLLIN}) == 0;
}

tutti_status tt_fabric_watch_open(tt_carrier *carrier)
{
    int provider = carrier->endpoint.wait_descriptor;
    carrier->poller = epoll_create1(EPOLL_CLOEXEC);
    carrier->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (carrier->poller < 0 || carrier->timer < 0 ||
        !add_to_poller(carrier->poller, carrier->timer) ||
        (provider >= 0 && !add_to_poller(carrier->poller, provider)))
        return TT_FAIL_SYSTEM("cannot watch libfabric's completions");
    return TUTTI_OK;
}

/* Setting the timer, also to 0 for never, forgets that it has expired. */
static void set_timer(tt_carrier *carrier, int64_t nanoseconds)
{
    if (nanoseconds > 0 || carrier->timer_set)
        timerfd_settime(carrier->timer, 0, &(struct itimerspec){.it_value.tv_nsec = nanoseconds},
                        NULL);
    carrier->timer_set = nanoseconds > 0;
}

static int64_t next_nap(tt_carrier *carrier)
{
    int64_t now = tt_now();
    if (carrier->idle_since == 0)
        carrier->idle_since = now;
    return TT_MIN(SHORTEST_NAP + (now - carrier->idle_since) / NAPS_PER_WAIT, LONGEST_NAP);
}

bool tt_fabric_may_sleep(tt_carrier *carrier)
{
    if (carrier->stopped || !tt_libfabric_enter())
        return true;
    tt_fabric_endpoint *endpoint = &carrier->endpoint;
    struct fid *completions = &endpoint->completions->fid;
    int code =
        endpoint->wait_descriptor < 0 ? -FI_ENOSYS : fi_trywait(endpoint->fabric, &completions, 1);
    tt_libfabric_leave();
    if (code == -FI_EAGAIN || carrier->unseen)
        return false;
    set_timer(carrier, code != 0 || carrier->refused || carrier->busy ? next_nap(carrier) : 0);
    return true;
}

/* A peer without an address is still opening its endpoint, and has been asked nothing. */
static bool owes_a_sign(const tt_fabric_peer *peer)
{
    return !peer->broken && peer->address != FI_ADDR_NOTAVAIL &&
           (peer->acknowledged != peer->sent || peer->first || peer->asked);
}

void tt_fabric_tick(tt_carrier *carrier, int64_t elapsed)
{
    /* Ticks add up while this rank is held inside the provider, where it could hear no answer. */
    elapsed = TT_MIN(elapsed, TT_MAX_ELAPSED);
    for (tt_fabric_peer *peer = carrier->used; peer; peer = peer->next_used) {
        peer->silent = owes_a_sign(peer) ? peer->silent + elapsed : 0;
        if (!peer->broken && tt_team_gone(carrier->team, peer->rank)) {
            /* Some providers would try to connect again for ever. */
            tt_error_set("it has gone");
            tt_fabric_break(carrier, peer);
        } else if (carrier->patience > 0 && peer->silent > carrier->patience) {
            const struct fi_info *info = carrier->endpoint.info;
            tt_error_set("it has not answered for %.1f s over libfabric (%s on %s); if the cards "
                         "cannot reach each other, set TUTTI_IFACE or TUTTI_NETWORK=tcp",
                         (double)peer->silent / TT_SECOND, info->fabric_attr->prov_name,
                         info->domain_attr->name);
            tt_fabric_break(carrier, peer);
        } else if (peer->silent > ASK_AFTER) {
            tt_fabric_ask(carrier, peer);
        }
    }
}

int tt_fabric_undelivered(tt_carrier *carrier)
{
    int awaited = -1;
    for (tt_fabric_peer *peer = carrier->used; peer; peer = peer->next_used) {
        if (peer->broken || peer->acknowledged == peer->sent ||
            tt_team_gone(carrier->team, peer->rank))
            continue;
        tt_fabric_ask(carrier, peer);
        awaited = peer->rank;
    }
    return awaited;
}
