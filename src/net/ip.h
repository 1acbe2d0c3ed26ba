/* Addresses of both families, in one form. */
#ifndef TT_NET_IP_H
#define TT_NET_IP_H

#include <netinet/in.h>

#include "net/contact.h"
#include "net/socket.h"

#define TT_IPV4_OFFSET 12
#define TT_IP_BITS 128

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} tt_sockaddr;

tt_ip tt_ip_from_v4(const void *four_bytes);

/* False for NULL and for other families. */
bool tt_ip_from_socket(const struct sockaddr *address, tt_ip *ip);
bool tt_ip_parse(const char *text, tt_ip *ip);

bool tt_ip_is_v4(const tt_ip *ip);
bool tt_ip_is_loopback(const tt_ip *ip);
bool tt_ip_is_link_local(const tt_ip *ip); /* IPv6's, which means nothing without an interface */
bool tt_ip_share_prefix(const tt_ip *a, const tt_ip *b, int bits);
bool tt_ip_equal(const tt_ip *a, const tt_ip *b);
const char *tt_ip_describe(const tt_ip *ip, char text[INET6_ADDRSTRLEN]);

/* `scope` is an interface's index, and counts only for a link-local address. */
tt_sockaddr tt_sockaddr_of(const tt_ip *ip, unsigned scope, int port);
socklen_t tt_sockaddr_bytes(const tt_sockaddr *sockaddr);
int tt_sockaddr_port(const tt_sockaddr *sockaddr);
const char *tt_sockaddr_describe(const tt_sockaddr *sockaddr, char text[TT_SOCKADDR_TEXT_BYTES]);

#endif
