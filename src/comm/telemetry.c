#include <unistd.h>

#include "comm/comm.h"
#include "control/peer_info.h"
#include "stats/file.h"
#include "stats/nvtx.h"
#include "stats/rows.h"
#include "stats/trace.h"

/* A hash, so that the id in `tutti status` does not reveal the bootstrap id. */
static uint64_t status_id_of(tt_bootstrap_id id)
{
    return id.high | id.low ? tt_mix(tt_mix(id.high) + id.low) : 0;
}

/* For ranks that began without a bootstrap id. */
static uint64_t status_id_after_join(const tt_team *team)
{
    if (!team->mesh)
        return status_id_of((tt_bootstrap_id){team->segment->header->serial});
    return tt_secret_digest(&team->secret, "name", &team->size, sizeof team->size);
}

tutti_status tt_telemetry_open(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    const tt_settings *settings = &comm->options.settings;
    const tt_telemetry *parent = comm->parent ? &comm->parent->telemetry : NULL;
    if (!telemetry->waited)
        telemetry->waited = calloc((size_t)comm->size, sizeof *telemetry->waited);
    if (!telemetry->waited)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    if (!telemetry->stats) {
        uint64_t origin =
            parent && parent->stats ? tt_counter_read(&parent->stats->communicator) : 0;
        TT_TRY(tt_stats_file_add(comm->rank, comm->size, status_id_of(comm->entry.handle.id),
                                 origin, &telemetry->stats));
        tt_stats_set_name(telemetry->stats, &comm->options.name);
        telemetry->stats->waited = telemetry->waited;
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

static bool process_has_other_rank(const tt_team *team)
{
    const tt_peer_info *peers = team->peers;
    for (int rank = 0; rank < team->size; rank++)
        if (rank != team->rank &&
            (peers ? peers[rank].kernel == peers[team->rank].kernel && peers[rank].pid == getpid()
                   : tt_team_same_process(team, rank, team->rank)))
            return true;
    return false;
}

/* A process with a single rank keeps its first rank as its pid in all communicators, since
 * frameworks make their subgroups with ids and not by splitting. */
static int trace_pid_of(const tutti_comm *comm)
{
    if (comm->parent && comm->parent->telemetry.trace_file)
        return comm->parent->telemetry.trace_pid;
    if (comm->origin == TT_FROM_JOIN)
        return comm->monitor.world->rank;
    if (process_has_other_rank(&comm->team))
        return comm->rank;
    /* Relaxed: one word, which includes the pid so that a forked child ignores it. */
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
    if (comm->team.topology.machines > 1 && (!comm->parent || comm->origin == TT_FROM_GROW)) {
        TT_TRY(tt_clock_sync(comm));
        tt_stats_clear(telemetry->stats);
    }
    TT_TRY(tt_trace_create(telemetry->trace_file, telemetry->stats, telemetry->trace_pid,
                           &telemetry->trace));
    telemetry->stats->trace = telemetry->trace;
    return TUTTI_OK;
}

tutti_status tt_telemetry_start(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    tt_stats *stats = telemetry->stats;
    if (!tt_counter_read(&stats->communicator))
        tt_counter_set(&stats->communicator, status_id_after_join(&comm->team));
    /* Relaxed: this phase publishes nothing. The monitor may have seen a failure already. */
    atomic_compare_exchange_strong_explicit(&stats->phase, &(uint32_t){TT_STATS_JOINING},
                                            TT_STATS_READY, memory_order_relaxed,
                                            memory_order_relaxed);
    telemetry->annotates = tt_nvtx_wanted();
    return telemetry->trace_file ? start_trace(comm) : TUTTI_OK;
}

void tt_telemetry_show_name(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    tt_name name = tt_attributes_name(&comm->attributes);
    if (telemetry->stats)
        tt_stats_set_name(telemetry->stats, &name);
    if (telemetry->trace)
        tt_trace_set_name(telemetry->trace, &name);
}

tutti_status tt_telemetry_visit(tutti_comm *comm, tutti_stat_fn *visit, void *context)
{
    if (!comm->telemetry.stats)
        return TUTTI_OK;
    tt_totals kernels = {.waited = calloc((size_t)comm->size, sizeof *kernels.waited)};
    if (!kernels.waited)
        return TT_FAIL_SYSTEM("cannot allocate the statistics");
    if (comm->gpu)
        tt_gpu_read_totals(comm->gpu, &kernels);
    tt_stats_visit(comm->telemetry.stats, &kernels, visit, context);
    free(kernels.waited);
    const tt_remote *remote = tt_comm_phase(comm) == TT_READY ? comm->transport.remote : NULL;
    if (remote)
        tt_stats_visit_reconnects(tt_remote_via(remote), tt_remote_reconnects(remote), visit,
                                  context);
    return TUTTI_OK;
}

void tt_telemetry_close(tutti_comm *comm)
{
    tt_telemetry *telemetry = &comm->telemetry;
    if (telemetry->trace)
        tt_trace_destroy(telemetry->trace);
    if (telemetry->stats)
        tt_stats_file_remove(telemetry->stats);
    free(telemetry->waited);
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
