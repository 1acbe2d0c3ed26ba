/* Streams, and the operations that they carry out. Callers hold sim_lock. */
#ifndef TESTS_GPU_SIMULATOR_STREAM_H
#define TESTS_GPU_SIMULATOR_STREAM_H

#include "gpu/simulator/simulator.h"

typedef struct sim_stream sim_stream;
typedef struct sim_graph sim_graph;

/* A point in a stream, or in a capture. */
typedef struct {
    sim_stream *stream;
    uint64_t position;
    sim_graph *graph;
} sim_event;

typedef enum {
    LAUNCH,
    FILL,
    COPY,
    MEMORY_OPERATION,
    HOST_CALL,
    AWAIT,
    RECORD,
    END_OF_GRAPH
} sim_action;

typedef struct sim_operation {
    struct sim_operation *next;
    sim_action action;
    const sim_kernel *kernel;
    unsigned blocks;
    unsigned threads;
    void *to;
    const void *from;
    size_t bytes;
    tt_cuda_memory_operation on_memory;
    tt_cuda_host_node on_host;
    sim_event *event;                  /* in a graph */
    const struct sim_operation *after; /* the last operation that an added node follows */
    sim_event point;                   /* in a stream */
    uint64_t position;                 /* in the hardware queue */
    size_t argument_bytes;
    _Alignas(16) char argument[];
} sim_operation;

typedef struct {
    sim_operation *first;
    sim_operation *last;
} sim_queue;

typedef struct sim_user_object {
    struct sim_user_object *next;
    void (*destroy)(void *argument);
    void *argument;
} sim_user_object;

/* Its operations replay one after another, in the order of their capture. */
struct sim_graph {
    sim_graph *next;
    uint64_t id;
    sim_queue operations;
    sim_operation *records; /* nodes that were added beside the captured ones */
    sim_user_object *objects;
    atomic_int references; /* its own, its runnable copies', and its launches' */
};

/* Without sim_lock. */
void sim_graph_release(sim_graph *graph);

struct sim_stream {
    sim_stream *next;
    sim_context *context;
    uint64_t id;
    sim_queue operations;
    uint64_t enqueued;
    uint64_t done;
    sim_graph *capture;
    bool has_thread;
    bool destroyed;
};

extern sim_stream *sim_streams;

/* The stream that a handle stands for in this thread. */
sim_stream *sim_stream_of(void *handle);

/* Without sim_lock. */
sim_context *sim_context_of(void *stream);

/* Copies the operation and its argument to the stream, or to its capture. */
int sim_enqueue(sim_stream *stream, const sim_operation *model, const void *argument);

#endif
