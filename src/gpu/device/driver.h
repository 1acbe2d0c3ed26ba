/* Wrappers of the CUDA driver. Unless a function takes a context, it acts on the entered one. */
#ifndef TT_GPU_DEVICE_DRIVER_H
#define TT_GPU_DEVICE_DRIVER_H

#include <stdbool.h>

#include "base/error.h"
#include "gpu/device/driver_api.h"

/* Loads and starts the driver, once. */
tutti_status tt_cuda_load(void);

/* ---- Devices and contexts ---- */

typedef struct {
    unsigned char uuid[16];
    char pci[16];
    int index;
    int sms;
    bool reads_pageable; /* its kernels can use plain host memory */
} tt_cuda_device;

/* NULL if there is none. It loads no driver that the program has not loaded. */
void *tt_cuda_current_context(void);
tutti_status tt_cuda_primary_context(int index, void **context);

/* Unlike the handle, this is never used again for another context. */
tutti_status tt_cuda_context_id(void *context, uint64_t *id);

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

tutti_status tt_cuda_load_kernels(const void *image, const char *const *names, size_t count,
                                  void **kernels);
tutti_status tt_cuda_launch(void *kernel, unsigned blocks, unsigned threads, const void *argument,
                            void *stream);

/* ---- Memory ---- */

/* The driver packs smaller allocations into blocks of this size, and a process that maps one of
 * them can write to the whole block. */
#define TT_CUDA_BLOCK_BYTES ((size_t)2 << 20)

tutti_status tt_cuda_alloc(size_t bytes, void **memory);
tutti_status tt_cuda_zero(void *memory, size_t bytes, void *stream);
tutti_status tt_cuda_pin(void *memory, size_t bytes, void **on_device);
bool tt_cuda_export(void *memory, tt_cuda_ipc_handle *handle);
bool tt_cuda_import(const tt_cuda_ipc_handle *handle, void **memory);

bool tt_cuda_can_address(const void *address);

/* Whether the range lies in one allocation of plain GPU memory. Copying other memory may fail, or
 * block the caller until the stream has run. */
bool tt_cuda_copies_in_order(const void *start, size_t bytes);
tutti_status tt_cuda_copy(void *to, const void *from, size_t bytes, void *stream);

/* From pinned to GPU memory by a copy engine, which needs no time slice on a shared GPU. */
tutti_status tt_cuda_copy_on_engine(void *to, const void *from, size_t bytes, void *stream);

/* Whether other processes and peer devices could map the allocation. */
bool tt_cuda_is_exportable(const void *address);

/* The device whose memory this is, or -1. It needs no context. */
int tt_cuda_device_of(const void *address);
bool tt_cuda_allocation_of(const void *address, void **base, size_t *bytes);

/* ---- Streams and events ---- */

tutti_status tt_cuda_stream_create(void **stream);
tutti_status tt_cuda_stream_context(void *stream, void **context);

/* Unlike the handle, this differs between threads' default streams and is never used again. */
tutti_status tt_cuda_stream_id(void *stream, uint64_t *id);

/* 0 if the stream is not being captured. */
tutti_status tt_cuda_stream_capture(void *stream, uint64_t *capture);

/* Calls `release` once the graph being captured, its clones and their launches are all gone; or
 * soon, if this fails. `release` runs on any thread, and must not call the driver. */
tutti_status tt_cuda_retain_in_graph(void *stream, void (*release)(void *), void *argument);

tutti_status tt_cuda_event_create(void **event);
tutti_status tt_cuda_event_wait(void *event);

/* In a capture, an external record or wait acts on the event itself at every replay. */
tutti_status tt_cuda_record(void *event, void *stream, bool external);
tutti_status tt_cuda_await(void *event, void *stream, bool external);

/* TUTTI_OK, TUTTI_IN_PROGRESS, or the error that has ended the context. */
tutti_status tt_cuda_stream_state(void *stream);
tutti_status tt_cuda_event_state(void *event);

/* Enqueues stream memory operations, which wait for a word or write one. */
tutti_status tt_cuda_memory_operations(void *stream, tt_cuda_memory_operation *operations,
                                       unsigned count);

/* Each argument is {operation, address, value, the comparison of a wait}. */
#define TT_CUDA_MEMORY_OPERATIONS(stream, ...)                                                     \
    tt_cuda_memory_operations(stream, (tt_cuda_memory_operation[]){__VA_ARGS__},                   \
                              TT_COUNT_OF(((tt_cuda_memory_operation[]){__VA_ARGS__})))

/* ---- Freeing ---- */

typedef enum {
    TT_CUDA_MEMORY,
    TT_CUDA_IMPORT,
    TT_CUDA_PIN,
    TT_CUDA_STREAM,
    TT_CUDA_EVENT
} tt_cuda_object;

/* Freeing memory of any sort waits for the whole device, and stops all other launches meanwhile. */
tutti_status tt_cuda_dispose(tt_cuda_object kind, void *object);

#endif
