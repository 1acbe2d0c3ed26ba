/* This host's addresses, as TUTTI_IFACE selects them. */
#ifndef TT_NET_INTERFACE_H
#define TT_NET_INTERFACE_H

#include <net/if.h>

#include "net/contact.h"

#define TT_MAX_INTERFACES 64

/* One address of one interface. */
typedef struct {
    char name[IF_NAMESIZE];
    unsigned index;
    tt_ip address;
    int prefix; /* of its subnet, out of 128 bits */
    bool loopback;
    int64_t score;
} tt_interface;

typedef struct {
    int count; /* at least 1 */
    tt_interface items[TT_MAX_INTERFACES];
    bool everything;    /* nothing narrowed the choice */
    bool loopback_only; /* nothing beyond loopback is selected */
} tt_interfaces;

/* The best first: NICs by speed and then by nearness to `near` (see tt_service_options), virtual
 * interfaces, link-local addresses, loopback. A TUTTI_IFACE that selects nothing is
 * TUTTI_ERR_ARGUMENT, which lists what exists. */
tutti_status tt_interfaces_select(bool loopback_only, const char *near, tt_interfaces *interfaces);

/* For dialling: NICs are not ranked, and those whose link is down count, since it may return. */
tutti_status tt_interfaces_allowed(bool loopback_only, tt_interfaces *interfaces);

/* This network namespace's tt_contact.netns. */
uint32_t tt_netns_id(void);

#endif
