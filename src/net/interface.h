/* This host's addresses, as TUTTI_IFACE selects them. */
#ifndef TT_NET_INTERFACE_H
#define TT_NET_INTERFACE_H

#include <net/if.h>

#include "net/contact.h"
#include "net/nic.h"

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
    int nics;           /* how many are the fastest; 0 if they were not ranked, or are virtual */
    bool everything;    /* nothing narrowed the choice */
    bool loopback_only; /* nothing beyond loopback is selected */
} tt_interfaces;

/* The best first: the NIC that a rank at `near` takes, the others by speed and then by nearness,
 * virtual interfaces, link-local addresses, loopback. `near` may be NULL. A TUTTI_IFACE that
 * selects nothing is TUTTI_ERR_ARGUMENT, which lists what exists. */
tutti_status tt_interfaces_select(bool loopback_only, const tt_locality *near,
                                  tt_interfaces *interfaces);

/* All that are up, whatever TUTTI_IFACE says. */
tutti_status tt_interfaces_unfiltered(tt_interfaces *interfaces);

/* For dialling: NICs are not ranked, and those whose link is down count, since it may return. */
tutti_status tt_interfaces_allowed(bool loopback_only, tt_interfaces *interfaces);

/* Gives a contact without addresses this host's. If they do not all fit, loopback's still takes the
 * last entry. */
void tt_contact_set_addresses(tt_contact *contact, const tt_interfaces *interfaces);

/* This network namespace's tt_contact.netns. */
uint32_t tt_netns_id(void);

#endif
