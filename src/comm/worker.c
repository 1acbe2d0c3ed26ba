#include "comm/worker.h"

#include "base/outcome.h"
#include "base/system.h"
#include "stats/nvtx.h"

typedef struct {
    tutti_request base;
    pthread_mutex_t lock;
    pthread_cond_t finished;
    int jobs;
    uint64_t waiter; /* the tt_thread_id in tutti_wait, or 0 */
    tt_outcome outcome;
} group_request;

typedef struct tt_worker_job {
    struct tt_worker_job *next;
    tt_call *calls;
    size_t count;
    group_request *request; /* NULL for a skip */
    bool awaits_gpu;
    bool pauses_proxy;
    tt_call skip; /* in place of `calls`, without a request */
} job;

tutti_status tt_request_create(tutti_request **result)
{
    group_request *request = calloc(1, sizeof *request);
    if (!request)
        return TT_FAIL_SYSTEM("cannot allocate a request");
    request->base = tt_request_start(false);
    pthread_mutex_init(&request->lock, NULL);
    pthread_cond_init(&request->finished, NULL);
    *result = &request->base;
    return TUTTI_OK;
}

static void count_job(group_request *request, int change, tutti_status status)
{
    pthread_mutex_lock(&request->lock);
    request->jobs += change;
    tt_outcome_add(&request->outcome, status);
    pthread_cond_broadcast(&request->finished);
    pthread_mutex_unlock(&request->lock);
}

tutti_status tt_request_test(tutti_request *base)
{
    group_request *request = (group_request *)base;
    pthread_mutex_lock(&request->lock);
    bool running = request->jobs > 0;
    pthread_mutex_unlock(&request->lock);
    /* A rank is often bound to one core, on which a polling caller would starve the worker. */
    if (running)
        sched_yield();
    return running ? TUTTI_IN_PROGRESS : tt_outcome_end(&request->outcome);
}

tutti_status tt_request_wait(tutti_request *base)
{
    group_request *request = (group_request *)base;
    pthread_mutex_lock(&request->lock);
    while (request->jobs > 0) {
        request->waiter = tt_thread_id();
        pthread_cond_wait(&request->finished, &request->lock);
    }
    pthread_mutex_unlock(&request->lock);
    tutti_status status = tt_outcome_end(&request->outcome);
    pthread_mutex_destroy(&request->lock);
    pthread_cond_destroy(&request->finished);
    free(request);
    return status;
}

static tutti_status run_job(tutti_comm *comm, job *work)
{
    tt_call *calls = work->request ? work->calls : &work->skip;
    if (work->awaits_gpu)
        tt_comm_await_gpu(comm);
    TT_TRY(tt_team_error(&comm->team));
    tt_comm_number(comm, calls, work->count);
    if (comm->telemetry.annotates)
        tt_telemetry_push_group(comm, calls, work->count);
    tutti_status status = tt_host_run(&(tt_host_batch){comm->host, calls, work->count}, 1);
    if (comm->telemetry.annotates)
        tt_nvtx_pop();
    return status;
}

static void *run(void *context)
{
    tutti_comm *comm = context;
    tt_worker *worker = &comm->worker;
    pthread_mutex_lock(&worker->lock);
    while (worker->first || !worker->stopping) {
        job *work = worker->first;
        if (!work) {
            pthread_cond_wait(&worker->changed, &worker->lock);
            continue;
        }
        pthread_mutex_unlock(&worker->lock);
        tutti_status status = run_job(comm, work);
        if (status != TUTTI_OK)
            tt_comm_note_fault(comm);
        if (work->pauses_proxy)
            tt_gpu_resume_proxy(comm->gpu);
        tt_calls_free_arrays(work->calls, work->request ? work->count : 0);
        free(work->calls);
        pthread_mutex_lock(&worker->lock);
        /* Together, so that tutti_poll and tutti_test never contradict each other. */
        worker->first = work->next;
        if (work->request)
            count_job(work->request, -1, status);
        free(work);
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

static tutti_status append(tutti_comm *comm, job model)
{
    tt_worker *worker = &comm->worker;
    if (!worker->started) {
        TT_TRY(tt_thread_start(&worker->thread, "tutti-worker", run, comm));
        worker->started = true;
    }
    job *work = malloc(sizeof *work);
    if (!work)
        return TT_FAIL_SYSTEM("cannot allocate a request");
    *work = model;
    if (work->request)
        count_job(work->request, 1, TUTTI_OK);
    pthread_mutex_lock(&worker->lock);
    *(worker->first ? &worker->last->next : &worker->first) = work;
    worker->last = work;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    return TUTTI_OK;
}

tutti_status tt_worker_submit(tutti_comm *comm, tutti_request *request)
{
    /* A graph is launched without the library, and must not overtake these calls in the lanes. It
     * then waits for the worker, which therefore must not wait for it. */
    bool pauses = tt_gpu_has_proxied_graphs(comm->gpu);
    if (pauses) {
        tt_comm_await_gpu(comm);
        tt_gpu_pause_proxy(comm->gpu);
    }
    /* After a failure the communicator has no more use for its proxy. */
    TT_TRY(append(comm, (job){NULL, comm->queue.data, comm->queued, (group_request *)request,
                              !pauses, pauses}));
    comm->queue = (tt_buffer){0};
    comm->queued = 0;
    return TUTTI_OK;
}

tutti_status tt_worker_submit_skip(tutti_comm *comm, const tt_call *skip)
{
    return append(comm, (job){.count = 1, .skip = *skip});
}

bool tt_worker_idle(tutti_comm *comm)
{
    tt_worker *worker = &comm->worker;
    if (!worker->started)
        return true;
    pthread_mutex_lock(&worker->lock);
    bool idle = !worker->first;
    pthread_mutex_unlock(&worker->lock);
    return idle;
}

bool tt_worker_blocks(tutti_comm *comm, uint64_t thread)
{
    tt_worker *worker = &comm->worker;
    pthread_mutex_lock(&worker->lock);
    bool blocked = worker->first && worker->drainer == thread;
    /* Jobs run in order, and a request lives as long as one of its jobs is listed. */
    for (const job *work = worker->first; work && !blocked; work = work->next) {
        if (!work->request)
            continue;
        pthread_mutex_lock(&work->request->lock);
        blocked = work->request->waiter == thread;
        pthread_mutex_unlock(&work->request->lock);
    }
    pthread_mutex_unlock(&worker->lock);
    return blocked;
}

void tt_worker_drain(tutti_comm *comm)
{
    tt_worker *worker = &comm->worker;
    if (!worker->started)
        return;
    pthread_mutex_lock(&worker->lock);
    while (worker->first) {
        worker->drainer = tt_thread_id();
        pthread_cond_wait(&worker->changed, &worker->lock);
        worker->drainer = 0;
    }
    pthread_mutex_unlock(&worker->lock);
}

void tt_worker_destroy(tutti_comm *comm)
{
    tt_worker *worker = &comm->worker;
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    if (worker->started)
        pthread_join(worker->thread, NULL);
    /* A newcomer keeps its communicator for the next admission. */
    worker->started = worker->stopping = false;
}
