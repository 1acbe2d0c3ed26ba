#include <unistd.h>

#include "comm/comm.h"
#include "stats/file.h"
#include "stats/nvtx.h"
#include "stats/rows.h"
#include "stats/trace.h"

/* Kernels' waits are known only as totals, so ranks compare them over stretches of this length. */
#define GPU_INTERVAL (200 * TT_MILLISECOND)

/* It tells communicators apart, and gives away too little of the venue to find it. */
static uint64_t name_of(tt_bootstrap_id venue)
{
    return venue.high | venue.low ? tt_mix(tt_mix(venue.high) + venue.low) : 0;
}

/* For ranks that began without a ticket. */
static uint64_t name_once_met(const tt_team *team)
{
    if (!team->mesh)
        return name_of((tt_bootstrap_id){team->segment->header->serial});
    uint64_t name;
    memcpy(&name, tt_secret_derive(&team->secret, "name", &team->size, sizeof team->size).bytes,
           sizeof name);
    return name;
}

tutti_status tt_telemetry_open(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    const tt_settings *settings = &comm->options.settings;
    const tt_telemetry *parent = comm->parent ? &comm->parent->telemetry : NULL;
    if (!telemetry->stats) {
        uint64_t origin =
            parent && parent->stats ? tt_counter_read(&parent->stats->communicator) : 0;
        TT_TRY(tt_stats_file_add(comm->rank, comm->size, name_of(comm->entry.handle.id), origin,
                                 &telemetry->stats));
        telemetry->stats->profiles = settings->profile;
    }
    if (!settings->trace || telemetry->trace_file)
        return TUTTI_OK;
    telemetry->trace_file = parent ? parent->trace_file : NULL;
    if (telemetry->trace_file)
        return TUTTI_OK;
    char *path = tt_settings_trace_path();
    tutti_status status = path ? tt_trace_file_open(path, &telemetry->trace_file)
                               : TT_FAIL_SYSTEM("cannot allocate a trace");
    free(path);
    return status;
}

/* A process that is one rank stays under the number that it first had, however it comes by further
 * communicators: frameworks make their subgroups with ids. */
static int trace_pid_of(const tutti_comm *comm)
{
    if (comm->parent && comm->parent->telemetry.trace_file)
        return comm->parent->telemetry.trace_pid;
    if (tt_stats_file_has_sibling(comm->telemetry.stats))
        return comm->rank;
    /* Relaxed: one word, with the process in it so that a forked child does not heed it. */
    static _Atomic uint64_t first;
    uint64_t known = atomic_load_explicit(&first, memory_order_relaxed);
    if (known >> 32 == (uint64_t)getpid())
        return (int)(uint32_t)known;
    if (comm->size > 1)
        atomic_store_explicit(&first, (uint64_t)getpid() << 32 | (uint32_t)comm->rank,
                              memory_order_relaxed);
    return comm->rank;
}

static tutti_status start_trace(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    telemetry->trace_pid = trace_pid_of(comm);
    if (comm->team.topology.machines > 1 && !comm->parent) {
        TT_TRY(tt_clocks_align(comm));
        tt_stats_clear(telemetry->stats);
    }
    return tt_trace_create(telemetry->trace_file, telemetry->stats, telemetry->trace_pid,
                           &telemetry->stats->trace);
}

static tutti_status read_kernels(tutti_comm *comm, tt_totals *totals)
{
    *totals = (tt_totals){.waited = calloc((size_t)comm->size, sizeof *totals->waited)};
    if (!totals->waited)
        return TT_FAIL_SYSTEM("cannot allocate the statistics");
    if (comm->gpu)
        tt_gpu_read_totals(comm->gpu, totals);
    return TUTTI_OK;
}

static void note_gpu_delay(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    tt_stats *stats = telemetry->stats;
    int64_t key = tt_now() / GPU_INTERVAL;
    tt_totals kernels;
    if (key == telemetry->gpu_interval || !tt_counter_read(stats->enqueued.words) ||
        read_kernels(comm, &kernels) != TUTTI_OK)
        return;
    tt_delay delay = {(uint64_t)key, 0, -1};
    uint64_t longest = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        uint64_t before = telemetry->gpu_waited ? telemetry->gpu_waited[rank] : 0;
        uint64_t waited = kernels.waited[rank] - TT_MIN(before, kernels.waited[rank]);
        delay.nanoseconds += waited;
        delay.peer = waited > longest ? rank : delay.peer;
        longest = TT_MAX(longest, waited);
    }
    tt_delays_add(&stats->delays[TUTTI_MEMORY_GPU], delay);
    tt_counter_add(&stats->gpu_waited, delay.nanoseconds);
    free(telemetry->gpu_waited);
    telemetry->gpu_waited = kernels.waited;
    telemetry->gpu_interval = key;
}

static void tick(void *owner, int64_t elapsed)
{
    (void)elapsed;
    tutti_comm *comm = owner;
    tt_stall stall;
    tt_holdup holdup = {0};
    if (tt_team_read_stall(&comm->team, comm->rank, TT_STALL_GPU, &stall))
        holdup = (tt_holdup){stall.call, stall.peer, tt_now() - stall.since};
    tt_seqlock_write(comm->telemetry.stats->gpu_holdup.words, &holdup, sizeof holdup);
    note_gpu_delay(comm);
}

tutti_status tt_telemetry_start(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    tt_stats *stats = telemetry->stats;
    if (!tt_counter_read(&stats->communicator))
        tt_counter_set(&stats->communicator, name_once_met(&comm->team));
    /* Relaxed: this phase publishes nothing. The monitor may have noted a failure already. */
    atomic_compare_exchange_strong_explicit(&stats->phase, &(uint32_t){TT_STATS_JOINING},
                                            TT_STATS_READY, memory_order_relaxed,
                                            memory_order_relaxed);
    if (comm->size > 1) {
        telemetry->handler = (tt_handler){&tt_control_loop, comm, .tick = tick};
        tt_loop_lock(&tt_control_loop);
        tt_handler_set_ticking(&telemetry->handler, true);
        tt_loop_unlock(&tt_control_loop);
    }
    telemetry->annotates = tt_nvtx_wanted();
    return telemetry->trace_file ? start_trace(comm) : TUTTI_OK;
}

tutti_status tt_telemetry_visit(tutti_comm *comm, tutti_stat_fn *visit, void *context)
{
    if (!comm->telemetry.stats)
        return TUTTI_OK;
    tt_totals kernels;
    TT_TRY(read_kernels(comm, &kernels));
    tt_stats_visit(comm->telemetry.stats, &kernels, visit, context);
    free(kernels.waited);
    return TUTTI_OK;
}

void tt_telemetry_stop(tutti_comm *comm)
{
    tt_loop_lock(&tt_control_loop);
    tt_handler_stop(&comm->telemetry.handler);
    tt_loop_unlock(&tt_control_loop);
    if (comm->options.settings.stats)
        tt_telemetry_visit(comm, tt_stats_log, &comm->rank);
}

void tt_telemetry_close(tutti_comm *comm)
{
    tt_stats *stats = comm->telemetry.stats;
    if (!stats)
        return;
    if (stats->trace)
        tt_trace_destroy(stats->trace);
    free(comm->telemetry.gpu_waited);
    tt_stats_file_remove(stats);
}

void tt_telemetry_push_group(const tutti_comm *comm, const tt_call *calls, size_t count)
{
    uint64_t bytes = 0;
    bool alike = count > 0;
    for (size_t i = 0; i < count; i++) {
        bytes += tt_call_bytes(&calls[i], comm->size);
        alike &= calls[i].signature.kind == calls[0].signature.kind;
    }
    tt_nvtx_push(alike ? tt_kind_name(calls[0].signature.kind) : "group", bytes);
}
