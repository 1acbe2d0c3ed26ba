#include "bootstrap/root/marker.h"

#include <unistd.h>

static tt_unix_address address_of(tt_marker marker, uint64_t root)
{
    uint64_t user = marker == TT_MARKER_ANY_ROOT ? 0 : geteuid();
    return tt_unix_address_of("root", root, (uint64_t)marker << 32 | user);
}

void tt_marker_bind(tt_descriptor *socket, tt_marker marker, uint64_t root)
{
    if (socket->number >= 0 || tt_unix_open(socket, SOCK_DGRAM) != TUTTI_OK)
        return;
    tt_unix_address address = address_of(marker, root);
    if (!tt_unix_bind(socket, &address))
        tt_descriptor_close(socket);
}

static bool is_bound(const tt_descriptor *probe, tt_marker marker, uint64_t root)
{
    tt_unix_address address = address_of(marker, root);
    return tt_unix_connect(probe, &address);
}

/* The second probe rules out this user's own root having closed between the first two. */
static bool is_another_users(const tt_descriptor *probe, uint64_t root)
{
    if (!is_bound(probe, TT_MARKER_ANY_ROOT, root) || is_bound(probe, TT_MARKER_OWN_ROOT, root))
        return false;
    return is_bound(probe, TT_MARKER_ANY_ROOT, root);
}

bool tt_markers_show_remote_ranks(uint64_t root)
{
    tt_descriptor probe = TT_DESCRIPTOR_CLOSED;
    bool shown = tt_unix_open(&probe, SOCK_DGRAM) == TUTTI_OK &&
                 (is_bound(&probe, TT_MARKER_CLIENTS, root) || is_another_users(&probe, root));
    tt_descriptor_close(&probe);
    return shown;
}
