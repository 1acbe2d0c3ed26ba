/* Carries GPU calls to ranks that kernels cannot reach. The stream signals in a mailbox that it has
 * reached a job, and waits; a thread runs the job's calls through the host executor on pinned
 * memory, and lets the stream go on.
 *
 * That thread does not call the driver, which another thread may keep locked until the stream ends,
 * as when it frees memory or loads a kernel. All of a job's copies and couriers are enqueued ahead
 * on the one stream that waits, so no hardware queue can put them behind that wait. */
#ifndef TT_GPU_PROXY_PROXY_H
#define TT_GPU_PROXY_PROXY_H

#include <pthread.h>

#include "gpu/device/context.h"
#include "gpu/proxy/job.h"

/* One rank's. It has a thread only once it has led a job. */
struct tt_proxy {
    const tt_team *team;
    const tt_gpu_context *context;
    tt_gpu_owner owner;

    /* The issuing thread's. */
    tt_pinned mailbox;
    tt_pinned memory; /* for new jobs; earlier ones keep theirs */
    uint64_t launches;
    bool shares_gpu;
    bool has_thread;
    pthread_t thread;

    /* The thread's. */
    tt_courier courier;
    tt_job *job;

    /* Under a lock that all proxies share, since a job may have calls of several. */
    tt_job *first; /* the eager jobs that it leads, in order */
    tt_job *last;
    tt_job *captured;
    pthread_cond_t changed;
    size_t references; /* its rank's, and one for each job that has its calls */
    size_t eager_jobs;
    bool running; /* some thread is using its executor */
    bool holding; /* its stream, after a fault */
    bool gone;    /* its rank is destroyed ... */
    bool failing; /* ... and a graph that still has its calls is to make the stream fail */

    /* Changed under the lock, and polled without. Relaxed: they only say when to take it. */
    _Atomic uint64_t news;
};

tutti_status tt_proxy_create(const tt_team *team, const tt_gpu_context *context, tt_gpu_owner owner,
                             tt_proxy **proxy);

/* The mailbox must be set. */
tutti_status tt_proxy_start(tt_proxy *proxy, unsigned courier_blocks);

/* Takes over a job, whose first member is this proxy's, before the stream can reach it. */
void tt_proxy_submit(tt_proxy *proxy, tt_job *job);

/* Any thread; `proxy` may be NULL. */
bool tt_proxy_has_work(tt_proxy *proxy);
bool tt_proxy_is_holding(tt_proxy *proxy);
void tt_proxy_await_pause(tt_proxy *proxy);

/* If the rank's work is `unfinished`, it has failed. From now on its calls are cancelled, or make
 * their stream fail if that is the rank's abort flag. */
void tt_proxy_destroy(tt_proxy *proxy, bool unfinished);

#endif
