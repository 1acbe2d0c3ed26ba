/* The messages between a bootstrap root and its clients, and among the clients: see root.h. */
#ifndef TT_BOOTSTRAP_ROOT_MESSAGE_H
#define TT_BOOTSTRAP_ROOT_MESSAGE_H

#include "control/conn.h"
#include "control/peer_info.h"

typedef enum {
    TT_ROOT_JOIN = 1,
    TT_ROOT_POSITION, /* the client's place in the tree; `rank` is its parent */
    TT_ROOT_ATTACHED, /* asked of a parent, confirmed by it, and reported to the root */
    TT_ROOT_READY,    /* the sender's whole subtree is attached */
    TT_ROOT_TABLE,
    TT_ROOT_RETRY,   /* this session is void, and the client must join again */
    TT_ROOT_QUERY,   /* asks which ranks have joined ... */
    TT_ROOT_PRESENT, /* ... and the answer */
    TT_ROOT_BYE,     /* the sender is closing the connection, but is not lost */
    TT_ROOT_FAULT
} tt_root_message_type;

typedef struct {
    uint64_t version;
    uint64_t size;
    uint64_t tree_service; /* that its children in the tree dial */
    tt_settings settings;
    tt_peer_info info;
} tt_join_request;

typedef struct {
    uint64_t session; /* tells apart the bootstraps that use one id */
    uint64_t index;
    tt_peer_info parent; /* with its `tree_service` as the service */
} tt_tree_position;

typedef struct {
    tt_root_message_type type;
    int32_t rank;
    union {
        tt_join_request request;
        tt_tree_position position;
        struct {
            int32_t count;
            const void *peers; /* unaligned, in the encoded bytes */
        } table;
        tt_rank_set present;
        tt_fault fault;
    };
} tt_root_message;

tt_code_fn tt_root_message_code;

/* Sends a message that has only a type. */
static inline void tt_root_signal(tt_conn *conn, tt_root_message_type type)
{
    tt_conn_send(conn, &(tt_root_message){.type = type});
}

#endif
