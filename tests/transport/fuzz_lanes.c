#include "transport/fuzz_lanes.h"

#include <string.h>

#define MESSAGE_BYTES ((size_t)32 << 10)
#define DUE_TAG 7

tt_peer_state tt_team_state(const tt_team *team, int rank)
{
    (void)team, (void)rank;
    return TT_PEER_JOINED;
}

void tt_remote_break(tt_remote *remote, int peer, const char *format, ...)
{
    (void)peer, (void)format;
    ((fuzz_lanes *)remote)->broken = true;
}

/* `network` is really the lanes. */
static void post(tt_network *network, tt_send_request *request)
{
    tt_remote_finish((tt_remote *)network, request);
}

void fuzz_lanes_open(fuzz_lanes *lanes)
{
    static const tt_network_ops ops = {.post = post};
    *lanes = (fuzz_lanes){{.ops = &ops,
                           .network = (tt_network *)lanes,
                           .message_bytes = MESSAGE_BYTES,
                           .pairs = lanes->pairs}};
}

static void execute(tt_remote_lane *lane, char *place)
{
    static char copy[MESSAGE_BYTES];
    for (const tt_message_in *message;
         (message = tt_remote_expect(lane, DUE_TAG, FUZZ_DUE_BYTES, place));
         tt_remote_consume(lane)) {
        if (message->tag == DUE_TAG && message->bytes != FUZZ_DUE_BYTES)
            abort();
        memcpy(copy, message->data, message->bytes);
        if (lane->sent - lane->freed > TT_REMOTE_WINDOW)
            abort();
        if (!tt_remote_has_room(lane, 0))
            continue;
        tt_remote_begin(lane, 0, NULL, true);
        tt_remote_post(lane, 0, 0);
    }
}

void fuzz_lanes_execute(fuzz_lanes *lanes)
{
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++)
        execute(tt_remote_lane_to(&lanes->remote, kind, FUZZ_PEER), lanes->places[kind]);
}

void fuzz_lanes_close(fuzz_lanes *lanes)
{
    tt_slot_pool_free(&lanes->remote.pool);
    free(lanes->pairs[FUZZ_PEER]);
}
