#include "transport/fuzz_lanes.h"

#include <string.h>

#include "base/log.h"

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

void tt_remote_note_closed(tt_remote *remote, int peer)
{
    remote->pairs[peer]->has_closed = true;
}

void tt_remote_note_reconnect(tt_remote_pair *pair, uint64_t resent_bytes)
{
    (void)pair, (void)resent_bytes;
}

void tt_remote_notify(tt_remote *remote)
{
    (void)remote;
}

void tt_log(tt_log_level level, int rank, const char *format, ...)
{
    (void)level, (void)rank, (void)format;
}

/* `network` is really the lanes. A message holds its number, whenever it is sent. */
static void post(tt_network *network, tt_send_request *request)
{
    const tt_remote_frame *frame = &request->frame;
    if (frame->type == TT_REMOTE_MESSAGE &&
        memcmp(request->data, &frame->number, frame->bytes) != 0)
        abort();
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
        if (lane->pair->is_resuming || !tt_remote_has_room(lane, 0))
            continue;
        uint32_t number = lane->sent;
        tt_remote_begin(lane, sizeof number, &number, true);
        tt_remote_post(lane, 0, 0);
        if (!tt_remote_zcopy_is_done(lane))
            abort();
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
