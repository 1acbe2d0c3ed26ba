/* Calls to the CUDA driver. Unless a function takes a context, it acts on the entered one. */
#ifndef TT_GPU_DEVICE_DRIVER_H
#define TT_GPU_DEVICE_DRIVER_H

#include <stdbool.h>

#include "base/error.h"
#include "gpu/device/driver_api.h"

#define TT_CUDA_POINTER(name, ...) int (*(name))(__VA_ARGS__);
typedef struct {
    TT_CUDA_FUNCTIONS(TT_CUDA_POINTER)
} tt_cuda_driver;

extern tt_cuda_driver tt_cuda;

/* Loads and starts the driver, once, and fills in tt_cuda. */
tutti_status tt_cuda_load(void);

TT_COLD tutti_status tt_cuda_fail(int result, const char *doing);

/* `doing` completes "CUDA failed to". */
static inline tutti_status tt_cuda_check(int result, const char *doing)
{
    return TT_LIKELY(result == 0) ? TUTTI_OK : tt_cuda_fail(result, doing);
}

/* ---- Devices and contexts ---- */

typedef struct {
    unsigned char uuid[16];
    char pci[16];
    int index;
    int sms;
    bool is_hopper_or_later;
    bool overlaps_kernels; /* it and the driver have programmatic dependent launch, in graphs too */
    bool reads_pageable;   /* its kernels can use plain host memory */
    bool has_gpudirect;    /* a NIC's driver can pin its memory, by address or ... */
    bool has_dmabuf;       /* ... by descriptor */
    bool needs_flush;      /* a kernel may not see a NIC's write that is complete */
    bool reserves_addresses; /* apart from their memory, in blocks */
    bool exports_files;      /* other processes can map such memory by a descriptor */
} tt_cuda_device;

/* NULL if there is none. It loads no driver that the program has not loaded. */
void *tt_cuda_current_context(void);
tutti_status tt_cuda_primary_context(int index, void **context);

typedef struct {
    int capture_mode;
    bool pushed;
} tt_cuda_scope;

/* Makes the context current, and allows allocation during a graph capture, until tt_cuda_leave. */
tutti_status tt_cuda_enter(void *context, tt_cuda_scope *scope);
void tt_cuda_leave(tt_cuda_scope *scope);

/* Evaluates `call`, a tutti_status, in the context. Gives that, or why it cannot be entered. */
#define TT_CUDA_IN_CONTEXT(context, call)                                                          \
    __extension__({                                                                                \
        tt_cuda_scope scope_;                                                                      \
        tutti_status status_ = tt_cuda_enter(context, &scope_);                                    \
        if (status_ == TUTTI_OK) {                                                                 \
            status_ = (call);                                                                      \
            tt_cuda_leave(&scope_);                                                                \
        }                                                                                          \
        status_;                                                                                   \
    })

tutti_status tt_cuda_describe_device(tt_cuda_device *device);

/* Lets each context address the other's memory, if the hardware can. */
bool tt_cuda_enable_peer_access(void *a, void *b);

/* ---- Kernels ---- */

typedef struct {
    void *kernel;
    unsigned blocks;
    unsigned threads;
    const void *argument;
    size_t bytes; /* of the argument, whose unused end may be left out */
    /* It writes to other GPUs or to the host. In that memory sync domain, other kernels' fences do
     * not wait for those writes. */
    bool is_remote;
    bool overlaps; /* it may start early, and waits for the previous kernel itself */
} tt_cuda_kernel_call;

tutti_status tt_cuda_launch(const tt_cuda_kernel_call *call, void *stream);

/* Whether all of the process's streams share one hardware queue, which a stream wait holds up. */
bool tt_cuda_has_one_queue(void);

/* ---- Memory ---- */

/* The driver packs smaller allocations into blocks of this size, and a process that maps one of
 * them can write to the whole block. */
#define TT_CUDA_BLOCK_BYTES ((size_t)2 << 20)

/* As tt_cuda_check, for the result of allocating so many bytes. */
tutti_status tt_cuda_check_allocation(int result, size_t bytes);

tutti_status tt_cuda_alloc(size_t bytes, void **memory);

bool tt_cuda_can_address(const void *address);

tutti_status tt_cuda_copy(void *to, const void *from, size_t bytes, void *stream);

/* A descriptor by which a NIC's driver can map these whole pages. The caller closes it. */
tutti_status tt_cuda_export_dmabuf(void *memory, size_t bytes, int *descriptor);

/* Whether other processes and peer devices could map the allocation. */
bool tt_cuda_is_exportable(const void *address);

/* The device whose memory this is, or -1. It needs no context. */
int tt_cuda_device_of(const void *address);

/* ---- Streams and events ---- */

tutti_status tt_cuda_stream_create(void **stream);

/* 0 if the stream is not being captured. */
tutti_status tt_cuda_stream_capture(void *stream, uint64_t *capture);

/* Calls `release` once the graph being captured, its clones and their launches are all gone; or
 * soon, if this fails. `release` runs on any thread, and must not call the driver. */
tutti_status tt_cuda_retain_in_graph(void *stream, void (*release)(void *), void *argument);

/* Has each launch of the graph being captured call `function` as it starts, beside its kernels. The
 * function runs on any thread, and must not call the driver. */
tutti_status tt_cuda_call_at_launch(void *stream, void (*function)(void *), void *argument);

tutti_status tt_cuda_record(void *event, void *stream);

/* In a capture, an external wait acts on the event itself at every replay. */
tutti_status tt_cuda_await(void *event, void *stream, bool external);

/* A node of a graph being captured, which records an event at every replay. */
typedef struct {
    void *node;  /* NULL at first */
    void *after; /* the one node that it follows, or NULL */
} tt_cuda_record_node;

/* Moves the node behind the stream's captured work. The stream's later work does not wait for it,
 * since a node between two kernels would delay the second by a microsecond or more. */
tutti_status tt_cuda_record_aside(void *event, void *stream, tt_cuda_record_node *record);

/* Of a query: TUTTI_OK, TUTTI_IN_PROGRESS, or the error that has ended the context. */
tutti_status tt_cuda_state_of(int result);

/* Enqueues stream memory operations, which wait for a word or write one. */
tutti_status tt_cuda_memory_operations(void *stream, tt_cuda_memory_operation *operations,
                                       unsigned count);

/* Each argument is {operation, address, value, the comparison of a wait}. */
#define TT_CUDA_MEMORY_OPERATIONS(stream, ...)                                                     \
    tt_cuda_memory_operations(stream, (tt_cuda_memory_operation[]){__VA_ARGS__},                   \
                              TT_COUNT_OF(((tt_cuda_memory_operation[]){__VA_ARGS__})))

#endif
