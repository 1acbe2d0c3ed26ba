#include "support/capture.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "support/check.h"
#include "support/hosts.h"

void capture_start(capture *self, int host)
{
    hosts_enter(HOSTS_SWITCH);
    char name[IF_NAMESIZE];
    snprintf(name, sizeof name, "port%d", host);
    struct sockaddr_ll link = {AF_PACKET, htons(ETH_P_ALL), (int)if_nametoindex(name)};
    self->count = 0;
    self->socket = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (self->socket < 0)
        SKIP("this kernel has no packet sockets");
    CHECK(setsockopt(self->socket, SOL_SOCKET, SO_RCVBUF, &(int){1 << 22}, sizeof(int)) == 0);
    CHECK(link.sll_ifindex && bind(self->socket, (struct sockaddr *)&link, sizeof link) == 0);
}

static flow *flow_of(capture *self, const struct iphdr *ip, const struct tcphdr *tcp)
{
    flow *found = self->flows;
    struct sockaddr_in from = {AF_INET, tcp->source, {ip->saddr}};
    struct sockaddr_in to = {AF_INET, tcp->dest, {ip->daddr}};
    for (; found < self->flows + self->count; found++)
        if (!memcmp(&found->from, &from, sizeof from) && !memcmp(&found->to, &to, sizeof to))
            return found;
    CHECK(self->count++ < CAPTURE_FLOWS);
    *found = (flow){from, to};
    return found;
}

static void take(capture *self, const unsigned char *packet, size_t length)
{
    struct iphdr ip;
    struct tcphdr tcp;
    memcpy(&ip, packet, sizeof ip);
    if (ip.version != 4 || ip.protocol != IPPROTO_TCP)
        return;
    memcpy(&tcp, packet + (size_t)ip.ihl * 4, sizeof tcp);
    size_t headers = (size_t)(ip.ihl + tcp.doff) * 4;
    /* Refused connections carry no data, and there may be many. */
    if (length == headers && !(tcp.syn && tcp.ack))
        return;
    flow *current = flow_of(self, &ip, &tcp);
    if (tcp.syn) {
        current->first = ntohl(tcp.seq) + 1;
        flow *back = flow_of(self, &(struct iphdr){.saddr = ip.daddr, .daddr = ip.saddr},
                             &(struct tcphdr){.source = tcp.dest, .dest = tcp.source});
        back->first = ntohl(tcp.ack_seq);
        back->from_caller = true;
        return;
    }
    size_t offset = ntohl(tcp.seq) - current->first;
    CHECK(offset + length - headers <= FLOW_BYTES);
    memcpy(current->bytes + offset, packet + headers, length - headers);
    current->length = TT_MAX(current->length, offset + length - headers);
}

void capture_collect(capture *self)
{
    static unsigned char packet[IP_MAXPACKET];
    poll(&(struct pollfd){self->socket, POLLIN}, 1, 2);
    for (ssize_t length; (length = read(self->socket, packet, sizeof packet)) > 0;)
        take(self, packet, (size_t)length);
    struct tpacket_stats counts;
    CHECK(getsockopt(self->socket, SOL_PACKET, PACKET_STATISTICS, &counts,
                     &(socklen_t){sizeof counts}) == 0);
    CHECK(counts.tp_drops == 0);
}

bool capture_saw(const capture *self, const void *bytes, size_t count)
{
    for (int i = 0; i < self->count; i++)
        if (memmem(self->flows[i].bytes, self->flows[i].length, bytes, count))
            return true;
    return false;
}
