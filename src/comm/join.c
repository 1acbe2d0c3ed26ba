/* Creating and freeing communicators, and this process's list of them. */
#include <stdio.h>

#include "base/log.h"
#include "base/system.h"
#include "comm/worker.h"
#include "stats/rows.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t child_joined = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, tutti_comm) all;

static void lock_list(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&lock);
}

static void mark_inherited(void)
{
    /* Relaxed: a child has one thread. */
    tutti_comm *comm;
    LIST_FOREACH (comm, &all, link)
        atomic_store_explicit(&comm->phase, TT_INHERITED, memory_order_relaxed);
    LIST_INIT(&all);
    pthread_cond_init(&child_joined, NULL);
    unlock_list();
}

TT_AT_FORK(lock_list, unlock_list, mark_inherited)

/* A process that exits after its last call has not crashed, and must not fail its peers. */
__attribute__((destructor)) static void announce_exit(void)
{
    lock_list();
    tutti_comm *comm;
    LIST_FOREACH (comm, &all, link) {
        if (tt_comm_phase(comm) != TT_READY)
            continue;
        tt_comm_flush_transport(comm);
        tt_world_publish(comm->monitor.world, &comm->team);
        tt_team_depart(&comm->team, TT_PEER_EXITED);
    }
    unlock_list();
}

static bool worker_is_idle(void *comm)
{
    return tt_worker_idle(comm);
}

static bool worker_blocks(void *comm, uint64_t thread)
{
    return tt_worker_blocks(comm, thread);
}

static void note_fault(void *comm)
{
    tt_comm_note_fault(comm);
}

static const tt_monitor_ops monitor_ops = {worker_is_idle, worker_blocks, note_fault};

/* A split's part is a job of its own, so that it does not take its parent's newcomers. */
static tutti_status choose_job(tt_origin origin, const tt_bootstrap_args *entry,
                               const tutti_comm *parent, tt_job *job)
{
    *job = parent ? parent->job : entry->handle.job;
    if (origin == TT_FROM_SPLIT)
        job->name = entry->handle.id;
    return job->name.high | job->name.low ? TUTTI_OK : tt_job_create(job);
}

tutti_status tt_comm_create(tt_origin origin, const tt_options *options,
                            const tt_bootstrap_args *entry, tutti_comm *parent, int *parent_ranks,
                            tutti_comm **result)
{
    tutti_comm *comm = calloc(1, sizeof *comm);
    tt_world *world = parent ? parent->monitor.world : calloc(1, sizeof *world);
    tutti_status status = comm && world ? choose_job(origin, entry, parent, &comm->job)
                                        : TT_FAIL_SYSTEM("cannot allocate a communicator");
    if (status != TUTTI_OK) {
        tt_handle_thread_release(entry->source);
        free(comm);
        free(parent_ranks);
        if (!parent)
            free(world);
        return status;
    }
    if (!parent)
        *world = (tt_world){.size = entry->size, .rank = entry->rank};
    /* Relaxed: the parent's reference keeps it alive meanwhile. */
    atomic_fetch_add_explicit(&world->references, 1, memory_order_relaxed);
    comm->monitor = (tt_monitor){&monitor_ops, comm, &comm->team, .world = world};
    tt_users_init(&comm->monitor.users, tt_thread_id());
    comm->rank = entry->rank;
    comm->size = entry->size;
    comm->options = *options;
    tt_attributes_set_timeout(&comm->attributes, options->settings.timeout);
    tt_attributes_set_name(&comm->attributes, &options->name);
    comm->entry = *entry;
    comm->origin = origin;
    comm->parent = parent;
    comm->parent_ranks = parent_ranks;
    comm->worker =
        (tt_worker){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pthread_mutex_init(&comm->join_lock, NULL);
    pthread_cond_init(&comm->joined, NULL);
    lock_list();
    LIST_INSERT_HEAD(&all, comm, link);
    if (parent)
        parent->joining_children++;
    unlock_list();
    *result = comm;
    return TUTTI_OK;
}

static bool must_give_up(void *context, bool others_may_have_joined, tt_fault *fault)
{
    tutti_comm *comm = context;
    bool parent_aborted = comm->parent && atomic_load(&comm->parent->aborted);
    if (atomic_load(&comm->aborted) || parent_aborted) {
        tt_error_set("rank %d aborted the communicator during init", comm->rank);
        *fault = tt_fault_from_error(TUTTI_ERR_ABORTED, comm->rank);
        return true;
    }
    if (others_may_have_joined)
        return false;
    if (comm->origin == TT_FROM_JOIN)
        return tt_newcomer_is_abandoned(comm, fault);
    return comm->parent ? tt_parent_has_failed(comm, fault)
                        : tt_job_events_find_fault(&comm->job_events, fault);
}

/* A communicator of a few ranks does not see the others that share its cores, but a larger one of
 * this process does. */
static int least_own_cores(const tutti_comm *comm)
{
    int least = comm->team.own_cores;
    lock_list();
    const tutti_comm *other;
    LIST_FOREACH (other, &all, link)
        if (tt_comm_phase(other) == TT_READY && other->size > 1)
            least = TT_MIN(least, other->team.own_cores);
    unlock_list();
    return least;
}

static tutti_status create_layers(tutti_comm *comm)
{
    const tt_options *options = &comm->options;
    comm->monitor.transfers = calloc(2 * (size_t)comm->size, sizeof *comm->monitor.transfers);
    if (!comm->monitor.transfers)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    TT_TRY(tt_telemetry_open(comm));
    comm->team.first_local_rank =
        comm->parent ? comm->parent->team.first_local_rank : comm->team.local_rank;
    comm->team.own_cores = least_own_cores(comm);
    const char *near = options->device.pci[0] ? options->device.pci : NULL;
    TT_TRY(tt_transport_open(&comm->transport, &comm->team, &options->settings, near));
    TT_TRY(tt_host_create(&comm->team, &comm->transport, &options->settings, options->arithmetic,
                          comm->telemetry.stats, &comm->host));
    TT_TRY(tt_gpu_create(&comm->team, &comm->transport, comm->host, &options->device,
                         options->max_blocks, &comm->gpu));
    comm->monitor.gpu = comm->gpu;
    comm->monitor.stats = comm->telemetry.stats;
    comm->team.stalls_for_status = comm->telemetry.stats->stalls;
    TT_TRY(tt_tagged_create(&comm->monitor, &comm->transport, options->arithmetic, &comm->tagged));
    if (comm->size > 1)
        TT_TRY(tt_monitor_start(&comm->monitor));
    TT_TRY(tt_telemetry_start(comm));
    char where[32] = "over shared memory";
    if (comm->team.mesh)
        snprintf(where, sizeof where, "on %d machines", comm->team.topology.machines);
    tt_log(TT_LOG_INFO, comm->rank, "%sjoined %d ranks %s, with %s arithmetic%s",
           tt_attributes_prefix(&comm->attributes).text, comm->size, where,
           options->arithmetic->name,
           comm->team.crowded ? "; there are more ranks than cores, so waits do not spin" : "");
    return TUTTI_OK;
}

static void end_join(tutti_comm *comm, tt_phase phase)
{
    tt_handle_thread_release(comm->entry.source);
    lock_list();
    if (comm->parent)
        comm->parent->joining_children--;
    comm->parent = NULL;
    pthread_cond_broadcast(&child_joined);
    unlock_list();
    pthread_mutex_lock(&comm->join_lock);
    tt_telemetry_show_name(comm);
    /* Before the phase, so that a poll never reports an aborted communicator as healthy. */
    if (phase == TT_READY && atomic_load(&comm->aborted))
        tt_comm_raise_abort(comm);
    /* Release: pairs with tt_comm_phase. */
    atomic_store_explicit(&comm->phase, phase, memory_order_release);
    pthread_cond_broadcast(&comm->joined);
    pthread_mutex_unlock(&comm->join_lock);
}

static void size_sections(int local_size, tt_segment_layout *layout)
{
    layout->bytes[TT_SECTION_HOST] = tt_host_section_bytes(local_size);
    layout->bytes[TT_SECTION_GPU] = tt_gpu_section_bytes(local_size);
    if (local_size > 1)
        layout->bytes[TT_SECTION_TRANSPORT] =
            tt_shm_section_bytes(TT_MIN(layout->size, TT_MAX_LOCAL_RANKS + 1));
}

tutti_status tt_comm_bootstrap(tutti_comm *comm)
{
    bool inherits_peers = comm->origin == TT_FROM_SPLIT || comm->origin == TT_FROM_SHRINK;
    tt_telemetry_open(comm); /* a failure recurs in create_layers, which reports it to all ranks */
    comm->job_events = tt_job_events_open(comm->origin == TT_FROM_INIT ? &comm->entry : NULL,
                                          &comm->options.settings);
    const tt_gpu_device *device = &comm->options.device;
    tt_bootstrap_params params = {.handle = comm->entry.handle,
                                  .source = comm->entry.source,
                                  .job = &comm->job,
                                  .rank = comm->rank,
                                  .size = comm->size,
                                  .world_rank = comm->monitor.world->rank,
                                  .size_sections = size_sections,
                                  .settings = &comm->options.settings,
                                  .attributes = &comm->attributes,
                                  .device = device->context ? device->uuid : NULL,
                                  .describe_nics = tt_transport_describe_nics,
                                  .reports_losses = inherits_peers || (comm->entry.from_tutti_run &&
                                                                       comm->job_events.file >= 0),
                                  .should_abort = must_give_up,
                                  .context = comm};
    /* Before the members', so that it is the newcomer's report which says what it cannot reach. */
    if (comm->origin == TT_FROM_JOIN)
        params.timeout = tt_admission_timeout(&comm->options.settings) / 2;
    if (inherits_peers) {
        params.parent = &comm->parent->team;
        params.parent_ranks = comm->parent_ranks;
        params.state_in_parent = comm->origin == TT_FROM_SHRINK ? tt_parent_peer_state : NULL;
    }
    tutti_status status = tt_bootstrap_join(&params, &comm->team, &comm->join_fault);
    bool joined = comm->team.own != NULL;
    comm->team.attributes = &comm->attributes;
    tt_job_events_close(&comm->job_events, joined ? NULL : &comm->join_fault);
    if (status == TUTTI_OK)
        status = create_layers(comm);
    if (joined && status != TUTTI_OK)
        tt_team_raise_own(&comm->team, status);
    return status;
}

static void *run_join(void *context)
{
    tutti_comm *comm = context;
    bool is_newcomer = comm->origin == TT_FROM_JOIN;
    comm->join_failed =
        (is_newcomer ? tt_newcomer_join(comm) : tt_comm_bootstrap(comm)) != TUTTI_OK;
    end_join(comm, comm->team.own ? TT_READY : TT_JOIN_FAILED);
    return NULL;
}

tutti_status tt_comm_await_join(tutti_comm *comm)
{
    pthread_mutex_lock(&comm->join_lock);
    while (tt_comm_phase(comm) == TT_JOINING)
        pthread_cond_wait(&comm->joined, &comm->join_lock);
    pthread_mutex_unlock(&comm->join_lock);
    /* A fault that faster ranks have raised since is left for the first call to report. */
    return comm->join_failed ? tt_comm_report(comm) : TUTTI_OK;
}

tutti_status tt_comm_join(tutti_comm *comm)
{
    run_join(comm);
    return tt_comm_await_join(comm);
}

tutti_status tt_comm_join_in_background(tutti_comm *comm)
{
    tutti_status status = tt_thread_start(&comm->joiner, "tutti-init", run_join, comm);
    comm->has_joiner = status == TUTTI_OK;
    if (status != TUTTI_OK) {
        comm->join_fault = tt_fault_from_error(status, comm->rank);
        comm->join_failed = true;
        end_join(comm, TT_JOIN_FAILED);
    }
    return status;
}

static void unlist(tutti_comm *comm)
{
    lock_list();
    while (comm->joining_children > 0)
        pthread_cond_wait(&child_joined, &lock);
    LIST_REMOVE(comm, link);
    unlock_list();
}

static void destroy_layers(tutti_comm *comm)
{
    tt_admission_close(comm->admission);
    tt_monitor_stop(&comm->monitor);
    if (comm->gpu)
        tt_gpu_stop_proxy(comm->gpu);
    tt_worker_destroy(comm);
    if (comm->host)
        tt_host_destroy(comm->host);
    tt_transport_close(&comm->transport);
    if (comm->tagged)
        tt_tagged_destroy(comm->tagged);
    tt_gpu_destroy(comm->gpu);
    tt_world_publish(comm->monitor.world, &comm->team);
    tt_bootstrap_leave(&comm->team);
}

void tt_comm_undo_bootstrap(tutti_comm *comm)
{
    if (comm->team.own)
        destroy_layers(comm);
    tt_telemetry_close(comm);
    free(comm->monitor.transfers);
    uint64_t creator = comm->monitor.users.creator;
    comm->monitor = (tt_monitor){&monitor_ops, comm, &comm->team, .world = comm->monitor.world};
    tt_users_init(&comm->monitor.users, creator);
    tt_world_forget_loss(comm->monitor.world);
    comm->team = (tt_team){0};
    comm->transport = (tt_transport){0};
    comm->telemetry = (tt_telemetry){0};
    comm->host = NULL;
    comm->gpu = NULL;
    comm->tagged = NULL;
    atomic_store(&comm->fault_noted, false);
}

void tt_comm_free(tutti_comm *comm)
{
    if (comm->has_joiner)
        pthread_join(comm->joiner, NULL);
    tt_comm_drop_grown(comm);
    unlist(comm);
    if (tt_comm_phase(comm) == TT_READY) {
        if (comm->options.settings.stats)
            tt_telemetry_visit(comm, tt_stats_log, &comm->rank);
        destroy_layers(comm);
    }
    tt_telemetry_close(comm);
    /* Acquire and release: the last handle frees what the others wrote. */
    if (atomic_fetch_sub_explicit(&comm->monitor.world->references, 1, memory_order_acq_rel) == 1)
        free(comm->monitor.world);
    pthread_mutex_destroy(&comm->join_lock);
    pthread_cond_destroy(&comm->joined);
    free(comm->monitor.transfers);
    free(comm->parts.data);
    free(comm->descriptions.data);
    free(comm->queue.data);
    free(comm->batches.data);
    free(comm->parent_ranks);
    free(comm->agreement);
    free(comm->search);
    free(comm);
}
