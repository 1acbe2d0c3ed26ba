#include "net/dial_target.h"

#include <string.h>
#include <unistd.h>

#include "base/signature.h"
#include "net/interface.h"

#define REMEMBERED_ANSWERS 2048
#define SCOPES_PER_ADDRESS 4

typedef struct {
    uint64_t key;
    tt_sockaddr sockaddr;
} answer;

/* Where a host last answered, and where it did for contacts that begin with a certain address. */
static answer last_answers[REMEMBERED_ANSWERS];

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
static bool is_reached_from(const tt_sockaddr *sockaddr, const tt_sockaddr *expected)
{
    int probe = socket(sockaddr->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    tt_sockaddr source = {0};
    socklen_t length = sizeof source;
    bool same = connect(probe, &sockaddr->any, tt_sockaddr_bytes(sockaddr)) == 0 &&
                getsockname(probe, &source.any, &length) == 0 && same_host(&source, expected);
    close(probe);
    return same;
}

static bool is_own(const tt_sockaddr *sockaddr)
{
    return is_reached_from(sockaddr, sockaddr);
}

/* A host's ranks list different NICs first, and one's answer must not draw the others' dials. */
static uint64_t key_of_nic(const tt_contact *contact)
{
    uint64_t words[2];
    memcpy(words, contact->addresses[0].bytes, sizeof words);
    return tt_mix(tt_mix(tt_mix(contact->netns) + words[0]) + words[1]);
}

static bool has_answered(uint64_t key, const tt_sockaddr *sockaddr)
{
    const answer *last = &last_answers[key % REMEMBERED_ANSWERS];
    return last->key == key && same_host(&last->sockaddr, sockaddr);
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
    tt_dial_target target = {tt_sockaddr_of(address, scope, self->contact->port)};
    target.is_first_choice = tt_ip_equal(address, &self->contact->addresses[0]);
    preference rank = preference_of(self, address);
    if (rank == LOOPBACK && self->is_remote)
        target.skip_reason = "another host's loopback";
    else if (rank != LOOPBACK && self->loopback_only)
        target.skip_reason = "only loopback is selected (TUTTI_IFACE)";
    else if (rank == LINK_LOCAL && scope == 0)
        target.skip_reason = "no interface here has a link-local address";
    else if (self->is_remote && is_own(&target.address))
        target.skip_reason = "this host has the same address";
    if (target.skip_reason) {
        rank = SKIPPED;
    } else if (self->is_remote) {
        if (has_answered(key_of_nic(self->contact), &target.address))
            rank = HAS_ANSWERED;
        target.has_answered =
            rank == HAS_ANSWERED || has_answered(self->contact->netns, &target.address);
    }
    add(self, target, rank);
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

/* With several NICs on one subnet, the kernel sends through the first, unless a socket has
 * another's address and the host routes by source. Some networks drop such packets, so a plain try
 * follows. */
static void prefer_source(selection *self, const tt_ip *source)
{
    tt_dial_targets *targets = self->targets;
    const tt_ip *wanted = &self->contact->addresses[0];
    tt_sockaddr to = tt_sockaddr_of(wanted, 0, self->contact->port);
    tt_sockaddr from = tt_sockaddr_of(source, 0, 0);
    bool on_subnet = false;
    for (int i = 0; i < self->allowed.count; i++)
        on_subnet |= tt_ip_equal(&self->allowed.items[i].address, source) &&
                     tt_ip_share_prefix(wanted, source, self->allowed.items[i].prefix);
    if (!on_subnet || !self->is_remote || tt_ip_is_link_local(source) || targets->count == 0 ||
        targets->count == TT_MAX_DIAL_TARGETS || targets->items[0].skip_reason ||
        !targets->items[0].is_first_choice || is_reached_from(&to, &from))
        return;
    memmove(targets->items + 1, targets->items, (size_t)targets->count++ * sizeof *targets->items);
    targets->items[0].binds = true;
}

tutti_status tt_dial_targets_select(const tt_contact *contact, bool loopback_only,
                                    const tt_ip *source, tt_dial_targets *targets)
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
    prefer_source(&self, source);
    return TUTTI_OK;
}

static void remember(uint64_t key, const tt_dial_target *target)
{
    last_answers[key % REMEMBERED_ANSWERS] = (answer){key, target->address};
}

void tt_dial_target_remember(const tt_contact *contact, const tt_dial_target *target,
                             bool first_choice_responded)
{
    remember(contact->netns, target);
    /* If a service opens in the middle of a dial, any address may win. Only silence is a reason to
     * pass its own NIC over from now on. */
    if (target->is_first_choice || !first_choice_responded)
        remember(key_of_nic(contact), target);
}
