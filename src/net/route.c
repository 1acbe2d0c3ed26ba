#include "net/route.h"

#include <string.h>
#include <unistd.h>

#include "net/interface.h"

#define REMEMBERED_HOSTS 256
#define SCOPES_PER_ADDRESS 4

static struct {
    uint32_t home;
    tt_sockaddr endpoint;
} last_answers[REMEMBERED_HOSTS];

typedef enum { FAMILIAR, LOOPBACK, ON_LINK, ROUTED, LINK_LOCAL, RULED_OUT } preference;

typedef struct {
    const tt_contact *contact;
    tt_interfaces allowed;
    bool loopback_only;
    bool elsewhere; /* the contact is known to be from another network namespace */
    tt_routes *routes;
    preference preferences[TT_MAX_ROUTES];
} planner;

static bool same_host(const tt_sockaddr *a, const tt_sockaddr *b)
{
    tt_ip first, second;
    return tt_ip_from_socket(&a->any, &first) && tt_ip_from_socket(&b->any, &second) &&
           tt_ip_equal(&first, &second) &&
           (!tt_ip_is_link_local(&first) || a->v6.sin6_scope_id == b->v6.sin6_scope_id);
}

/* Connecting a datagram socket sends nothing, but shows which source the kernel would use. */
static bool is_own(const tt_sockaddr *endpoint)
{
    int probe = socket(endpoint->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    tt_sockaddr source = {0};
    socklen_t length = sizeof source;
    bool own = connect(probe, &endpoint->any, tt_sockaddr_bytes(endpoint)) == 0 &&
               getsockname(probe, &source.any, &length) == 0 && same_host(&source, endpoint);
    close(probe);
    return own;
}

static void add(planner *plan, tt_route route, preference rank)
{
    tt_routes *routes = plan->routes;
    for (int i = 0; i < routes->count; i++)
        if (same_host(&routes->items[i].endpoint, &route.endpoint))
            return;
    if (routes->count == TT_MAX_ROUTES)
        return;
    int at = routes->count++;
    for (; at > 0 && plan->preferences[at - 1] > rank; at--) {
        routes->items[at] = routes->items[at - 1];
        plan->preferences[at] = plan->preferences[at - 1];
    }
    routes->items[at] = route;
    plan->preferences[at] = rank;
}

static preference preference_of(const planner *plan, const tt_ip *address)
{
    if (tt_ip_is_loopback(address))
        return LOOPBACK;
    if (tt_ip_is_link_local(address))
        return LINK_LOCAL;
    for (int i = 0; i < plan->allowed.count; i++) {
        const tt_interface *item = &plan->allowed.items[i];
        if (tt_ip_share_prefix(address, &item->address, item->prefix))
            return ON_LINK;
    }
    return ROUTED;
}

static void consider(planner *plan, const tt_ip *address, unsigned scope)
{
    uint32_t home = plan->contact->home;
    tt_route route = {tt_sockaddr_of(address, scope, plan->contact->port)};
    preference rank = preference_of(plan, address);
    if (rank == LOOPBACK && plan->elsewhere)
        route.ruled_out = "another host's loopback";
    else if (rank != LOOPBACK && plan->loopback_only)
        route.ruled_out = "only loopback is selected (TUTTI_IFACE)";
    else if (rank == LINK_LOCAL && scope == 0)
        route.ruled_out = "no interface here has a link-local address";
    else if (plan->elsewhere && is_own(&route.endpoint))
        route.ruled_out = "this host has the same address";
    else
        route.familiar =
            plan->elsewhere && last_answers[home % REMEMBERED_HOSTS].home == home &&
            same_host(&last_answers[home % REMEMBERED_HOSTS].endpoint, &route.endpoint);
    add(plan, route, route.ruled_out ? RULED_OUT : route.familiar ? FAMILIAR : rank);
}

/* Nothing says which link a link-local address is on. */
static void consider_on_each_link(planner *plan, const tt_ip *address)
{
    int scopes = 0;
    for (int i = 0; i < plan->allowed.count && scopes < SCOPES_PER_ADDRESS; i++)
        if (tt_ip_is_link_local(&plan->allowed.items[i].address)) {
            consider(plan, address, plan->allowed.items[i].index);
            scopes++;
        }
    if (scopes == 0)
        consider(plan, address, 0);
}

static int count_own_addresses(const tt_contact *contact)
{
    int own = 0;
    for (int i = 0; i < contact->count; i++) {
        tt_sockaddr endpoint = tt_sockaddr_of(&contact->addresses[i], 0, contact->port);
        own += tt_ip_is_loopback(&contact->addresses[i]) || is_own(&endpoint);
    }
    return own;
}

/* Link-local addresses, which a host's own name often has too, show nothing either way. */
bool tt_contact_is_local(const tt_contact *contact)
{
    if (contact->home != 0)
        return contact->home == tt_interfaces_home();
    int telling = 0;
    for (int i = 0; i < contact->count; i++)
        telling += !tt_ip_is_link_local(&contact->addresses[i]);
    return telling > 0 && count_own_addresses(contact) == telling;
}

/* A name may give an address of this host, such as 127.0.1.1, where TUTTI_IFACE lets nothing
 * listen. The service then has the addresses that it would have in this process. */
static void consider_own_addresses(planner *plan)
{
    for (int i = 0; i < plan->allowed.count; i++) {
        const tt_interface *item = &plan->allowed.items[i];
        if (item->loopback || (i == 0 && !plan->allowed.everything))
            consider(plan, &item->address, item->index);
        if (item->loopback)
            break;
    }
}

tutti_status tt_routes_plan(const tt_contact *contact, bool loopback_only, tt_routes *routes)
{
    planner plan = {.contact = contact, .routes = routes};
    TT_TRY(tt_interfaces_allowed(loopback_only, &plan.allowed));
    plan.loopback_only = plan.allowed.loopback_only && !plan.allowed.everything;
    uint32_t here = contact->home ? tt_interfaces_home() : 0;
    plan.elsewhere = here != 0 && here != contact->home;
    routes->count = 0;
    if (contact->port == 0)
        return TUTTI_OK;
    if (contact->home == 0 ? count_own_addresses(contact) > 0
                           : !plan.elsewhere && plan.loopback_only)
        consider_own_addresses(&plan);
    for (int i = 0; i < TT_MIN(contact->count, TT_CONTACT_ADDRESSES); i++) {
        if (tt_ip_is_link_local(&contact->addresses[i]))
            consider_on_each_link(&plan, &contact->addresses[i]);
        else
            consider(&plan, &contact->addresses[i], 0);
    }
    return TUTTI_OK;
}

void tt_routes_remember(const tt_contact *contact, const tt_route *route)
{
    last_answers[contact->home % REMEMBERED_HOSTS].home = contact->home;
    last_answers[contact->home % REMEMBERED_HOSTS].endpoint = route->endpoint;
}
