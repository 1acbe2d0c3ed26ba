/* A network may deliver frames in any order. A credit that overtakes a RESUME makes room for new
 * messages, which that RESUME must not be taken to acknowledge. */
#include "support/check.h"
#include "transport/remote_state.h"

#define CONSUMED 16

/* One end of a pair, whose network only collects what is posted. */
typedef struct {
    tt_remote remote;
    tt_remote_pair *pair;
    tt_remote_frame frames[4 * TT_REMOTE_WINDOW];
    int count;
} end;

static end sender, receiver;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name. */
void __wrap_tt_remote_note_reconnect(tt_remote_pair *pair, uint64_t bytes);

/* These ends have no log and no counters. */
void __wrap_tt_remote_note_reconnect(tt_remote_pair *pair, uint64_t bytes)
{
    CHECK(pair && bytes <= UINT64_C(8) * CONSUMED);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void collect(tt_network *network, tt_send_request *request)
{
    end *self = (end *)network;
    self->frames[self->count++] = request->frame;
    tt_remote_finish(&self->remote, request);
}

static tt_remote_lane *open_end(end *self)
{
    static const tt_network_ops ops = {.post = collect};
    static tt_peer_entry peer = {.state = TT_PEER_JOINED};
    static const tt_team team = {.entries = &peer, .size = 1};
    self->remote = (tt_remote){.team = &team,
                               .ops = &ops,
                               .network = (tt_network *)self,
                               .message_bytes = 64,
                               .pairs = &self->pair};
    return tt_remote_lane_to(&self->remote, TT_LANE_TRANSFER, 0);
}

static void deliver(end *to, const tt_remote_frame *frame)
{
    void *buffer;
    if (tt_remote_admit(&to->remote, 0, frame, &buffer))
        tt_remote_deliver(&to->remote, 0, frame);
}

static int fill_window(tt_remote_lane *lane)
{
    int count = 0;
    for (; tt_remote_has_room(lane, 8); count++) {
        memset(tt_remote_begin(lane, 8, NULL, true), 0, 8);
        tt_remote_post(lane, 1, 0);
    }
    return count;
}

int main(void)
{
    tt_remote_lane *out = open_end(&sender);
    tt_remote_lane *in = open_end(&receiver);
    CHECK(fill_window(out) == TT_REMOTE_WINDOW);
    tt_remote_restart(&sender.remote, 0);
    for (int i = 0; i < TT_REMOTE_WINDOW; i++)
        deliver(&receiver, &sender.frames[i]);
    tt_remote_restart(&receiver.remote, 0);
    deliver(&receiver, &sender.frames[TT_REMOTE_WINDOW]);
    for (int i = 0; i < CONSUMED; i++)
        tt_remote_consume(in);
    CHECK(receiver.count == 2 && receiver.frames[0].type == TT_REMOTE_RESUME);

    sender.count = 0;
    deliver(&sender, &receiver.frames[1]);
    CHECK(fill_window(out) == CONSUMED);
    deliver(&sender, &receiver.frames[0]);
    int sent = 0;
    for (int i = 0; i < sender.count; i++)
        sent += sender.frames[i].type == TT_REMOTE_MESSAGE;
    CHECK(sent == CONSUMED);
    return 0;
}
