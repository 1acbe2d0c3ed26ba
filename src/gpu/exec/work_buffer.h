/* Builds a launch's table on the host, and takes it to the GPU. */
#ifndef TT_GPU_EXEC_WORK_BUFFER_H
#define TT_GPU_EXEC_WORK_BUFFER_H

#include "gpu/exec/task_list.h"

/* Growing moves the bytes, so its parts are known by their offsets. */
typedef struct {
    tt_buffer memory;
    size_t used;
} tt_gpu_work_buffer;

/* GPU memory for one kind of launch of one rank. Each launch may overwrite the last one's. */
typedef struct {
    char *memory;
    size_t bytes;
} tt_gpu_workspace;

/* Appends `bytes` of `data`, or of zeros if that is NULL, at a multiple of 8. */
tutti_status tt_gpu_work_add(tt_gpu_work_buffer *work, const void *data, size_t bytes,
                             uint32_t *at);

/* Empties the rank's table, but for a header, and its list of items. */
tutti_status tt_gpu_work_start(tt_gpu *gpu);

static inline tt_gpu_work_header *tt_gpu_work_header_of(const tt_gpu_work_buffer *work)
{
    return work->memory.data;
}

/* A launch for several turns, by the thread of the first and with that rank's table and memory. */
typedef struct {
    tt_gpu_task_list *const *lists;
    size_t count;
    tt_gpu_launch_mode mode;
    bool final; /* it leaves receipts: all of a solo launch's, and otherwise those that are due */
} tt_gpu_launch_group;

/* As many of the wanted blocks as all of its ranks allow, and at least one. */
unsigned tt_gpu_limit_blocks(const tt_gpu_launch_group *group, uint64_t wanted);

typedef struct {
    size_t item_bytes;   /* of one */
    size_t cursor_bytes; /* of all */
    bool writable;       /* the kernel writes to the table */
} tt_gpu_work_needs;

/* Completes the table with the items and the crew's ranks, with the receipts that are due.
 * Then uploads it on the crew's stream, if it cannot travel in `arguments`. */
tutti_status tt_gpu_work_seal(const tt_gpu_launch_group *group, tt_gpu_work_needs needs,
                              tt_gpu_arguments *arguments);

#endif
