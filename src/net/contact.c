#include "net/contact.h"

#include <endian.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "net/ip.h"

typedef struct {
    uint64_t service;
    uint32_t netns;
    uint16_t port;
    uint8_t count;
    uint8_t v4_mask; /* bit i: address i is IPv4 */
} packed_header;

_Static_assert(sizeof(packed_header) == TT_CONTACT_HEADER_BYTES, "no padding");
_Static_assert(TT_CONTACT_ADDRESSES <= 8, "a bit for each address");

void tt_contact_pack(const tt_contact *contact, unsigned char *bytes, size_t capacity)
{
    packed_header header = {htole64(contact->service), htole32(contact->netns),
                            htole16(contact->port)};
    memset(bytes, 0, capacity);
    size_t used = sizeof header;
    for (int i = 0; i < contact->count; i++) {
        bool v4 = tt_ip_is_v4(&contact->addresses[i]);
        size_t length = v4 ? 4 : sizeof(tt_ip);
        if (used + length > capacity)
            continue;
        memcpy(bytes + used, contact->addresses[i].bytes + sizeof(tt_ip) - length, length);
        used += length;
        header.v4_mask |= v4 << header.count++;
    }
    memcpy(bytes, &header, sizeof header);
}

bool tt_contact_unpack(const unsigned char *bytes, size_t capacity, tt_contact *contact)
{
    packed_header header;
    if (capacity < sizeof header)
        return false;
    memcpy(&header, bytes, sizeof header);
    if (header.count > TT_CONTACT_ADDRESSES || header.v4_mask >> header.count != 0)
        return false;
    *contact = (tt_contact){le64toh(header.service), le32toh(header.netns), le16toh(header.port),
                            header.count};
    size_t used = sizeof header;
    for (int i = 0; i < header.count; i++) {
        bool v4 = header.v4_mask >> i & 1;
        size_t length = v4 ? 4 : sizeof(tt_ip);
        if (used + length > capacity)
            return false;
        if (v4)
            contact->addresses[i] = tt_ip_from_v4(bytes + used);
        else
            memcpy(&contact->addresses[i], bytes + used, length);
        used += length;
    }
    return true;
}

static void add_address(tt_contact *contact, const tt_ip *address)
{
    for (int i = 0; i < contact->count; i++)
        if (tt_ip_equal(&contact->addresses[i], address))
            return;
    if (contact->count < TT_CONTACT_ADDRESSES)
        contact->addresses[contact->count++] = *address;
}

tutti_status tt_contact_resolve(const char *host, int port, uint64_t service, tt_contact *contact)
{
    if (port < 1 || port > UINT16_MAX)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "port %d is not between 1 and 65535", port);
    char name[NI_MAXHOST] = "";
    sscanf(host + strspn(host, " \t["), "%1024[^] \t\n]", name);
    struct addrinfo *found;
    int code = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code == EAI_SYSTEM)
        return TT_FAIL_SYSTEM("cannot look up the host \"%s\"", host);
    if (code != 0)
        return TT_FAIL(code == EAI_NONAME ? TUTTI_ERR_ARGUMENT : TUTTI_ERR_SYSTEM,
                       "cannot look up the host \"%s\": %s", host, gai_strerror(code));
    *contact = (tt_contact){.service = service, .port = (uint16_t)port};
    tt_ip address;
    for (const struct addrinfo *item = found; item; item = item->ai_next)
        if (tt_ip_from_socket(item->ai_addr, &address))
            add_address(contact, &address);
    freeaddrinfo(found);
    return TUTTI_OK;
}

const char *tt_contact_describe(const tt_contact *contact, char text[TT_CONTACT_TEXT_BYTES])
{
    tt_text out = tt_text_start(text, TT_CONTACT_TEXT_BYTES);
    char host[INET6_ADDRSTRLEN];
    for (int i = 0; i < contact->count; i++)
        tt_text_add(&out, "%s%s", i ? ", " : "", tt_ip_describe(&contact->addresses[i], host));
    tt_text_add(&out, "%s port %d", contact->count ? "" : "no address,", contact->port);
    return text;
}

tt_contact tt_contact_spare(tt_contact contact, int spare)
{
    contact.port = (uint16_t)(contact.port + spare);
    contact.service += 2 * (uint64_t)spare; /* names are odd */
    return contact;
}
