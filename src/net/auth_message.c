#include "net/auth_message.h"

#include <string.h>

static const char magic[TT_AUTH_HEADER_BYTES - 1] = {'\x89', 't', 'u', 't', 't', 'i', '\n'};

/* Each type carries one run of tt_auth_message's fields. */
static const struct {
    size_t offset;
    size_t bytes;
} bodies[TT_AUTH_TYPE_LIMIT] = {
    [TT_AUTH_HELLO] = {offsetof(tt_auth_message, hello), sizeof(tt_auth_hello)},
    [TT_AUTH_CHALLENGE] = {offsetof(tt_auth_message, hello), sizeof(tt_auth_hello)},
    [TT_AUTH_CLIENT_PROOF] = {offsetof(tt_auth_message, signature), TT_SIGNATURE_BYTES},
    [TT_AUTH_SERVICE_PROOF] = {offsetof(tt_auth_message, signature), TT_SIGNATURE_BYTES},
    [TT_AUTH_GREETING] = {offsetof(tt_auth_message, greeting),
                          TT_GREETING_BYTES + TT_SIGNATURE_BYTES},
};

size_t tt_auth_encode(const tt_auth_message *message, unsigned char bytes[TT_AUTH_MAX_BYTES])
{
    memcpy(bytes, magic, sizeof magic);
    bytes[sizeof magic] = (unsigned char)message->type;
    memcpy(bytes + TT_AUTH_HEADER_BYTES, (const char *)message + bodies[message->type].offset,
           bodies[message->type].bytes);
    return TT_AUTH_HEADER_BYTES + bodies[message->type].bytes;
}

int tt_auth_decode(const unsigned char *bytes, size_t count, tt_auth_message *message)
{
    if (memcmp(bytes, magic, TT_MIN(count, sizeof magic)) != 0)
        return -1;
    if (count < TT_AUTH_HEADER_BYTES)
        return (int)(TT_AUTH_HEADER_BYTES - count);
    unsigned type = bytes[sizeof magic];
    if (type < TT_AUTH_HELLO || type >= TT_AUTH_TYPE_LIMIT)
        return -1;
    size_t length = TT_AUTH_HEADER_BYTES + bodies[type].bytes;
    if (count != length)
        return count < length ? (int)(length - count) : -1;
    *message = (tt_auth_message){(tt_auth_type)type};
    memcpy((char *)message + bodies[type].offset, bytes + TT_AUTH_HEADER_BYTES, bodies[type].bytes);
    return 0;
}
