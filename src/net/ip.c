#include "net/ip.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

static const tt_ip v4_prefix = {{[10] = 0xff, 0xff}};

tt_ip tt_ip_from_v4(const void *four_bytes)
{
    tt_ip ip = v4_prefix;
    memcpy(ip.bytes + TT_IPV4_OFFSET, four_bytes, 4);
    return ip;
}

bool tt_ip_from_socket(const struct sockaddr *address, tt_ip *ip)
{
    if (address && address->sa_family == AF_INET)
        *ip = tt_ip_from_v4((const char *)address + offsetof(struct sockaddr_in, sin_addr));
    else if (address && address->sa_family == AF_INET6)
        memcpy(ip, (const char *)address + offsetof(struct sockaddr_in6, sin6_addr), sizeof *ip);
    else
        return false;
    return true;
}

bool tt_ip_parse(const char *text, tt_ip *ip)
{
    *ip = v4_prefix;
    return inet_pton(AF_INET, text, ip->bytes + TT_IPV4_OFFSET) == 1 ||
           inet_pton(AF_INET6, text, ip->bytes) == 1;
}

bool tt_ip_share_prefix(const tt_ip *a, const tt_ip *b, int bits)
{
    int whole = bits / 8;
    return memcmp(a, b, (size_t)whole) == 0 &&
           (bits % 8 == 0 || (a->bytes[whole] ^ b->bytes[whole]) >> (8 - bits % 8) == 0);
}

bool tt_ip_equal(const tt_ip *a, const tt_ip *b)
{
    return tt_ip_share_prefix(a, b, TT_IP_BITS);
}

bool tt_ip_is_v4(const tt_ip *ip)
{
    return tt_ip_share_prefix(ip, &v4_prefix, 8 * TT_IPV4_OFFSET);
}

bool tt_ip_is_loopback(const tt_ip *ip)
{
    return tt_ip_is_v4(ip) ? ip->bytes[TT_IPV4_OFFSET] == IN_LOOPBACKNET
                           : tt_ip_equal(ip, &(tt_ip){{[15] = 1}});
}

bool tt_ip_is_link_local(const tt_ip *ip)
{
    return tt_ip_share_prefix(ip, &(tt_ip){{0xfe, 0x80}}, 10);
}

const char *tt_ip_describe(const tt_ip *ip, char text[INET6_ADDRSTRLEN])
{
    return tt_ip_is_v4(ip) ? inet_ntop(AF_INET, ip->bytes + TT_IPV4_OFFSET, text, INET6_ADDRSTRLEN)
                           : inet_ntop(AF_INET6, ip->bytes, text, INET6_ADDRSTRLEN);
}

tt_sockaddr tt_sockaddr_of(const tt_ip *ip, unsigned scope, int port)
{
    tt_sockaddr sockaddr = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)}};
    if (tt_ip_is_v4(ip)) {
        sockaddr.v4.sin_family = AF_INET;
        memcpy(&sockaddr.v4.sin_addr, ip->bytes + TT_IPV4_OFFSET, 4);
    } else {
        memcpy(&sockaddr.v6.sin6_addr, ip, sizeof *ip);
        sockaddr.v6.sin6_scope_id = tt_ip_is_link_local(ip) ? scope : 0;
    }
    return sockaddr;
}

socklen_t tt_sockaddr_bytes(const tt_sockaddr *sockaddr)
{
    return sockaddr->any.sa_family == AF_INET ? sizeof sockaddr->v4 : sizeof sockaddr->v6;
}

int tt_sockaddr_port(const tt_sockaddr *sockaddr)
{
    return ntohs(sockaddr->v4.sin_port); /* both families keep it in one place */
}

const char *tt_sockaddr_describe(const tt_sockaddr *sockaddr, char text[TT_SOCKADDR_TEXT_BYTES])
{
    tt_ip ip = {{0}};
    tt_ip_from_socket(&sockaddr->any, &ip);
    char host[INET6_ADDRSTRLEN];
    tt_ip_describe(&ip, host);
    int port = tt_sockaddr_port(sockaddr);
    if (tt_ip_is_link_local(&ip))
        snprintf(text, TT_SOCKADDR_TEXT_BYTES, "[%s%%%hu]:%d", host,
                 (unsigned short)sockaddr->v6.sin6_scope_id, port);
    else
        snprintf(text, TT_SOCKADDR_TEXT_BYTES, tt_ip_is_v4(&ip) ? "%s:%d" : "[%s]:%d", host, port);
    return text;
}
