/* The messages of the control mesh. */
#ifndef TT_CONTROL_MESH_MESSAGE_H
#define TT_CONTROL_MESH_MESSAGE_H

#include "control/codec.h"
#include "control/history.h"
#include "control/team.h"

typedef enum {
    TT_MESH_FAULT = 1,
    TT_MESH_STATUS,
    TT_MESH_ADDRESS,
    TT_MESH_LEVEL,
    TT_MESH_DEPARTURE,
    TT_MESH_MARKS,
    TT_MESH_VOTE,
    TT_MESH_FIRST_ON_GPU
} tt_mesh_message_type;

/* What a monitor reads of a rank's state. */
typedef struct {
    uint64_t serial;   /* counts the rank's status messages */
    uint64_t exchange; /* the last status exchange that it has answered */
    uint64_t completed;
    uint64_t first_on_gpu;
    int32_t root_cause;
    uint32_t is_answer; /* in that exchange, and so for all ranks */
    tt_stall stalls[TT_STALL_SOURCES];
    tt_chain chain;
    tt_excerpt collectives;
    tt_excerpt transfers;
    uint64_t description_count;
    tt_description descriptions[16]; /* of the stalled and the newest calls */
} tt_rank_status;

typedef struct {
    tt_signature last; /* tt_history_last; this and the root cause only if it left or exited */
    int32_t root_cause;
    uint32_t state; /* tt_peer_state */
} tt_departure_notice;

typedef struct {
    tt_mesh_message_type type;
    int32_t rank; /* that it is about */
    union {
        tt_fault fault;
        tt_rank_status status;
        struct {
            uint8_t has_address;
            uint8_t has_device;
            unsigned char device[16];
            unsigned char bytes[TT_ADDRESS_BYTES];
        } address;
        uint8_t level;
        uint64_t first_on_gpu;
        tt_departure_notice departure;
        uint8_t marks; /* tt_mark */
        struct {
            tt_signature last; /* tt_history_last */
            uint64_t vote;
            uint64_t value;
        } vote;
    };
} tt_mesh_message;

tt_code_fn tt_mesh_message_code;

#endif
