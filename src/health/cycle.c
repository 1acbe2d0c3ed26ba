#include "health/cycle.h"

#include "base/log.h"
#include "base/system.h"
#include "control/mesh/mesh.h"
#include "health/monitor.h"

/* Shorter stalls are common, and not worth a chain. */
#define PUBLISH_AFTER (2 * TT_TICK)
/* A chain's waits were each seen at a different moment, so a cycle must last to count. */
#define CONFIRM_AFTER (4 * TT_TICK)
/* Between ranks that are threads of this process, a chain advances by a wait or more each pass. */
#define MAX_PASSES 8

#define CYCLE_TEXT "ranks wait for each other"

static const tt_stall *stall_of(const tt_monitor *monitor)
{
    return &monitor->stalls[monitor->cycle.stall_source].wait.stall;
}

static bool waits_for_tagged(const tt_monitor *monitor)
{
    return monitor->cycle.stall_source == TT_STALL_TAGGED;
}

static uint64_t id_of(const tt_monitor *monitor)
{
    return tt_counter_read(&monitor->stats->communicator);
}

static uint32_t short_id_of(const tt_monitor *monitor)
{
    return (uint32_t)(id_of(monitor) >> 32);
}

/* ---- Which waits depend on a stall ---- */

static bool is_blocked_on(tt_monitor *stalled, uint64_t thread)
{
    if (waits_for_tagged(stalled))
        return thread == stall_of(stalled)->thread;
    /* Relaxed: a lone word. */
    return thread != 0 &&
           (thread == stall_of(stalled)->thread ||
            thread == atomic_load_explicit(&stalled->gpu_waiter, memory_order_relaxed) ||
            stalled->ops->worker_blocks(stalled->owner, thread));
}

static uint64_t find_blocked_user(const tt_users *users, tt_monitor *stalled)
{
    for (int i = 0; i < TT_RECENT_USERS; i++) {
        uint64_t thread = tt_users_at(users, i);
        if (is_blocked_on(stalled, thread))
            return thread;
    }
    return is_blocked_on(stalled, users->creator) ? users->creator : 0;
}

/* A thread that creates several ranks of a communicator usually hands them out to others. */
static bool creator_has_other_rank(const tt_monitor *monitor)
{
    tt_monitor *other;
    LIST_FOREACH (other, &tt_monitors.all, link)
        if (other != monitor && id_of(other) == id_of(monitor) &&
            other->users.creator == monitor->users.creator)
            return true;
    return false;
}

/* Whether the thread that usually calls on `idle` is blocked in the stall of `stalled`. */
static bool is_blocked_by(tt_monitor *idle, tt_monitor *stalled, int64_t *timeout)
{
    const tt_users *users = &idle->users;
    uint64_t thread = find_blocked_user(users, stalled);
    /* Calls that wait for the worker have no numbers yet, and need no thread. */
    if (thread == 0 || !idle->ops->worker_is_idle(idle->owner))
        return false;
    bool other_thread = tt_users_include_other_than(users, thread) ||
                        tt_users_include_other_than(&stalled->users, thread) ||
                        (tt_users_at(users, 0) == 0 && creator_has_other_rank(idle));
    *timeout = other_thread ? TT_CYCLE_OTHER_THREAD : idle->team->settings->peer_timeout;
    return true;
}

/* Whether a thread that might send or receive with a tag on `source` is blocked in that stall. */
static bool tagged_is_blocked_by(tt_monitor *source, tt_monitor *stalled)
{
    return find_blocked_user(&source->tagged_users, stalled) ||
           find_blocked_user(&source->users, stalled);
}

/* The timeout of a cycle in which this stall holds up a call with a tag. */
static int64_t tagged_timeout(const tt_monitor *stalled)
{
    static int64_t counted_at;
    static bool has_one_thread;
    const tt_stall *stall = stall_of(stalled);
    if (stall->gives_up)
        return TT_CYCLE_GIVES_UP;
    bool is_unknown = stall->company == TT_COMPANY_UNKNOWN;
    if (is_unknown && tt_now() - counted_at >= TT_TICK) {
        counted_at = tt_now();
        has_one_thread = tt_program_threads() == 1;
    }
    return (is_unknown ? has_one_thread : stall->company == TT_ALONE)
               ? stalled->team->settings->peer_timeout
               : TT_CYCLE_OTHER_THREAD;
}

/* A receive from any source needs this rank only if no other could send. Joins their timeouts. */
static bool all_others_wait(const tt_monitor *monitor, int64_t *timeout)
{
    const tt_team *team = monitor->team;
    for (int rank = 0; rank < team->size; rank++) {
        tt_chain chain;
        if (rank == team->rank || tt_team_gone(team, rank))
            continue;
        if (!tt_team_read_chain(team, rank, &chain) || !tt_liveness_is_current(monitor, rank))
            return false;
        /* Another call may be a request that no thread is blocked on. */
        const tt_chain_entry *wait = &chain.entries[chain.count - 1];
        *timeout = tt_cycle_join_timeouts(
            *timeout, tt_signature_is_tagged(&wait->call) ? wait->timeout : TT_CYCLE_OTHER_THREAD);
    }
    return true;
}

/* Whether another rank's wait needs a call that this rank has yet to issue, or one after `own`,
 * which is this rank's stall or NULL. It goes by call numbers, as a message may be in flight. */
static bool needs_this_rank(tt_monitor *monitor, const tt_chain_entry *wait, const tt_stall *own)
{
    const tt_signature *call = &wait->call;
    bool is_peer = wait->peer == monitor->team->rank;
    if (!tt_kind_is_collective(call->kind)) {
        tt_signature match = {.kind = call->kind == TT_SEND ? TT_RECV : TT_SEND,
                              .root = wait->rank};
        return is_peer && tt_counter_read(tt_monitor_counter(monitor, &match)) < call->number;
    }
    /* Within one call, a wait for every rank leads straight to those that are missing. */
    if (own && tt_kind_is_collective(own->call.kind) && own->call.number == call->number)
        return is_peer && !tt_kind_needs_every_rank(call->kind);
    bool is_behind = own && tt_kind_is_collective(own->call.kind)
                         ? own->call.number < call->number
                         : tt_counter_read(&monitor->collectives) < call->number;
    return is_behind && (is_peer || tt_kind_needs_every_rank(call->kind));
}

/* ---- Chains ---- */

typedef struct {
    tt_chain_entry own;
    tt_monitor *source; /* NULL while nobody is known to wait for this stall */
    tt_cycle cycle;
    tt_chain chain;
} best_chain;

/* Which of the other ranks' waits in a communicator may depend on this rank's stall. */
typedef struct {
    bool ordered;          /* those in calls without tags, ... */
    const tt_stall *stall; /* ... as in needs_this_rank, ... */
    int64_t timeout;       /* ... with this timeout */
    bool tagged;
    enum { NOT_ASKED, ALL_WAIT, SOME_RUN } others; /* see all_others_wait */
    int64_t any_source_timeout;
} dependents;

static bool depends(tt_monitor *source, tt_monitor *stalled, dependents *on,
                    const tt_chain_entry *wait, int64_t *timeout)
{
    if (!tt_signature_is_tagged(&wait->call)) {
        *timeout = on->timeout;
        return on->ordered && needs_this_rank(source, wait, on->stall);
    }
    if (!on->tagged || (wait->peer >= 0 && wait->peer != source->team->rank))
        return false;
    if (wait->peer >= 0) {
        *timeout = tagged_timeout(stalled);
        return true;
    }
    if (on->others == NOT_ASKED) {
        on->any_source_timeout = tagged_timeout(stalled);
        on->others = all_others_wait(source, &on->any_source_timeout) ? ALL_WAIT : SOME_RUN;
    }
    *timeout = on->any_source_timeout;
    return on->others == ALL_WAIT;
}

static void consider_waiters(tt_monitor *source, tt_monitor *stalled, best_chain *best)
{
    dependents on = {.tagged =
                         !stall_of(stalled)->sending && tagged_is_blocked_by(source, stalled)};
    if (source == stalled && !waits_for_tagged(stalled)) {
        on.ordered = true;
        on.stall = stall_of(stalled);
        on.timeout = best->own.timeout;
    } else {
        on.ordered = is_blocked_by(source, stalled, &on.timeout);
    }
    const tt_team *team = source->team;
    bool uses_mirror = false;
    for (int rank = 0; (on.ordered || on.tagged) && rank < team->size; rank++) {
        tt_chain chain;
        if (rank == source->team->rank || !tt_team_read_chain(team, rank, &chain))
            continue;
        tt_chain_entry *wait = &chain.entries[chain.count - 1];
        int64_t timeout;
        if (wait->rank != rank || !depends(source, stalled, &on, wait, &timeout) ||
            !tt_liveness_is_current(source, rank))
            continue;
        uses_mirror |= !tt_team_is_local(team, rank);
        wait->peer = source->team->rank;
        wait->timeout = tt_cycle_join_timeouts(wait->timeout, timeout);
        tt_cycle cycle = tt_chain_close(&chain, &best->own);
        if (best->source && !tt_cycle_is_better(cycle, &chain, best->cycle, &best->chain))
            continue;
        best->source = source;
        best->cycle = cycle;
        memcpy(&best->chain, &chain, tt_chain_bytes(chain.count));
    }
    /* Without a status exchange, the copy of a remote rank's chain would outlive its stall. */
    if (uses_mirror)
        tt_mesh_request_status(team->mesh, false);
}

static tt_chain_entry entry_of(tt_monitor *monitor)
{
    const tt_stall *stall = stall_of(monitor);
    /* Until its own data has arrived, the rank may be waiting only for the network. */
    bool peer_is_certain = !stall->sending || stall->call.kind == TT_RECV;
    tt_chain_entry entry = {
        .id =
            tt_mix(tt_mix(id_of(monitor) + (uint64_t)monitor->team->rank) + (uint64_t)stall->since),
        .call = stall->call,
        .timeout = tt_users_at(&monitor->users, 1) ? TT_CYCLE_OTHER_THREAD
                                                   : monitor->team->settings->peer_timeout,
        .communicator = short_id_of(monitor),
        .pid = tt_team_pid(monitor->team, monitor->team->rank),
        .rank = monitor->team->rank,
        .peer = peer_is_certain ? stall->peer : -1};
    if (waits_for_tagged(monitor))
        entry.timeout = tagged_timeout(monitor);
    tt_chain_entry_set_name(&entry, tt_attributes_name(monitor->team->attributes).text);
    return entry;
}

/* Returns whether the chain has changed. */
static bool publish(tt_monitor *monitor, const tt_chain *chain)
{
    uint64_t hash = 0;
    for (uint64_t i = 0; i < chain->count; i++)
        hash = tt_mix(hash + chain->entries[i].id + (uint64_t)chain->entries[i].peer) | 1;
    hash += chain->count ? chain->checkpoint.id : 0;
    bool changed = hash != monitor->cycle.published;
    if (changed || chain->count > 0)
        tt_team_write_chain(monitor->team, monitor->team->rank, chain);
    monitor->cycle.published = hash;
    if (changed && monitor->team->mesh)
        tt_mesh_send_status(monitor->team->mesh);
    return changed;
}

static bool extend_chain(tt_monitor *monitor)
{
    tt_cycle_state *state = &monitor->cycle;
    const tt_own_stall *own = &monitor->stalls[state->stall_source];
    best_chain best;
    best.source = NULL;
    best.cycle = state->found = (tt_cycle){0};
    best.chain.count = 0;
    if (own->deadline.waited < PUBLISH_AFTER || own->unconfirmed_for >= TT_STALE_AFTER ||
        tt_team_failed(monitor->team) || (waits_for_tagged(monitor) && stall_of(monitor)->sending))
        return publish(monitor, &best.chain);

    best.own = entry_of(monitor);
    consider_waiters(monitor, monitor, &best);
    tt_monitor *other;
    LIST_FOREACH (other, &tt_monitors.all, link)
        if (tt_team_has_chains(other->team) && id_of(other) != id_of(monitor) &&
            !tt_team_failed(other->team))
            consider_waiters(other, monitor, &best);
    state->found = best.cycle;
    /* A full chain may be part of a cycle that only one rank sees. `previous` outlives the chain,
     * whose withdrawal can arrive before the fault that caused it. */
    if (best.cycle.length > 0 || best.chain.count == TT_CHAIN_ENTRIES) {
        state->previous = best.source;
        memcpy(&state->incoming, &best.chain, tt_chain_bytes(best.chain.count));
    }
    tt_chain_append(&best.chain, &best.own);
    return publish(monitor, &best.chain);
}

/* ---- Warnings and errors ---- */

const char *tt_cycle_summary(const tt_cycle_state *state)
{
    bool is_within_one =
        tt_chain_has_tagged(&state->incoming) && !tt_chain_crosses(&state->incoming);
    return is_within_one ? CYCLE_TEXT : CYCLE_TEXT " in different communicators";
}

static void raise_cycle(tt_monitor *monitor, const tt_chain *chain, const char *message)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_MISMATCH);
    tt_chain_add_ranks(chain, short_id_of(monitor), monitor->team->size, &diagnosis.fault.culprits);
    tt_text_add(&diagnosis.text, "%.*s", (int)strcspn(message, "\n"), message);
    tt_diagnosis_raise(&diagnosis, monitor->team);
}

void tt_cycle_propagate(tt_monitor *monitor, const tt_fault *fault)
{
    const char *message = strstr(fault->message, CYCLE_TEXT);
    if (fault->status != TUTTI_ERR_MISMATCH || !message)
        return;
    tt_loop_lock(&tt_control_loop);
    const tt_cycle_state *state = &monitor->cycle;
    if (state->previous)
        raise_cycle(state->previous, &state->incoming, message);
    tt_loop_unlock(&tt_control_loop);
}

static void warn(const tt_monitor *monitor, const char *message, int64_t timeout)
{
    tt_prefix prefix = tt_attributes_prefix(monitor->team->attributes);
    if (timeout > 0)
        tt_log(TT_LOG_WARN, monitor->team->rank, "%s%s; this becomes an error after %.1f s",
               prefix.text, message, (double)timeout / TT_SECOND);
    else
        tt_log(TT_LOG_WARN, monitor->team->rank, "%s%s; this is no error, since %s", prefix.text,
               message,
               timeout == TT_CYCLE_OTHER_THREAD ? "another thread may yet make one of the calls"
               : timeout == TT_CYCLE_GIVES_UP   ? "one of the waits has a time limit"
                                                : "the peer timeout is 0");
}

static void report(tt_monitor *monitor, int64_t elapsed)
{
    tt_cycle_state *state = &monitor->cycle;
    tt_cycle cycle = state->found;
    /* The time before the cycle was first seen does not count. */
    elapsed = state->found_for > 0 ? elapsed : 1;
    state->found_for = cycle.length ? state->found_for + elapsed : 0;
    state->expiring_for += cycle.length && cycle.timeout > 0 ? elapsed : 0;
    bool confirmed = state->found_for >= CONFIRM_AFTER;
    if (!confirmed && monitor->cycle.shown)
        tt_stats_show_cycle(monitor->stats, "");
    monitor->cycle.shown = confirmed;
    if (!confirmed)
        return;

    char message[TT_ERROR_BYTES];
    tt_text text = tt_text_start(message, sizeof message);
    tt_text_add(&text, "%s, in a circle: ", tt_cycle_summary(state));
    const char *description = message + text.length;
    tt_text_add_cycle(&text, &state->incoming, cycle);
    tt_stats_show_cycle(monitor->stats, description);
    bool expires = cycle.timeout > 0;
    /* Once for each call, not each stall: any data from the network begins a new stall. */
    uint64_t warning = tt_mix(tt_signature_tag(&stall_of(monitor)->call) +
                              (uint64_t)stall_of(monitor)->call.root) +
                       expires;
    /* Threads that listen for messages on every rank would repeat it for ever. */
    if (!expires && tt_chain_has_tagged(&state->incoming))
        warning = 1;
    if (warning != monitor->cycle.warned)
        warn(monitor, message, cycle.timeout);
    monitor->cycle.warned = warning;
    if (expires && state->expiring_for >= cycle.timeout && state->previous) {
        raise_cycle(state->previous, &state->incoming, message);
        /* A longer cycle's fault is propagated here from a rank that knows its culprits. */
        if (cycle.length == state->incoming.count)
            raise_cycle(monitor, &state->incoming, message);
    }
}

/* ---- Ticks ---- */

/* Chains pass between communicators, so all are extended together. */
static void extend_all_chains(void)
{
    bool changed = true;
    for (int pass = 0; changed && pass < MAX_PASSES; pass++) {
        changed = false;
        tt_monitor *monitor;
        TAILQ_FOREACH (monitor, &tt_monitors.stalled, cycle.link)
            changed |= extend_chain(monitor);
    }
}

static bool has_stall(const tt_monitor *monitor, tt_stall_source source)
{
    return monitor->stalls[source].wait.stall.call.number != 0;
}

/* A rank publishes one chain. Stalls that name a blocked thread come first. */
static tt_stall_source source_to_follow(const tt_monitor *monitor)
{
    /* If the creator waits for a message, the host's call is likely to run in the background. */
    uint64_t thread = monitor->stalls[TT_STALL_TAGGED].wait.stall.thread;
    if (has_stall(monitor, TT_STALL_HOST) && thread != monitor->users.creator)
        return TT_STALL_HOST;
    /* Relaxed: a lone word. */
    bool awaits_gpu = has_stall(monitor, TT_STALL_GPU) &&
                      atomic_load_explicit(&monitor->gpu_waiter, memory_order_relaxed) != 0;
    return has_stall(monitor, TT_STALL_TAGGED) && !awaits_gpu ? TT_STALL_TAGGED : TT_STALL_GPU;
}

void tt_cycle_tick(tt_monitor *monitor, int64_t elapsed)
{
    tt_cycle_state *state = &monitor->cycle;
    bool was_stalled = state->since != 0;
    state->stall_source = source_to_follow(monitor);
    /* After a fault `previous` stays, for tt_cycle_propagate. */
    if (stall_of(monitor)->since != state->since && !tt_team_failed(monitor->team)) {
        state->since = stall_of(monitor)->since;
        state->found = (tt_cycle){0};
        state->found_for = state->expiring_for = 0;
        state->previous = NULL;
    }
    if (!was_stalled && state->since != 0)
        TAILQ_INSERT_TAIL(&tt_monitors.stalled, monitor, cycle.link);
    if (was_stalled && state->since == 0) {
        TAILQ_REMOVE(&tt_monitors.stalled, monitor, cycle.link);
        extend_chain(monitor); /* withdraws it */
    }
    if (monitor == TAILQ_FIRST(&tt_monitors.stalled))
        extend_all_chains();
    report(monitor, elapsed);
}

void tt_cycle_forget(tt_monitor *monitor)
{
    if (monitor->cycle.since != 0)
        TAILQ_REMOVE(&tt_monitors.stalled, monitor, cycle.link);
    tt_monitor *other;
    TAILQ_FOREACH (other, &tt_monitors.stalled, cycle.link)
        if (other->cycle.previous == monitor)
            other->cycle.previous = NULL;
}
