#include "health/cycle.h"

#include "base/log.h"
#include "comm/worker.h"
#include "control/mesh/mesh.h"

/* Shorter stalls are common, and not worth a chain. */
#define PUBLISH_AFTER (2 * TT_TICK)
/* A chain's waits were each seen at a different moment, so a cycle must last to count. */
#define CONFIRM_AFTER (4 * TT_TICK)
/* Between ranks that are threads of this process, a chain advances by a wait or more each pass. */
#define MAX_PASSES 8

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tutti_comm *handles;

static tutti_comm *next_of(const tutti_comm *comm)
{
    return comm->monitor.cycle.next;
}

static void forget_in_child(void)
{
    handles = NULL;
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static tt_stall_watch *watch_of(tutti_comm *comm)
{
    return &comm->monitor.cycle.current;
}

static uint64_t name_of(const tutti_comm *comm)
{
    return tt_counter_read(&comm->telemetry.stats->communicator);
}

static uint32_t short_name_of(const tutti_comm *comm)
{
    return (uint32_t)(name_of(comm) >> 32);
}

void tt_cycle_add_handle(tutti_comm *comm)
{
    pthread_mutex_lock(&lock);
    comm->monitor.cycle.next = handles;
    handles = comm;
    pthread_mutex_unlock(&lock);
}

void tt_cycle_remove_handle(tutti_comm *comm)
{
    pthread_mutex_lock(&lock);
    tutti_comm **link = &handles;
    while (*link != comm)
        link = &(*link)->monitor.cycle.next;
    *link = comm->monitor.cycle.next;
    for (tutti_comm *other = handles; other; other = next_of(other))
        if (watch_of(other)->source == comm)
            watch_of(other)->source = NULL;
    pthread_mutex_unlock(&lock);
}

/* ---- Which waits depend on a stall ---- */

static bool is_blocked_on(tutti_comm *stalled, uint64_t thread)
{
    /* Relaxed: a lone word. */
    return thread != 0 &&
           (thread == watch_of(stalled)->stall.thread ||
            thread == atomic_load_explicit(&stalled->gpu_waiter, memory_order_relaxed) ||
            tt_worker_blocks(stalled, thread));
}

static uint64_t find_blocked_user(const tt_users *users, tutti_comm *stalled)
{
    for (int i = 0; i < TT_RECENT_USERS; i++) {
        uint64_t thread = tt_users_at(users, i);
        if (is_blocked_on(stalled, thread))
            return thread;
    }
    return is_blocked_on(stalled, users->creator) ? users->creator : 0;
}

/* A thread that creates several ranks of a communicator usually hands them out to others. */
static bool creator_has_other_rank(const tutti_comm *comm)
{
    for (tutti_comm *other = handles; other; other = next_of(other))
        if (other != comm && name_of(other) == name_of(comm) &&
            other->users.creator == comm->users.creator)
            return true;
    return false;
}

/* Whether `idle` gets no call until the stall ends, as far as its past tells. */
static bool is_held_up(tutti_comm *idle, tutti_comm *stalled, int64_t *timeout)
{
    if (name_of(idle) == name_of(stalled) || tt_team_failed(&idle->team))
        return false;
    const tt_users *users = &idle->users;
    uint64_t thread = find_blocked_user(users, stalled);
    /* Calls that wait for the worker or the proxy have no numbers yet, and need no thread. */
    if (thread == 0 || !tt_worker_idle_or_stopped(idle) || tt_gpu_has_proxied_work(idle->gpu))
        return false;
    bool other_thread = tt_users_include_other_than(users, thread) ||
                        tt_users_include_other_than(&stalled->users, thread) ||
                        (tt_users_at(users, 0) == 0 && creator_has_other_rank(idle));
    *timeout = other_thread ? TT_CYCLE_OTHER_THREAD : idle->options.settings.peer_timeout;
    return true;
}

/* The others, such as a broadcast, can end on one rank before another has begun. */
static bool needs_every_rank(tt_kind kind)
{
    return kind == TT_ALLREDUCE || kind == TT_REDUCE_SCATTER || kind == TT_BARRIER ||
           kind == TT_ALLGATHER || kind == TT_ALLTOALL;
}

/* Whether another rank's wait needs a call that this rank has yet to issue, or that comes after
 * `own`, which is this rank's stall or NULL. Calls are counted, since a message may be in flight.
 */
static bool needs_this_rank(tutti_comm *comm, const tt_chain_entry *wait, const tt_stall *own)
{
    const tt_signature *call = &wait->call;
    bool is_peer = wait->peer == comm->rank;
    if (!tt_kind_is_collective(call->kind)) {
        tt_signature match = {.kind = call->kind == TT_SEND ? TT_RECV : TT_SEND,
                              .root = wait->rank};
        return is_peer && tt_counter_read(tt_comm_counter(comm, &match)) < call->number;
    }
    /* Within one call, a wait for every rank leads straight to those that are missing. */
    if (own && tt_kind_is_collective(own->call.kind) && own->call.number == call->number)
        return is_peer && !needs_every_rank(call->kind);
    bool is_behind = own && tt_kind_is_collective(own->call.kind)
                         ? own->call.number < call->number
                         : tt_counter_read(&comm->collectives) < call->number;
    return is_behind && (is_peer || needs_every_rank(call->kind));
}

/* ---- Chains ---- */

typedef struct {
    tt_chain_entry own;
    tutti_comm *source; /* NULL while nobody is known to wait for this stall */
    tt_cycle cycle;
    tt_chain chain;
} best_chain;

static void consider_waiters(tutti_comm *source, const tt_stall *stall, int64_t timeout,
                             best_chain *best)
{
    const tt_team *team = &source->team;
    bool uses_mirror = false;
    for (int rank = 0; rank < source->size; rank++) {
        tt_chain chain;
        if (rank == source->rank || !tt_team_read_chain(team, rank, &chain))
            continue;
        tt_chain_entry *wait = &chain.entries[chain.count - 1];
        if (wait->rank != rank || !needs_this_rank(source, wait, stall) ||
            !tt_liveness_is_current(source, rank))
            continue;
        uses_mirror |= !tt_team_is_local(team, rank);
        wait->peer = source->rank;
        wait->timeout = tt_cycle_join_timeouts(wait->timeout, timeout);
        tt_cycle cycle = tt_chain_close(&chain, &best->own);
        if (best->source && !tt_cycle_is_better(cycle, &chain, best->cycle, &best->chain))
            continue;
        best->source = source;
        best->cycle = cycle;
        memcpy(&best->chain, &chain, tt_chain_bytes(chain.count));
    }
    /* Without surveys, a mirror would keep the chain of a stall that has ended. */
    if (uses_mirror)
        tt_mesh_request_status(team->mesh, false);
}

static tt_chain_entry entry_of(tutti_comm *comm)
{
    const tt_stall *stall = &watch_of(comm)->stall;
    /* Until what it has sent has arrived, it may be waiting for the network alone. */
    bool peer_is_certain = !stall->sending || stall->call.kind == TT_RECV;
    return (tt_chain_entry){
        .id = tt_mix(tt_mix(name_of(comm) + (uint64_t)comm->rank) + (uint64_t)stall->since),
        .call = stall->call,
        .timeout = tt_users_at(&comm->users, 1) ? TT_CYCLE_OTHER_THREAD
                                                : comm->options.settings.peer_timeout,
        .communicator = short_name_of(comm),
        .pid = tt_team_pid(&comm->team, comm->rank),
        .rank = comm->rank,
        .peer = peer_is_certain ? stall->peer : -1};
}

/* Returns whether the chain has other waits than the last one had. */
static bool publish(tutti_comm *comm, const tt_chain *chain)
{
    uint64_t digest = 0;
    for (uint64_t i = 0; i < chain->count; i++)
        digest = tt_mix(digest + chain->entries[i].id + (uint64_t)chain->entries[i].peer) | 1;
    digest += chain->count ? chain->checkpoint.id : 0;
    bool changed = digest != comm->monitor.cycle.published;
    if (changed || chain->count > 0)
        tt_team_write_chain(&comm->team, comm->rank, chain);
    comm->monitor.cycle.published = digest;
    if (changed && comm->team.mesh)
        tt_mesh_send_status(comm->team.mesh);
    return changed;
}

static bool extend_chain(tutti_comm *comm)
{
    tt_stall_watch *watch = watch_of(comm);
    best_chain best;
    best.source = NULL;
    best.cycle = watch->cycle = (tt_cycle){0};
    best.chain.count = 0;
    if (watch->stalled_for < PUBLISH_AFTER || watch->unconfirmed_for >= TT_STALE_AFTER ||
        tt_team_failed(&comm->team))
        return publish(comm, &best.chain);

    best.own = entry_of(comm);
    consider_waiters(comm, &watch->stall, best.own.timeout, &best);
    int64_t timeout;
    for (tutti_comm *idle = handles; idle; idle = next_of(idle))
        if (tt_team_has_chains(&idle->team) && is_held_up(idle, comm, &timeout))
            consider_waiters(idle, NULL, timeout, &best);
    watch->cycle = best.cycle;
    /* A full chain may be part of a cycle that only one rank sees. The source is kept when the
     * chain goes, since that news can overtake the fault that caused it. */
    if (best.cycle.length > 0 || best.chain.count == TT_CHAIN_ENTRIES) {
        watch->source = best.source;
        memcpy(&watch->incoming, &best.chain, tt_chain_bytes(best.chain.count));
    }
    tt_chain_append(&best.chain, &best.own);
    return publish(comm, &best.chain);
}

/* ---- Warnings and errors ---- */

static void raise_cycle(tutti_comm *comm, const tt_chain *chain, const char *message)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_MISMATCH);
    tt_chain_add_ranks(chain, short_name_of(comm), comm->size, &diagnosis.fault.culprits);
    tt_text_add(&diagnosis.text, "%.*s", (int)strcspn(message, "\n"), message);
    tt_diagnosis_raise(&diagnosis, &comm->team);
}

void tt_cycle_propagate(tutti_comm *comm, const tt_fault *fault)
{
    const char *message = strstr(fault->message, TT_CYCLE_TEXT);
    if (fault->status != TUTTI_ERR_MISMATCH || !message)
        return;
    pthread_mutex_lock(&lock);
    const tt_stall_watch *watch = watch_of(comm);
    if (watch->source)
        raise_cycle(watch->source, &watch->incoming, message);
    pthread_mutex_unlock(&lock);
}

static void warn(const tutti_comm *comm, const char *message, int64_t timeout)
{
    if (timeout > 0)
        tt_log(TT_LOG_WARN, comm->rank, "%s; this becomes an error after %.1f s", message,
               (double)timeout / TT_SECOND);
    else
        tt_log(TT_LOG_WARN, comm->rank, "%s; this is no error, since %s", message,
               timeout == TT_CYCLE_OTHER_THREAD ? "another thread may yet make one of the calls"
                                                : "the peer timeout is 0");
}

static void report(tutti_comm *comm, int64_t elapsed)
{
    tt_stall_watch *watch = watch_of(comm);
    tt_cycle cycle = watch->cycle;
    /* The time before the first sighting does not count. */
    elapsed = watch->found_for > 0 ? elapsed : 1;
    watch->found_for = cycle.length ? watch->found_for + elapsed : 0;
    watch->expiring_for += cycle.length && cycle.timeout > 0 ? elapsed : 0;
    bool confirmed = watch->found_for >= CONFIRM_AFTER;
    if (!confirmed && comm->monitor.cycle.shown)
        tt_stats_show_cycle(comm->telemetry.stats, "");
    comm->monitor.cycle.shown = confirmed;
    if (!confirmed)
        return;

    char message[TT_ERROR_BYTES];
    tt_text text = tt_text_start(message, sizeof message);
    tt_text_add(&text, TT_CYCLE_TEXT ", in a circle: ");
    const char *description = message + text.length;
    tt_text_add_cycle(&text, &watch->incoming, cycle);
    tt_stats_show_cycle(comm->telemetry.stats, description);
    bool expires = cycle.timeout > 0;
    /* By the call, since anything that comes over the network begins a new stall. */
    uint64_t warning =
        tt_mix(tt_signature_tag(&watch->stall.call) + (uint64_t)watch->stall.call.root) + expires;
    if (warning != comm->monitor.cycle.warned)
        warn(comm, message, cycle.timeout);
    comm->monitor.cycle.warned = warning;
    if (expires && watch->expiring_for >= cycle.timeout && watch->source) {
        raise_cycle(watch->source, &watch->incoming, message);
        /* The fault of a longer cycle comes round, from a rank that knows its culprits. */
        if (cycle.length == watch->incoming.count)
            raise_cycle(comm, &watch->incoming, message);
    }
}

/* ---- Ticks ---- */

/* Gives `last` while a report is being written. Taking that for the end of the stall would restart
 * the timeout, and forget the source. */
static tt_stall read_own_stall(const tt_team *team, const tt_stall *last)
{
    static const tt_stall_source sources[] = {TT_STALL_HOST, TT_STALL_GPU};
    for (size_t i = 0; i < TT_COUNT_OF(sources); i++) {
        tt_stall stall;
        if (!tt_seqlock_read(team->own->stalls[sources[i]].words, &stall, sizeof stall))
            return *last;
        if (stall.call.number != 0)
            return stall;
    }
    return (tt_stall){0};
}

static void time_stall(tutti_comm *comm, int64_t elapsed)
{
    const tt_team *team = &comm->team;
    tt_stall_watch *watch = watch_of(comm);
    tt_stall stall = read_own_stall(team, &watch->stall);
    /* The fault has yet to be passed on to the source. */
    if (tt_team_failed(team))
        return;
    if (stall.since != watch->stall.since) {
        memset(watch, 0, offsetof(tt_stall_watch, incoming));
    } else if (stall.since != 0) {
        watch->stalled_for += elapsed;
        watch->unconfirmed_for =
            stall.reports == watch->stall.reports ? watch->unconfirmed_for + elapsed : 0;
    }
    watch->stall = stall;
}

static void tick_all(int64_t elapsed)
{
    for (tutti_comm *comm = handles; comm; comm = next_of(comm))
        time_stall(comm, elapsed);
    bool changed = true;
    for (int pass = 0; changed && pass < MAX_PASSES; pass++) {
        changed = false;
        for (tutti_comm *comm = handles; comm; comm = next_of(comm))
            changed |= extend_chain(comm);
    }
    for (tutti_comm *comm = handles; comm; comm = next_of(comm))
        report(comm, elapsed);
}

void tt_cycle_tick(tutti_comm *comm, int64_t elapsed)
{
    pthread_mutex_lock(&lock);
    /* Chains pass between handles, so one tick serves them all. */
    if (comm == handles)
        tick_all(elapsed);
    pthread_mutex_unlock(&lock);
}

bool tt_cycle_includes(const tutti_comm *comm)
{
    pthread_mutex_lock(&lock);
    bool included = comm->monitor.cycle.current.cycle.length > 0;
    pthread_mutex_unlock(&lock);
    return included;
}
