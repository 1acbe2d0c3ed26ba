/* The TUTTI_* environment variables, read afresh for each communicator. */
#ifndef TT_BASE_SETTINGS_H
#define TT_BASE_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "tutti.h"

typedef enum {
    TT_TRANSPORT_AUTO,
    TT_TRANSPORT_SHM,
    TT_TRANSPORT_TCP,
    TT_TRANSPORT_FABRIC
} tt_transport_setting;

typedef enum { TT_NETWORK_AUTO, TT_NETWORK_TCP, TT_NETWORK_FABRIC } tt_network_setting;

typedef enum {
    TT_ALGO_AUTO,
    TT_ALGO_ONE_SHOT,
    TT_ALGO_TWO_SHOT,
    TT_ALGO_HALVING_DOUBLING,
    TT_ALGO_RING,
    TT_ALGO_DOUBLE_TREE,
    TT_ALGO_BINOMIAL,
    TT_ALGO_BRUCK,
    TT_ALGO_NODE_ONE_SHOT,
    TT_ALGO_NODE_TWO_SHOT,
    TT_ALGO_NODE_TREE,
    TT_ALGO_COUNT
} tt_algorithm;

typedef enum { TT_ORDER_FIXED, TT_ORDER_ANY } tt_order;

/* In rising order of preference. */
typedef enum {
    TT_ISA_AUTO,
    TT_ISA_PORTABLE,
    TT_ISA_AVX2,
    TT_ISA_AVX512,
    TT_ISA_ZEN5,
    TT_ISA_NEON,
    TT_ISA_COUNT
} tt_isa;

typedef enum {
    TT_GPU_PATH_AUTO,
    TT_GPU_PATH_STAGED, /* what separate GPUs use: kernels that wait, over peer-mapped memory */
    TT_GPU_PATH_HOST,   /* what GPUs without peer access use: staging in host memory */
    TT_GPU_PATH_PROXY   /* what host ranks need: the host's plans, with every pair through the proxy
                         */
} tt_gpu_path;

/* How far apart two GPUs may be and still use each other's memory. The names are NCCL's. */
typedef enum {
    TT_P2P_AUTO,
    TT_P2P_OFF,
    TT_P2P_NVL,
    TT_P2P_PIX,
    TT_P2P_PXB,
    TT_P2P_PHB,
    TT_P2P_SYS
} tt_p2p_level;

#define TT_MAX_STREAMS 9

/* All fields are int64_t, so that one table can fill them and ranks can compare them. */
typedef struct {
    int64_t transport;    /* tt_transport_setting */
    int64_t network;      /* tt_network_setting */
    int64_t algorithm;    /* tt_algorithm */
    int64_t order;        /* tt_order */
    int64_t isa;          /* tt_isa */
    int64_t gpu_path;     /* tt_gpu_path */
    int64_t p2p_level;    /* tt_p2p_level */
    int64_t gdr_level;    /* likewise, for a GPU and its NIC */
    int64_t tls;          /* 0 or 1 */
    int64_t streams;      /* TCP connections to a peer; 0 lets the transport choose */
    int64_t threads;      /* the most for a host call; 0 sets no limit */
    int64_t log;          /* tt_log_level */
    int64_t stats;        /* 0 or 1: log them at destroy */
    int64_t profile;      /* 0 or 1 */
    int64_t trace;        /* 1 if TUTTI_TRACE names a file */
    int64_t timeout;      /* at init; a communicator's present one is in its tt_attributes */
    int64_t peer_timeout; /* nanoseconds; 0 waits for ever */
    int64_t warn_after;   /* nanoseconds; 0 never warns */
    int64_t join;         /* 0 or 1: tutti_init joins a running job */
    int64_t rank;         /* from the launcher, or -1 */
    int64_t size;         /* from the launcher, or -1 */
} tt_settings;

/* Also applies TUTTI_LOG, and warns once per process about unknown TUTTI_* variables. */
tutti_status tt_settings_read(tt_settings *settings);

/* The file that TUTTI_TRACE names, which the caller frees; NULL if memory has run out. */
char *tt_settings_trace_path(void);

/* TUTTI_ERR_MISMATCH, naming the setting, if two ranks differ in one that all must share. */
tutti_status tt_settings_compare(const tt_settings *a, int rank_a, const tt_settings *b,
                                 int rank_b);

/* Whether settings that came from another machine are safe to compare. */
bool tt_settings_are_valid(const tt_settings *settings);

/* The spelling that TUTTI_ALGO takes. */
const char *tt_algorithm_name(tt_algorithm algorithm);
const char *tt_isa_name(tt_isa isa); /* likewise for TUTTI_ISA */
const char *tt_p2p_level_name(tt_p2p_level level);

#endif
