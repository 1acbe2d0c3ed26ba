/* The proxy thread's end of the mailbox. */
#ifndef TT_GPU_PROXY_COURIER_H
#define TT_GPU_PROXY_COURIER_H

#include <stddef.h>

#include "gpu/kernel/mailbox.h"

/* Pinned host memory, at the host's address and at the GPU's. */
typedef struct {
    char *on_host;
    char *on_gpu;
    size_t bytes;
} tt_pinned;

typedef struct tt_courier {
    tt_gpu_mailbox *mailbox;
    unsigned blocks;
    uint64_t posted;
    uint64_t announced;
    uint64_t done;  /* as last seen */
    uint64_t calls; /* the couriers of this job that may start */
    bool lost;      /* it was given up, for the rest of this job */
    /* Asked during a long wait, since a GPU that has failed never answers. */
    bool (*is_hopeless)(struct tt_courier *courier);
} tt_courier;

/* Waits if the mailbox is full. An errand is carried out after the next call or the job's end. */
void tt_courier_post(tt_courier *courier, tt_gpu_errand errand);

/* Lets the stream's next courier start, if there are new errands. */
void tt_courier_call(tt_courier *courier);

/* Whether the first `count` errands are done. */
bool tt_courier_has_done(tt_courier *courier, uint64_t count);

/* False if the courier is lost. */
bool tt_courier_await(tt_courier *courier, uint64_t count);

/* Lets the stream finish the errands, and go on. */
void tt_courier_end_job(tt_courier *courier);

/* From now on, a courier makes its stream fail. */
void tt_courier_doom(tt_courier *courier);

/* How long a thread that has waited for the GPU so long may sleep; 0 if it should only yield. */
int64_t tt_courier_nap_after(int64_t waited);

#endif
