/* Follows who waits for whom, to find the rank that is really late, or a cycle within one
 * communicator. */
#include "base/log.h"
#include "control/history.h"
#include "health/monitor.h"

#define MAX_WAITS_SHOWN 8

/* One thread block reports a kernel's wait, while another may have work but no multiprocessor. */
#define TICKS_FOR_A_BUSY_GPU (5 * TT_SECOND / TT_TICK)
/* Data that has reached a machine may not have reached its rank yet. Polls are 20 ms apart. */
#define POLLS_FOR_A_NETWORK 10

static bool is_waiting(const tt_monitor *monitor, int rank, tt_wait *wait)
{
    return tt_liveness_is_current(monitor, rank) && tt_wait_read(monitor->team, rank, wait);
}

/* The ranks that must make a further call before this stall can end. */
static tt_rank_set awaited_ranks(const tt_team *team, const tt_stall *stall)
{
    tt_rank_set awaited = {{0}};
    if (tt_kind_is_collective(stall->call.kind)) {
        for (int rank = 0; rank < team->size; rank++)
            if (tt_history_started(&team->states[rank]) < stall->call.number)
                tt_rank_set_add(&awaited, rank);
    } else if (stall->peer >= 0) {
        tt_rank_set_add(&awaited, stall->peer);
    }
    return awaited;
}

/* A rank that `wait` depends on and that is itself waiting, or -1. A rank that has refused a
 * message waits for nobody; its own monitor reports that. */
static int next_in_chain(const tt_monitor *monitor, const tt_wait *wait, tt_wait *next)
{
    tt_rank_set awaited = awaited_ranks(monitor->team, &wait->stall);
    TT_EACH_RANK (rank, &awaited)
        if (is_waiting(monitor, rank, next) && !next->stall.refused)
            return rank;
    return -1;
}

/* Whether `wait` is the stall in `noted`, and was confirmed since. If it is new, saves it. */
static bool has_persisted(const tt_team *team, tt_wait *noted, const tt_wait *wait)
{
    uint64_t grace = wait->source == TT_STALL_GPU ? TICKS_FOR_A_BUSY_GPU : 0;
    grace += team->mesh ? POLLS_FOR_A_NETWORK : 0;
    if (noted->stall.since == wait->stall.since && noted->source == wait->source)
        return tt_wait_confirmed(wait, noted->stall.reports + grace);
    *noted = *wait;
    return false;
}

/* A deadlock is real only if all its ranks were stalled at one moment with no data in flight, and
 * each has polled again since. So any change restarts the count for all. */
static void check_for_deadlock(tt_monitor *monitor, const tt_wait *own)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_MISMATCH);
    tt_rank_set *cycle = &diagnosis.fault.culprits;
    tt_text_add(&diagnosis.text, "the calls do not match, and wait for each other: rank %d",
                monitor->team->rank);
    bool unchanged = true;
    bool confirmed = true;
    tt_wait wait = *own;
    int rank = monitor->team->rank;
    for (int waits = 0; rank >= 0 && !tt_rank_set_has(cycle, rank); waits++) {
        tt_rank_set_add(cycle, rank);
        const tt_stall *noted = &monitor->in_deadlock[rank].stall;
        unchanged &= noted->since == wait.stall.since && !noted->sending && !wait.stall.sending;
        confirmed &= has_persisted(monitor->team, &monitor->in_deadlock[rank], &wait);
        tt_wait current = wait;
        rank = next_in_chain(monitor, &current, &wait);
        if (waits < MAX_WAITS_SHOWN) {
            tt_text_add(&diagnosis.text, "%s waits in ", waits ? ", which" : "");
            tt_text_add_call(&diagnosis.text, &current.stall.call);
            tt_text_add(&diagnosis.text, " for rank %d", rank);
        } else if (waits == MAX_WAITS_SHOWN) {
            tt_text_add(&diagnosis.text, ", and so on");
        }
    }
    if (rank == monitor->team->rank && unchanged && confirmed)
        tt_diagnosis_raise(&diagnosis, monitor->team);
    if (rank != monitor->team->rank || !unchanged) {
        TT_EACH_RANK (member, cycle)
            if (!tt_wait_read(monitor->team, member, &monitor->in_deadlock[member]))
                monitor->in_deadlock[member].stall.since = 0;
    }
}

/* The ranks at the ends of all chains of waiting that start here. */
static tt_rank_set find_stragglers(const tt_monitor *monitor, const tt_wait *own)
{
    tt_rank_set stragglers = {{0}};
    tt_rank_set reached = {{0}};
    int *queue = monitor->queue;
    queue[0] = monitor->team->rank;
    tt_rank_set_add(&reached, monitor->team->rank);
    uint64_t expanded = 0; /* a collective whose awaited ranks are queued already */
    for (int next = 0, queued = 1; next < queued; next++) {
        tt_wait wait = *own;
        if (next > 0 && !is_waiting(monitor, queue[next], &wait)) {
            tt_rank_set_add(&stragglers, queue[next]);
            continue;
        }
        bool collective = tt_kind_is_collective(wait.stall.call.kind);
        if (collective && wait.stall.call.number == expanded)
            continue;
        tt_rank_set awaited = awaited_ranks(monitor->team, &wait.stall);
        if (collective && tt_rank_set_count(&awaited) > 0)
            expanded = wait.stall.call.number;
        else if (wait.stall.peer >= 0)
            tt_rank_set_add(&awaited, wait.stall.peer); /* it has begun, and is slow or stopped */
        TT_EACH_RANK (rank, &awaited) {
            if (!tt_rank_set_has(&reached, rank))
                queue[queued++] = rank;
            tt_rank_set_add(&reached, rank);
        }
    }
    return stragglers;
}

static int rank_of_world_rank(const tt_team *team, int world_rank)
{
    for (int rank = 0; rank < team->size; rank++)
        if (tt_team_world_rank(team, rank) == world_rank)
            return rank;
    return -1;
}

/* Stragglers may themselves be waiting, in other communicators of the world. */
typedef struct {
    tt_rank_set here;            /* causes, as ranks of this communicator */
    tt_rank_set elsewhere;       /* causes that are not members, as world ranks */
    tt_rank_set waiting_members; /* the members that wait for those */
    int32_t root_cause;          /* one of the causes, to pass on */
    int32_t loss;                /* what one of the stragglers has lost elsewhere, or 0 */
} causes;

static causes find_causes(const tt_monitor *monitor, const tt_wait *wait)
{
    const tt_team *team = monitor->team;
    tt_rank_set stragglers = find_stragglers(monitor, wait);
    causes found = {0};
    TT_EACH_RANK (rank, &stragglers) {
        int32_t root_cause =
            tt_liveness_silence(monitor, rank) < TT_STALE_AFTER ? tt_root_cause_of(team, rank) : 0;
        /* A rank may have continued without the peer that it lost, so this is only a hint. */
        if (root_cause < 0) {
            found.loss = root_cause;
            root_cause = 0;
        }
        int cause = root_cause ? tt_root_cause_rank(root_cause) : tt_team_world_rank(team, rank);
        int member = root_cause ? rank_of_world_rank(team, cause) : rank;
        found.root_cause = 1 + cause;
        if (member >= 0) {
            tt_rank_set_add(&found.here, member == monitor->team->rank ? rank : member);
        } else {
            tt_rank_set_add(&found.elsewhere, cause);
            tt_rank_set_add(&found.waiting_members, rank);
        }
    }
    return found;
}

static void add_reason(const tt_monitor *monitor, int rank, tt_text *text)
{
    if (tt_liveness_silence(monitor, rank) >= TT_STALE_AFTER)
        tt_text_add(text, ": stopped or frozen%s",
                    tt_team_is_local(monitor->team, rank) ? "" : ", or cut off");
    else
        tt_text_add(text, ": alive, but late");
}

static void describe_delay(const tt_monitor *monitor, const tt_own_stall *own, const causes *found,
                           tt_diagnosis *diagnosis)
{
    tt_text *text = &diagnosis->text;
    tt_diagnosis_start(diagnosis, TUTTI_ERR_TIMEOUT);
    tt_text_add_call(text, &own->wait.stall.call);
    tt_text_add(text, " has waited %.1f s for ", (double)own->deadline.waited / TT_SECOND);
    int first = tt_rank_set_next(&found->here, 0);
    diagnosis->fault.culprits = first >= 0 ? found->here : found->waiting_members;
    if (first >= 0) {
        tt_text_add_each_rank(text, &found->here);
        int world_rank = tt_team_world_rank(monitor->team, first);
        if (world_rank != first && tt_rank_set_count(&found->here) == 1)
            tt_text_add(text, " (" TT_WORLD_RANK ")", world_rank);
        if (monitor->cycle.found.length > 0)
            tt_text_add(text, ": %s", tt_cycle_summary(&monitor->cycle));
        else
            add_reason(monitor, first, text);
        if (found->loss)
            tt_text_add(text, ", after losing " TT_WORLD_RANK, tt_root_cause_rank(found->loss));
    } else if (tt_rank_set_count(&found->elsewhere) > 0) {
        tt_text_add_each_rank(text, &found->elsewhere);
        tt_text_add(text, " of the original communicator, which holds up a member of this one");
    } else {
        tt_text_add(text, "ranks that are all waiting too");
    }
}

static void warn_or_raise(const tt_team *team, tt_diagnosis *diagnosis, bool overdue)
{
    if (overdue)
        tt_diagnosis_raise(diagnosis, team);
    else
        tt_log(TT_LOG_WARN, team->rank, "%s%s", tt_attributes_prefix(team->attributes).text,
               diagnosis->fault.message);
}

void tt_delay_check(tt_monitor *monitor, tt_own_stall *own)
{
    check_for_deadlock(monitor, &own->wait);
    causes found = find_causes(monitor, &own->wait);
    if (found.root_cause)
        tt_world_set_cause(monitor->world, found.root_cause);

    bool overdue = tt_deadline_has_expired(&own->deadline);
    if (!overdue && !tt_deadline_take_warning(&own->deadline))
        return;
    tt_diagnosis diagnosis;
    describe_delay(monitor, own, &found, &diagnosis);
    warn_or_raise(monitor->team, &diagnosis, overdue);
}

void tt_delay_check_tagged(const tt_monitor *monitor, const tt_stall *stall, tt_deadline *deadline)
{
    bool overdue = tt_deadline_has_expired(deadline);
    if (!overdue && !tt_deadline_take_warning(deadline))
        return;
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_TIMEOUT);
    tt_text *text = &diagnosis.text;
    tt_text_add_call(text, &stall->call);
    tt_text_add(text, " has waited %.1f s for ", (double)deadline->waited / TT_SECOND);
    if (stall->peer >= 0) {
        tt_rank_set_add(&diagnosis.fault.culprits, stall->peer);
        tt_text_add(text, "rank %d", stall->peer);
    } else {
        tt_text_add(text, "any rank");
    }
    tt_loop_lock(&tt_control_loop);
    const tt_cycle_state *cycle = &monitor->cycle;
    if (cycle->found.length > 0 && cycle->since == stall->since) {
        tt_text_add(text, ": %s, in a circle: ", tt_cycle_summary(cycle));
        tt_text_add_cycle(text, &cycle->incoming, cycle->found);
    } else if (stall->peer >= 0) {
        add_reason(monitor, stall->peer, text);
    }
    tt_loop_unlock(&tt_control_loop);
    warn_or_raise(monitor->team, &diagnosis, overdue);
}
