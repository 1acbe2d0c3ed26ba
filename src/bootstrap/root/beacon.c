#include "bootstrap/root/beacon.h"

#include <unistd.h>

static tt_unix_address address_of(tt_beacon beacon, uint64_t desk)
{
    uint64_t user = beacon == TT_BEACON_ANY_DESK ? 0 : geteuid();
    return tt_unix_address_of("desk", desk, (uint64_t)beacon << 32 | user);
}

void tt_beacon_bind(tt_descriptor *socket, tt_beacon beacon, uint64_t desk)
{
    if (socket->number >= 0 || tt_unix_open(socket, SOCK_DGRAM) != TUTTI_OK)
        return;
    tt_unix_address address = address_of(beacon, desk);
    if (!tt_unix_bind(socket, &address))
        tt_descriptor_close(socket);
}

static bool is_bound(const tt_descriptor *probe, tt_beacon beacon, uint64_t desk)
{
    tt_unix_address address = address_of(beacon, desk);
    return tt_unix_connect(probe, &address);
}

/* The second look rules out this user's own desk, closing in between. */
static bool is_another_users(const tt_descriptor *probe, uint64_t desk)
{
    if (!is_bound(probe, TT_BEACON_ANY_DESK, desk) || is_bound(probe, TT_BEACON_OWN_DESK, desk))
        return false;
    return is_bound(probe, TT_BEACON_ANY_DESK, desk);
}

bool tt_beacons_show_others(uint64_t desk)
{
    tt_descriptor probe = TT_DESCRIPTOR_CLOSED;
    bool shown = tt_unix_open(&probe, SOCK_DGRAM) == TUTTI_OK &&
                 (is_bound(&probe, TT_BEACON_CALLERS, desk) || is_another_users(&probe, desk));
    tt_descriptor_close(&probe);
    return shown;
}
