/* A job: the calls of one group that one proxy thread runs together, and where their data lies in
 * pinned memory. Short buffers are in the *pack*, which is fetched before the calls and stored
 * after them. Long ones pass through a *ring*, a slice at a time. A captured job runs at every
 * replay. */
#ifndef TT_GPU_PROXY_JOB_H
#define TT_GPU_PROXY_JOB_H

#include "gpu/gpu.h"
#include "gpu/proxy/courier.h"

typedef struct tt_proxy tt_proxy;

/* A call's buffers are TT_IN, TT_OUT and this. */
#define TT_SCALAR 2
#define TT_CALL_BUFFERS 3

#define TT_NOT_PACKED SIZE_MAX

typedef struct {
    size_t places[TT_CALL_BUFFERS]; /* the offsets of its buffers' first bytes, or TT_NOT_PACKED */
    uint32_t member;
    bool numbered; /* when it was issued; other calls get a number each time that they run */
} tt_job_entry;

/* One rank's calls. */
typedef struct {
    tt_proxy *proxy;
    tt_host *host;
    int rank;
    int ranks;
    size_t first;
    size_t count;
    bool running;
} tt_job_member;

typedef struct {
    char *buffer;
    size_t offset; /* in the pack */
    size_t bytes;
} tt_job_copy;

typedef struct {
    tt_job_copy *at;
    size_t count;
} tt_job_copies;

typedef struct tt_job {
    struct tt_job *next;
    bool captured;
    bool by_courier; /* otherwise the stream copies the pack by itself */
    bool guarded;    /* a courier follows its end, which can make the stream fail */

    tt_job_member *members;
    tt_host_batch *batches; /* room for one per member */
    size_t member_count;

    tt_call *calls; /* all but a rank's transfers to itself ... */
    tt_job_entry *entries;
    tt_staging **windows;
    size_t call_count;
    tt_gpu_errand *loops; /* ... which are these */
    size_t loop_count;

    tt_job_copies copies[2]; /* of the pack's TT_IN and TT_OUT */
    size_t bytes;            /* of pinned memory */
    size_t streamed;         /* the windows that need couriers */
    uint64_t courier_calls;  /* that those windows will make */
    uint64_t errands;        /* that they will post, at most */
    tt_pinned memory;
} tt_job;

/* job.c: copies the batches' proxied calls, and lays them out. */
tutti_status tt_job_create(const tt_gpu_batch *const *batches, tt_proxy *const *proxies,
                           size_t count, tt_job **job);

/* Points the calls into memory of at least job->bytes. */
void tt_job_place(tt_job *job, tt_pinned memory, tt_courier *courier);
void tt_job_free(tt_job *job);

/* pack.c: fills in the entries' places and the copies. */
tutti_status tt_job_pack(tt_job *job);

/* Whether the call's output can differ from what it holds. */
bool tt_job_changes_output(const tt_job *job, size_t index);

/* window.c: gives a window to each call that has a buffer outside the pack, or a GPU scalar. */
tutti_status tt_job_add_windows(tt_job *job);
void tt_job_place_window(tt_staging *face, tt_pinned memory, tt_courier *courier);

/* The first offset from `used` on that is aligned like `buffer`, which keeps copies fast. */
static inline size_t tt_job_align(size_t used, const void *buffer)
{
    return used + ((uintptr_t)buffer - used) % TT_CACHE_LINE;
}

#endif
