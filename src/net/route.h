/* Which of a contact's addresses are worth trying from here, and in what order. */
#ifndef TT_NET_ROUTE_H
#define TT_NET_ROUTE_H

#include "net/ip.h"

#define TT_MAX_ROUTES 24

typedef struct {
    tt_sockaddr endpoint;
    const char *ruled_out; /* why it is not to be tried, or NULL */
    bool familiar;         /* that host has answered here before, so its refusal is final */
} tt_route;

typedef struct {
    int count;
    tt_route items[TT_MAX_ROUTES];
} tt_routes;

/* Whether the service is known to be in this network namespace. Sends nothing. */
bool tt_contact_is_local(const tt_contact *contact);

/* Both need the network thread's lock. */
tutti_status tt_routes_plan(const tt_contact *contact, bool loopback_only, tt_routes *routes);
void tt_routes_remember(const tt_contact *contact, const tt_route *route);

#endif
