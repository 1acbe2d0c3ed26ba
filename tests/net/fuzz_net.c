/* libFuzzer target for all that the network layer decodes. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net/filter.h"
#include "net/handshake.h"
#include "net/socket_internal.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void fuzz_message(const uint8_t *bytes, size_t count)
{
    tt_auth_message message;
    int missing = tt_auth_decode(bytes, count, &message);
    require(missing < 0 || count + (size_t)missing <= TT_AUTH_MAX_BYTES);
    unsigned char again[TT_AUTH_MAX_BYTES];
    if (missing == 0)
        require(tt_auth_encode(&message, again) == count && memcmp(again, bytes, count) == 0);
}

static void fuzz_contact(const uint8_t *bytes, size_t count)
{
    tt_contact contact, again;
    if (!tt_contact_unpack(bytes, count, &contact))
        return;
    unsigned char packed[sizeof contact];
    tt_contact_pack(&contact, packed, sizeof packed);
    require(tt_contact_unpack(packed, sizeof packed, &again));
    require(memcmp(&contact, &again, sizeof contact) == 0);
    tt_contact_describe(&contact, (char[TT_CONTACT_TEXT_BYTES]){0});
}

static void fuzz_filter(const uint8_t *bytes, size_t count)
{
    char *text = strndup((const char *)bytes, count);
    tt_filter filter;
    if (text && tt_filter_parse(text, &filter) == TUTTI_OK)
        tt_filter_matches(&filter, "eth0", &(tt_ip){{0xfd}});
    free(text);
}

/* The bytes are all that the other end sends, and must prove nothing. */
static void fuzz_handshake(const uint8_t *bytes, size_t count, bool as_client)
{
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(write(ends[1], bytes, count) == (ssize_t)count);
    tt_socket socket = {.descriptor.number = ends[0]};
    tt_secret secret = {{0}};
    tt_handshake handshake;
    if (as_client)
        tt_handshake_connect(&handshake, &socket, 1, &secret, false,
                             (uint8_t[TT_GREETING_BYTES]){0});
    else
        tt_handshake_accept(&handshake, &socket);
    tt_handshake_state state = tt_handshake_continue(&handshake);
    if (state == TT_HANDSHAKE_NAMED &&
        tt_handshake_answer(&handshake, &secret, false) == TT_HANDSHAKE_WAITING)
        state = tt_handshake_continue(&handshake);
    require(!handshake.proven && state != TT_HANDSHAKE_DONE && state != TT_HANDSHAKE_MISMATCH);
    close(ends[0]);
    close(ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    fuzz_message(bytes, count);
    fuzz_contact(bytes, count);
    fuzz_filter(bytes, count);
    fuzz_handshake(bytes, count, false);
    fuzz_handshake(bytes, count, true);
    return 0;
}
