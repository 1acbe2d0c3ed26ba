#include "net/dial_target.h"

#include <string.h>
#include <unistd.h>

#include "net/interface.h"

#define REMEMBERED_HOSTS 256
#define SCOPES_PER_ADDRESS 4

static struct {
    uint32_t netns;
    tt_sockaddr sockaddr;
} last_answers[REMEMBERED_HOSTS];

typedef enum { HAS_ANSWERED, LOOPBACK, ON_LINK, ROUTED, LINK_LOCAL, SKIPPED } preference;

typedef struct {
    const tt_contact *contact;
    tt_interfaces allowed;
    bool loopback_only;
    bool is_remote; /* the contact is known to be from another network namespace */
    tt_dial_targets *targets;
    preference preferences[TT_MAX_DIAL_TARGETS];
} selection;

static bool same_host(const tt_sockaddr *a, const tt_sockaddr *b)
{
    tt_ip first, second;
    return tt_ip_from_socket(&a->any, &first) && tt_ip_from_socket(&b->any, &second) &&
           tt_ip_equal(&first, &second) &&
           (!tt_ip_is_link_local(&first) || a->v6.sin6_scope_id == b->v6.sin6_scope_id);
}

/* Connecting a datagram socket sends nothing, but shows which source the kernel would use. */
static bool is_own(const tt_sockaddr *sockaddr)
{
    int probe = socket(sockaddr->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    tt_sockaddr source = {0};
    socklen_t length = sizeof source;
    bool own = connect(probe, &sockaddr->any, tt_sockaddr_bytes(sockaddr)) == 0 &&
               getsockname(probe, &source.any, &length) == 0 && same_host(&source, sockaddr);
    close(probe);
    return own;
}

static void add(selection *self, tt_dial_target target, preference rank)
{
    tt_dial_targets *targets = self->targets;
    for (int i = 0; i < targets->count; i++)
        if (same_host(&targets->items[i].address, &target.address))
            return;
    if (targets->count == TT_MAX_DIAL_TARGETS)
        return;
    int at = targets->count++;
    for (; at > 0 && self->preferences[at - 1] > rank; at--) {
        targets->items[at] = targets->items[at - 1];
        self->preferences[at] = self->preferences[at - 1];
    }
    targets->items[at] = target;
    self->preferences[at] = rank;
}

static preference preference_of(const selection *self, const tt_ip *address)
{
    if (tt_ip_is_loopback(address))
        return LOOPBACK;
    if (tt_ip_is_link_local(address))
        return LINK_LOCAL;
    for (int i = 0; i < self->allowed.count; i++) {
        const tt_interface *item = &self->allowed.items[i];
        if (tt_ip_share_prefix(address, &item->address, item->prefix))
            return ON_LINK;
    }
    return ROUTED;
}

static void consider(selection *self, const tt_ip *address, unsigned scope)
{
    uint32_t netns = self->contact->netns;
    tt_dial_target target = {tt_sockaddr_of(address, scope, self->contact->port)};
    preference rank = preference_of(self, address);
    if (rank == LOOPBACK && self->is_remote)
        target.skip_reason = "another host's loopback";
    else if (rank != LOOPBACK && self->loopback_only)
        target.skip_reason = "only loopback is selected (TUTTI_IFACE)";
    else if (rank == LINK_LOCAL && scope == 0)
        target.skip_reason = "no interface here has a link-local address";
    else if (self->is_remote && is_own(&target.address))
        target.skip_reason = "this host has the same address";
    else
        target.has_answered =
            self->is_remote && last_answers[netns % REMEMBERED_HOSTS].netns == netns &&
            same_host(&last_answers[netns % REMEMBERED_HOSTS].sockaddr, &target.address);
    add(self, target, target.skip_reason ? SKIPPED : target.has_answered ? HAS_ANSWERED : rank);
}

/* A link-local address does not say which link it is on. */
static void consider_on_each_link(selection *self, const tt_ip *address)
{
    int scopes = 0;
    for (int i = 0; i < self->allowed.count && scopes < SCOPES_PER_ADDRESS; i++)
        if (tt_ip_is_link_local(&self->allowed.items[i].address)) {
            consider(self, address, self->allowed.items[i].index);
            scopes++;
        }
    if (scopes == 0)
        consider(self, address, 0);
}

static int count_own_addresses(const tt_contact *contact)
{
    int own = 0;
    for (int i = 0; i < contact->count; i++) {
        tt_sockaddr sockaddr = tt_sockaddr_of(&contact->addresses[i], 0, contact->port);
        own += tt_ip_is_loopback(&contact->addresses[i]) || is_own(&sockaddr);
    }
    return own;
}

/* Link-local addresses, which a host's own name often has too, show nothing either way. */
bool tt_contact_is_local(const tt_contact *contact)
{
    if (contact->netns != 0)
        return contact->netns == tt_netns_id();
    int routable = 0;
    for (int i = 0; i < contact->count; i++)
        routable += !tt_ip_is_link_local(&contact->addresses[i]);
    return routable > 0 && count_own_addresses(contact) == routable;
}

/* A name may give an address of this host, such as 127.0.1.1, where TUTTI_IFACE lets nothing
 * listen. The service then has the addresses that it would have in this process. */
static void consider_own_addresses(selection *self)
{
    for (int i = 0; i < self->allowed.count; i++) {
        const tt_interface *item = &self->allowed.items[i];
        if (item->loopback || (i == 0 && !self->allowed.everything))
            consider(self, &item->address, item->index);
        if (item->loopback)
            break;
    }
}

tutti_status tt_dial_targets_select(const tt_contact *contact, bool loopback_only,
                                    tt_dial_targets *targets)
{
    selection self = {.contact = contact, .targets = targets};
    TT_TRY(tt_interfaces_allowed(loopback_only, &self.allowed));
    self.loopback_only = self.allowed.loopback_only && !self.allowed.everything;
    uint32_t here = contact->netns ? tt_netns_id() : 0;
    self.is_remote = here != 0 && here != contact->netns;
    targets->count = 0;
    if (contact->port == 0)
        return TUTTI_OK;
    if (contact->netns == 0 ? count_own_addresses(contact) > 0
                            : !self.is_remote && self.loopback_only)
        consider_own_addresses(&self);
    for (int i = 0; i < TT_MIN(contact->count, TT_CONTACT_ADDRESSES); i++) {
        if (tt_ip_is_link_local(&contact->addresses[i]))
            consider_on_each_link(&self, &contact->addresses[i]);
        else
            consider(&self, &contact->addresses[i], 0);
    }
    return TUTTI_OK;
}

void tt_dial_target_remember(const tt_contact *contact, const tt_dial_target *target)
{
    last_answers[contact->netns % REMEMBERED_HOSTS].netns = contact->netns;
    last_answers[contact->netns % REMEMBERED_HOSTS].sockaddr = target->address;
}
