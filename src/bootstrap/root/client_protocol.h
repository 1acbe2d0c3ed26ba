/* The root client's state, and its protocol with the root and the tree, which runs on the control
 * thread. Everything here needs the control loop's lock. */
#ifndef TT_BOOTSTRAP_ROOT_CLIENT_PROTOCOL_H
#define TT_BOOTSTRAP_ROOT_CLIENT_PROTOCOL_H

#include "base/descriptor.h"
#include "bootstrap/root/client.h"

typedef enum {
    TT_CLIENT_JOINING,   /* waits for a position from the root */
    TT_CLIENT_ATTACHING, /* waits for its parent and its subtree */
    TT_CLIENT_READY      /* waits for the table */
} tt_client_state;

struct tt_root_client {
    tt_endpoint endpoint;
    tt_root_client_options options;
    tt_contact root; /* with the port that has answered, once one has */
    tt_descriptor event;

    tt_client_state state;
    tt_tree_position position;
    int parent_rank;
    tt_conn *up; /* to the parent once attached; at index 0, to the root */
    tt_handler retry_timer;
    int64_t next_pause;
    tutti_status refusal; /* TUTTI_OK unless `refusal_timer` has been set */
    tt_handler refusal_timer;

    tutti_status status;
    tt_peer_info *peers;
    tt_fault fault;
    bool has_sent_fault;
    bool answered;
    tt_rank_set present;
    char obstacle[TT_ERROR_BYTES / 2]; /* why this rank cannot connect, or empty */
    bool misses_parent;                /* the obstacle is a failed dial */
};

/* Listens for children, and dials the root. */
tutti_status tt_client_begin(tt_root_client *self);

/* The root's answer sets `answered` and `present`, and notifies the loop. */
void tt_client_send_query(tt_root_client *self, int64_t timeout);

/* Sets `obstacle` if a dial is still without an answer. */
void tt_client_note_unanswered_dials(tt_root_client *self);

void tt_client_broadcast_and_close(tt_root_client *self, const tt_root_message *message);

#endif
