/* One rank's lanes to the ranks of other machines, with the same rules as those in shared memory.
 *
 * A lane holds TT_REMOTE_WINDOW messages. Every frame says how many its sender has consumed. A
 * reader with nothing to send uses a credit frame for that, after half a window. So whatever is
 * sent can be read off the network at once, and no lane holds up another.
 * tests/transport/credits.pml is a model of this.
 *
 * Every frame also acknowledges the messages that have arrived. See remote_resend.c. */
#ifndef TT_TRANSPORT_REMOTE_H
#define TT_TRANSPORT_REMOTE_H

#include "stats/totals.h"
#include "transport/network.h"

typedef struct tt_remote_lane tt_remote_lane; /* one kind of lane to one peer, in both directions */

/* Publishes this rank's endpoint address. `near` is as in tt_network_options. */
tutti_status tt_remote_open(const tt_team *team, const tt_settings *settings, const char *near,
                            size_t message_bytes, tt_remote **result);
void tt_remote_close(tt_remote *remote);

tt_network_costs tt_remote_costs(const tt_remote *remote);
tt_via tt_remote_via(const tt_remote *remote);

/* See tt_transport_flush. */
void tt_remote_flush(tt_remote *remote);

/* Any thread: how often connections were made again, and the bytes that were then sent again. */
tt_total tt_remote_reconnects(const tt_remote *remote);

/* All that follows is used between these two. Once the communicator has failed, leaving ends all
 * use of the caller's buffers. */
void tt_remote_enter(tt_remote *remote);
void tt_remote_leave(tt_remote *remote);

/* As in tt_network_ops, but only what moves in the lanes of calls counts. */
bool tt_remote_progress(tt_remote *remote, int awaited);

/* True if the thread may sleep: new work on the network will then wake it. */
bool tt_remote_may_sleep(tt_remote *remote);

/* Whether anything that was sent, credits included, may not have reached its peer yet. */
bool tt_remote_is_sending(tt_remote *remote);

/* As in tt_network_ops, for any transport. */
const char *tt_remote_gpudirect_obstacle(tt_remote *remote, const char *gpu);
tutti_status tt_remote_add_memory(tt_remote *remote, const tt_network_memory *memory);
bool tt_remote_remove_memory(tt_remote *remote);
tt_gpudirect tt_remote_gpudirect_to(tt_remote *remote, int peer);

/* ---- Lanes. A failure is raised on the team, and looks like a lane that is not ready. ---- */

/* Made on first use. NULL if memory is short. */
tt_remote_lane *tt_remote_lane_to(tt_remote *remote, tt_lane_kind kind, int peer);

typedef struct {
    const void *data;
    uint64_t tag;
    uint32_t fusion_key;
    uint32_t bytes;
} tt_message_in;

/* The next message, or NULL until it has come. One whose tag matches is sure to have this size.
 * One with this very tag that has not begun to arrive goes straight to `place`, unless that is
 * NULL. */
const tt_message_in *tt_remote_expect(tt_remote_lane *lane, uint64_t tag, size_t bytes,
                                      void *place);

/* After tt_remote_expect has found it. */
const tt_message_in *tt_remote_message(const tt_remote_lane *lane);
void tt_remote_consume(tt_remote_lane *lane);

bool tt_remote_has_room(tt_remote_lane *lane, size_t bytes);

/* After tt_remote_has_room: starts a message, and returns where to write it. Returns NULL if
 * `zcopy` is given, which is then sent in place. `whole` is as in tt_send_request. */
void *tt_remote_begin(tt_remote_lane *lane, size_t bytes, const void *zcopy, bool whole);
void tt_remote_post(tt_remote_lane *lane, uint64_t tag, uint32_t fusion_key);

/* True once the caller may change the buffers that it gave as `zcopy`. */
bool tt_remote_zcopy_is_done(tt_remote_lane *lane);

/* A peer to which sends of this kind are pending, or -1. Only `peer` counts, unless it is
 * TT_EVERY_RANK. */
int tt_remote_unsent(tt_remote *remote, tt_lane_kind kind, int peer);

/* ---- The tagged lanes, which any thread that is in the transport serves ---- */

typedef struct tt_tagged_handler {
    /* Reads and fills the tagged lanes, before and after the network's own progress. True if
     * anything moved. */
    bool (*progress)(struct tt_tagged_handler *handler);
} tt_tagged_handler;

/* Any thread, once. The handler must last until the transport is closed. */
void tt_remote_set_handler(tt_remote *remote, tt_tagged_handler *handler);

/* Any thread: as tt_remote_enter, unless another thread is in the transport. */
bool tt_remote_try_enter(tt_remote *remote);
void tt_remote_try_leave(tt_remote *remote);

/* As tt_remote_progress, but everything that moves counts. */
bool tt_remote_progress_tagged(tt_remote *remote, int awaited);

/* Takes a peer from which tagged messages have come, or gives -1. */
int tt_remote_take_arrival(tt_remote *remote);

/* The next message, whatever its tag and size, or NULL until it has come. */
const tt_message_in *tt_remote_peek(tt_remote_lane *lane);

uint32_t tt_remote_last_posted(const tt_remote_lane *lane);

/* As tt_remote_is_sent, for the message with this number and all before it. */
bool tt_remote_is_sent_through(tt_remote_lane *lane, uint32_t number);

/* ---- The same lanes, for a caller that has several of one lane's messages under way ---- */

/* Gives the next message its number, if the lane has room. Such messages are sent in any order. */
bool tt_remote_claim(tt_remote_lane *lane, uint32_t *number);

/* The data must not change until it is sent. The last two are as in tt_send_request. */
void tt_remote_send(tt_remote_lane *lane, uint32_t number, const tt_message_in *message, bool whole,
                    uint8_t earlier);
bool tt_remote_is_sent(tt_remote_lane *lane, uint32_t number);

typedef struct tt_posted_receive {
    uint64_t tag;
    uint32_t bytes;
    uint32_t number; /* tt_remote_post_receive sets it */
    /* Asked when a message with this tag and size begins to arrive. With NULL, and for any other
     * message, the lane takes a buffer of its own. */
    void *(*place)(struct tt_posted_receive *receive, bool by_rdma);
} tt_posted_receive;

/* For the first message that has none; up to TT_REMOTE_WINDOW of them. It must last until
 * tt_remote_consume has passed that message, or until the transport is halted. */
void tt_remote_post_receive(tt_remote_lane *lane, tt_posted_receive *receive);

/* As tt_remote_expect. */
const tt_message_in *tt_remote_test(tt_remote_lane *lane, const tt_posted_receive *receive);

/* Has better buffers than the lane's own for messages that come before they are asked for. */
typedef struct tt_lender {
    /* Returns the loan, or NULL to decline. The buffer is in host memory. */
    void *(*lend)(struct tt_lender *lender, size_t bytes, void **buffer);
    void (*take_back)(struct tt_lender *lender, void *loan);
} tt_lender;

/* It must last until the transport is closed. */
void tt_remote_set_lender(tt_remote_lane *lane, tt_lender *lender);

/* After tt_remote_test has found the message: its loan, which the caller now returns, or NULL. */
void *tt_remote_take_loan(tt_remote_lane *lane, const tt_posted_receive *receive);

/* True if tt_remote_is_sent would now copy the message. The lane then instead keeps the caller's
 * buffer as a loan, which goes to the lender's `take_back` once the peer has the message. */
bool tt_remote_keep_loan(tt_remote_lane *lane, uint32_t number, tt_lender *lender, void *loan);

/* Copies the messages of such loans and returns them, but for those that are being sent again. */
void tt_remote_return_loans(tt_remote *remote);

/* Tells the peer of every message that was consumed, so that it has the whole window. */
void tt_remote_return_credits(tt_remote_lane *lane);

#endif
