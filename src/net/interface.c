#include "net/interface.h"

#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/system.h"
#include "base/text.h"
#include "net/filter.h"
#include "net/ip.h"
#include "net/secret.h"

static bool is_running(const struct ifaddrs *entry)
{
    return (entry->ifa_flags & (IFF_UP | IFF_RUNNING)) == (IFF_UP | IFF_RUNNING);
}

static bool read_entry(const struct ifaddrs *entry, tt_interface *item)
{
    *item = (tt_interface){0};
    if (!tt_ip_from_socket(entry->ifa_addr, &item->address))
        return false;
    snprintf(item->name, sizeof item->name, "%s", entry->ifa_name);
    item->loopback = tt_ip_is_loopback(&item->address);
    tt_ip mask;
    if (!tt_ip_from_socket(entry->ifa_netmask, &mask))
        memset(&mask, 0xff, sizeof mask);
    int first = tt_ip_is_v4(&item->address) ? TT_IPV4_OFFSET : 0;
    item->prefix = 8 * first;
    for (size_t i = (size_t)first; i < sizeof mask; i++)
        item->prefix += __builtin_popcount(mask.bytes[i]);
    return true;
}

static unsigned index_of(const struct ifaddrs *all, const char *name)
{
    for (; all; all = all->ifa_next)
        if (all->ifa_addr && all->ifa_addr->sa_family == AF_PACKET && !strcmp(all->ifa_name, name))
            return (unsigned)((const struct sockaddr_ll *)(void *)all->ifa_addr)->sll_ifindex;
    return if_nametoindex(name);
}

/* NICs are ranked only if there is a `near`. */
static int64_t score_of(const tt_interface *item, const tt_locality *near, tt_nic_set *fastest)
{
    if (item->loopback)
        return -1;
    /* Routers may carry an address on lo, but far more often other hosts have the same one. */
    if (tt_ip_is_link_local(&item->address) || strcmp(item->name, "lo") == 0)
        return 0;
    tt_nic nic;
    if (!near || !tt_nic_of_interface(item->name, &nic))
        return 1;
    tt_nic_set_offer(fastest, &nic, nic.megabits);
    return 1 + nic.megabits * TT_NIC_NEARNESS_LIMIT + tt_nic_nearness(&nic, near);
}

/* It is among those with the best score. */
static void put_first(tt_interfaces *list, const tt_nic *chosen)
{
    for (int i = 0, placed = 0; i < list->count && list->items[i].score == list->items[0].score;
         i++) {
        tt_interface item = list->items[i];
        tt_nic nic;
        if (!tt_nic_of_interface(item.name, &nic) || !tt_nic_equal(&nic, chosen))
            continue;
        memmove(&list->items[placed + 1], &list->items[placed], (size_t)(i - placed) * sizeof item);
        list->items[placed++] = item;
    }
}

/* When the list is full, the worst address other than loopback is dropped. */
static void insert(tt_interfaces *list, const tt_interface *item)
{
    if (list->count == TT_MAX_INTERFACES) {
        int worst = list->count - 1;
        while (worst > 0 && list->items[worst].loopback)
            worst--;
        if (!item->loopback && list->items[worst].score >= item->score)
            return;
        list->count--;
        memmove(&list->items[worst], &list->items[worst + 1],
                (size_t)(list->count - worst) * sizeof *item);
    }
    int at = list->count++;
    for (; at > 0 && list->items[at - 1].score < item->score; at--)
        list->items[at] = list->items[at - 1];
    list->items[at] = *item;
}

static tutti_status fail_listing(const struct ifaddrs *all, const char *setting)
{
    char buffer[TT_ERROR_BYTES];
    tt_text text = tt_text_start(buffer, sizeof buffer);
    for (; all; all = all->ifa_next) {
        tt_interface item;
        char host[INET6_ADDRSTRLEN];
        if (read_entry(all, &item))
            tt_text_add(&text, "%s%s %s/%d%s", text.length ? ", " : "", item.name,
                        tt_ip_describe(&item.address, host),
                        item.prefix - (tt_ip_is_v4(&item.address) ? 8 * TT_IPV4_OFFSET : 0),
                        is_running(all) ? "" : " (down)");
    }
    const char *existing = text.length ? buffer : "no address";
    if (!setting)
        return TT_FAIL(TUTTI_ERR_SYSTEM, "no network interface is up; this host has %s", existing);
    return TT_FAIL(TUTTI_ERR_ARGUMENT,
                   "TUTTI_IFACE=%.200s selects no interface that is up; this host has %s", setting,
                   existing);
}

/* Without `near`, it is for dialling. */
static tutti_status gather(bool loopback_only, const char *setting, const tt_locality *near,
                           tt_interfaces *list)
{
    setting = loopback_only ? "lo" : setting;
    tt_filter filter;
    TT_TRY(tt_filter_parse(setting ? setting : "", &filter));
    bool only_lo = tt_filter_is_loopback(&filter);
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return TT_FAIL_SYSTEM("cannot list the network interfaces");
    list->count = 0;
    tt_nic_set fastest = {0};
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        tt_interface item;
        if (!read_entry(entry, &item) || !tt_filter_matches(&filter, item.name, &item.address) ||
            (near && !is_running(entry)) || (only_lo && !item.loopback))
            continue;
        item.index = index_of(all, item.name);
        item.score = score_of(&item, near, &fastest);
        insert(list, &item);
    }
    if (fastest.count > 1)
        put_first(list, tt_nic_set_choose(&fastest, near));
    list->nics = fastest.count;
    list->everything = filter.count == 0;
    list->loopback_only = list->count > 0 && list->items[0].loopback;
    bool by_setting = !loopback_only && !list->everything;
    tutti_status status = list->count ? TUTTI_OK : fail_listing(all, by_setting ? setting : NULL);
    freeifaddrs(all);
    return status;
}

tutti_status tt_interfaces_select(bool loopback_only, const tt_locality *near,
                                  tt_interfaces *interfaces)
{
    return gather(loopback_only, getenv("TUTTI_IFACE"), near ? near : &(tt_locality){0},
                  interfaces);
}

tutti_status tt_interfaces_unfiltered(tt_interfaces *interfaces)
{
    return gather(false, NULL, &(tt_locality){0}, interfaces);
}

tutti_status tt_interfaces_allowed(bool loopback_only, tt_interfaces *interfaces)
{
    return gather(loopback_only, getenv("TUTTI_IFACE"), NULL, interfaces);
}

uint32_t tt_netns_id(void)
{
    struct {
        char boot[40];
        uint64_t space;
    } info = {{0}};
    struct stat space;
    if (!tt_file_read(info.boot, sizeof info.boot, "/proc/sys/kernel/random/boot_id") ||
        stat("/proc/thread-self/ns/net", &space) != 0)
        return 0;
    info.space = space.st_ino;
    uint32_t netns = (uint32_t)tt_secret_digest(&(tt_secret){{0}}, "netns", &info, sizeof info);
    return netns ? netns : 1;
}

void tt_contact_set_addresses(tt_contact *contact, const tt_interfaces *interfaces)
{
    contact->netns = tt_netns_id();
    for (int i = 0; i < interfaces->count; i++) {
        const tt_interface *item = &interfaces->items[i];
        if (contact->count < TT_CONTACT_ADDRESSES)
            contact->addresses[contact->count++] = item->address;
        else if (item->loopback)
            contact->addresses[contact->count - 1] = item->address;
        if (item->loopback)
            break;
    }
}
