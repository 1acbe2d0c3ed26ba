/* A task list: one rank's calls of one group, from tt_gpu_enqueue's start to its return. */
#ifndef TT_GPU_EXEC_TASK_LIST_H
#define TT_GPU_EXEC_TASK_LIST_H

#include "base/buffer.h"
#include "control/waiter.h"
#include "gpu/gpu.h"
#include "gpu/kernel/types.h"

typedef struct {
    const tt_call *call;
    bool depends; /* on an earlier call of its queue, through their buffers */
    /* Staged calls only: */
    struct tt_gpu_cached_plan *cached;
    const tt_call *receive; /* of a send to this rank itself */
    tt_layout layout;
    uint64_t tag;
    uint32_t rounds;
} tt_gpu_task;

#define TT_GPU_COLLECTIVES (-1)

/* Calls that run in order: the collectives, or the sends to or the receives from one peer. */
typedef struct {
    int peer; /* or TT_GPU_COLLECTIVES */
    bool sends;
    bool posted;     /* another thread may launch it */
    bool mismatched; /* its next call does not match the other side's */
    tt_gpu_launch_mode mode;
    tt_gpu_task *tasks;
    size_t count;
    size_t prepared; /* the calls whose FIFOs exist */
    size_t launched;
} tt_gpu_queue;

/* The state of a list's solo launch. */
typedef enum { TT_GPU_UNUSED, TT_GPU_CONNECTING, TT_GPU_READY, TT_GPU_LAUNCHED } tt_gpu_phase;

/* See tt_gpu_match_post. */
typedef enum { TT_GPU_NOT_POSTED, TT_GPU_POSTED, TT_GPU_FLUSHED } tt_gpu_match_phase;

/* Each part has its own cache lines: the launching thread's misses on them delay every rank. */
typedef struct tt_gpu_task_list {
    /* Set before the list is posted, and then only read. */
    alignas(TT_CACHE_LINE) tt_gpu *gpu;
    tt_gpu_queue *queues; /* the collectives first, then by peer, receives before sends */
    void *streams[TT_GPU_LAUNCH_MODES]; /* the direct one is the main one */
    uint64_t completion;
    uint32_t queue_count;
    uint16_t rank;
    uint16_t to_match; /* its direct and joint queues */
    uint8_t kind;      /* of its first call */
    bool forked;       /* its staged launches have streams of their own */

    /* The process's lock guards these, and the posted queues, until `match_done`. */
    uint16_t matched;    /* the queues that are wholly launched */
    uint16_t launcher;   /* the rank that launched the last of them; at first this rank */
    bool flush;          /* it no longer waits for one launch that serves all its queues */
    bool in_launch;      /* it is in the launch that is being built ... */
    bool completion_due; /* ... which is its last, and sets its completion flag */
    bool completion_launched;
    bool launched;
    alignas(TT_CACHE_LINE) tt_stall mismatch;

    alignas(TT_CACHE_LINE) atomic_bool match_done;

    /* For the issuing thread only. */
    alignas(TT_CACHE_LINE) struct tt_gpu_task_list *first; /* of the group */
    struct tt_gpu_task_list *next;
    tutti_status status;
    tt_waiter waiter;
    uint32_t setup_steps; /* the connections', when last seen */
    tt_stall setup;       /* a call whose FIFOs are not ready, if its number is set */
    uint64_t capture;     /* 0 outside a graph capture */
    bool has_direct_peer; /* it has a direct queue with another rank */
    bool has_joint;
    bool is_proxied;   /* its solo launch has messages for the proxy */
    bool is_connected; /* so is the whole group, which may now launch kernels that wait */
    bool begun;        /* tt_gpu_order_begin has succeeded */
    tt_gpu_match_phase match;
    tt_gpu_phase solo;
    const tt_gpu_batch *batch;
    tt_gpu_task *tasks;
    void **user_streams; /* those of the calls, each once */
    size_t user_stream_count;
    tt_buffer memory; /* of the three arrays; kept from group to group */
} tt_gpu_task_list;

/* Sorts the calls into queues, and finds their dependencies. */
tutti_status tt_gpu_task_list_open(tt_gpu_task_list *list, const tt_gpu_batch *batch);

static inline tt_gpu_queue *tt_gpu_task_list_end(const tt_gpu_task_list *list)
{
    return list->queues + list->queue_count;
}

/* NULL if the list has no such queue. */
tt_gpu_queue *tt_gpu_task_list_queue(const tt_gpu_task_list *list, int peer, bool sends);

#endif
