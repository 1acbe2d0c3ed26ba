#include "host/channels.h"

#include "base/cores.h"
#include "base/log.h"
#include "host/helpers.h"
#include "host/offers.h"
#include "host/openmp.h"

/* Below this, waking helpers takes about as long as they save. A lane holds no more. */
#define LONG_CALL_BYTES ((size_t)1 << 20)
#define MIN_CHANNEL_BYTES ((size_t)256 << 10)
/* OpenMP's threads are usually awake. */
#define MIN_OPENMP_CALL_BYTES ((size_t)64 << 10)
#define MIN_OPENMP_CHANNEL_BYTES ((size_t)16 << 10)
/* Longer than waking a thread on a free core takes. */
#define LATE_AFTER (500 * TT_MICROSECOND)

/* The atomics are for the thread that made the call. They are relaxed unless it says otherwise,
 * since they only shape its waiting. */
typedef struct {
    tt_host host; /* with this channel's lanes, operands, waiter and counters */
    tt_stats stats;
    tt_run run;
    alignas(TT_CACHE_LINE) _Atomic int awaited; /* the peer that its helper waits for, or -1 */
    tt_counter polls;                           /* in which its helper could do nothing */
    _Atomic tt_progress outcome;                /* TT_BLOCKED until it has ended */
    uint64_t reported_polls;                    /* the caller's copy */
} channel;

struct tt_channels {
    int most;            /* that this rank offers */
    bool shares_process; /* with other ranks, whose threads would look like OpenMP's */
    int made;            /* of `extra`, counting channel 0 */
    channel *extra[TT_MAX_SHM_CHANNELS];
    tt_helpers helpers;
    int late_calls; /* in a row */

    /* One run at a time has the channels, from its offer to its end. */
    bool is_taken;
    bool uses_openmp;
    int count;      /* 0 until the ranks have agreed */
    int own;        /* the channel that the caller's thread runs, or TT_NO_TASK */
    uint64_t moved; /* the helpers' bytes when it last looked */
    int64_t began;
    int64_t first_took; /* channel 0's time */
};

/* ---- A helper's part ---- */

static void help(void *context, int index)
{
    channel *self = ((tt_channels *)context)->extra[index];
    const tt_team *team = self->host.team;
    tt_waiter *waiter = &self->host.waiter;
    tt_progress progress;
    for (;;) {
        /* Read first: what a peer sent before it aborted still counts. */
        bool failed = tt_team_failed(team);
        progress = tt_run_rounds(&self->host, &self->run);
        if (progress == TT_DONE || progress == TT_FAILED || failed)
            break;
        if (progress == TT_MOVED)
            tt_waiter_finish(waiter);
        else
            tt_counter_add(&self->polls, 1);
        waiter->peer = self->run.stall.peer;
        atomic_store_explicit(&self->awaited, waiter->peer, memory_order_relaxed);
        tt_waiter_pause(waiter);
    }
    atomic_store_explicit(&self->awaited, -1, memory_order_relaxed);
    tt_waiter_finish(waiter);
    /* Release: pairs with outcome_of. */
    atomic_store_explicit(&self->outcome, progress == TT_DONE ? TT_DONE : TT_FAILED,
                          memory_order_release);
    tt_wake(team, team->rank);
}

static tt_progress outcome_of(const channel *self)
{
    /* Acquire: shows its results. */
    return atomic_load_explicit(&self->outcome, memory_order_acquire);
}

/* ---- Setting up ---- */

tutti_status tt_channels_create(tt_host *host, const tt_settings *settings)
{
    const tt_team *team = host->team;
    if (team->local_cores < 2 * team->size || tt_shm_channels(team->size) == 1)
        return TUTTI_OK;
    tt_channels *channels = host->channels = calloc(1, sizeof *channels);
    if (!channels)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    channels->most = TT_MAX(TT_MIN(team->own_cores, tt_shm_channels(team->size)), 1);
    if (settings->threads > 0)
        channels->most = TT_MIN(channels->most, (int)settings->threads);
    for (int peer = 0; peer < team->size; peer++)
        channels->shares_process |=
            peer != team->rank && tt_team_same_process(team, peer, team->rank);
    tt_log(TT_LOG_DEBUG, team->rank, "long host calls may use %d threads", channels->most);
    channels->made = 1;
    tt_helpers_init(&channels->helpers, help, channels);
    return TUTTI_OK;
}

static void free_channel(channel *self)
{
    tt_host_free_operands(&self->host);
    tt_shm_lanes_close(&self->host.shm);
    free(self);
}

void tt_channels_destroy(tt_host *host)
{
    tt_channels *channels = host->channels;
    if (!channels)
        return;
    tt_helpers_destroy(&channels->helpers);
    for (int index = 1; index < channels->made; index++)
        free_channel(channels->extra[index]);
    free(channels);
}

static tutti_status make_channel(const tt_host *host, int index, channel **result)
{
    channel *self = aligned_alloc(alignof(channel), sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a channel");
    memset(self, 0, sizeof *self);
    self->host = (tt_host){.team = host->team,
                           .arithmetic = host->arithmetic,
                           .stats = &self->stats,
                           .min_zcopy = host->min_zcopy,
                           .all_threads = host->all_threads,
                           .waiter = tt_waiter_start(host->team)};
    self->stats.profiles = host->stats->profiles;
    self->awaited = -1;
    tutti_status status = tt_shm_lanes_open(&self->host.shm, host->team, index);
    if (status == TUTTI_OK)
        status = tt_host_allocate_operands(&self->host);
    if (status == TUTTI_OK)
        *result = self;
    else
        free_channel(self);
    return status;
}

/* ---- Agreeing ---- */

void tt_channels_withdraw(const tt_host *host)
{
    if (host->channels)
        tt_offers_withdraw(host->team);
}

static size_t bytes_of(const tt_run *run)
{
    const tt_layout *layout = &run->layout;
    return layout->count * run->call->unit * (layout->split ? 1 : layout->blocks);
}

void tt_channels_consider(tt_run *run)
{
    tt_kind kind = run->call->signature.kind;
    /* Offers make ranks wait for each other, so only calls that do so anyway have them. */
    bool is_long = tt_kind_needs_every_rank(kind)
                       ? bytes_of(run) >= MIN_OPENMP_CALL_BYTES
                       : run->call->count * run->call->unit >= LONG_CALL_BYTES;
    if (tt_kind_is_pairwise(kind) || run->call->stream != TUTTI_HOST || !is_long)
        return;
    run->spread = TT_TO_OFFER;
    /* Only a message can show that a send and its receive differ, so one goes ahead. */
    if (run->lane == TT_LANE_TRANSFER) {
        run->spread = TT_FIRST_MESSAGE;
        run->rounds = 1;
    }
}

static size_t useful_helper_channels(const tt_channels *channels, const tt_run *run)
{
    /* Between two ranks, one thread is twice as fast. */
    bool is_pair = run->plan->key.ranks == 2 || run->lane == TT_LANE_TRANSFER;
    size_t bytes = bytes_of(run);
    if (bytes < LONG_CALL_BYTES << is_pair)
        return 1;
    if (channels->helpers.started > 0)
        return bytes / MIN_CHANNEL_BYTES;
    /* The program may have bound this thread since init, and new helpers would share its core. */
    cpu_set_t allowed = tt_cores_allowed();
    return TT_MIN(bytes / MIN_CHANNEL_BYTES, (size_t)CPU_COUNT(&allowed));
}

static int choose_threads(const tt_host *host, const tt_run *run)
{
    tt_channels *channels = host->channels;
    if (channels->is_taken || channels->most == 1 ||
        tt_backoff_is_active(&host->helper_backoff, tt_now()))
        return 1;
    /* A parallel region cannot be left while it waits, as a group needs. */
    size_t threads = run->is_alone && !channels->shares_process
                         ? (size_t)tt_openmp_threads(host->team->own_cores)
                         : 0;
    channels->uses_openmp = threads > 0;
    threads = threads ? TT_MIN(threads, bytes_of(run) / MIN_OPENMP_CHANNEL_BYTES)
                      : useful_helper_channels(channels, run);
    return (int)TT_MAX(TT_MIN(threads, (size_t)channels->most), 1);
}

static tutti_status make_offer(tt_host *host, tt_run *run)
{
    tt_channels *channels = host->channels;
    int wanted = choose_threads(host, run);
    for (; channels->made < wanted; channels->made++)
        TT_TRY(make_channel(host, channels->made, &channels->extra[channels->made]));
    run->offer = tt_offer_make(host->team, &run->call->signature, wanted);
    run->has_channels = run->offer && wanted > 1;
    channels->is_taken |= run->has_channels;
    /* With one channel the outcome is known, and such a call cannot end before all have read it. */
    bool is_settled = wanted == 1 && tt_kind_needs_every_rank(run->call->signature.kind);
    run->spread = run->offer && !is_settled ? TT_OFFERED : TT_NOT_SPREAD;
    return TUTTI_OK;
}

/* With fewer rounds than channels, some get none. */
static tutti_status divide_rounds(tt_host *host, tt_run *run, int count)
{
    tt_channels *channels = host->channels;
    /* In a ring or a tree, the layout decides the order of a sum. */
    if (run->first_round == 0 && run->plan->direct_phases)
        tt_run_cut(host, run, (uint64_t)count);
    TT_TRY(tt_run_reserve(host, run));
    uint64_t first = run->first_round;
    uint64_t rounds = run->rounds - first;
    for (int index = 1; index < count; index++) {
        channel *other = channels->extra[index];
        TT_TRY(tt_run_reserve(&other->host, run));
        other->run = *run;
        other->run.lane = TT_LANE_COLLECTIVE; /* with one run at a time, one kind serves all */
        other->run.is_zcopy = false;
        other->run.first_round = other->run.iteration = first + TT_DIVIDE_UP(rounds * index, count);
        other->run.rounds = first + TT_DIVIDE_UP(rounds * (index + 1), count);
        /* Relaxed: posting the tasks publishes it. */
        atomic_store_explicit(&other->outcome, TT_BLOCKED, memory_order_relaxed);
    }
    run->rounds = first + TT_DIVIDE_UP(rounds, count);
    channels->count = count;
    channels->own = 0;
    channels->moved = 0;
    channels->began = tt_now();
    tt_helpers_post(&channels->helpers, 1, count);
    run->spread = channels->uses_openmp ? TT_AWAITS_OPENMP : TT_SPREAD;
    if (!channels->uses_openmp)
        tt_helpers_wake(&channels->helpers, count - 1);
    return TUTTI_OK;
}

static void release(tt_channels *channels, tt_run *run)
{
    channels->is_taken &= !run->has_channels;
    run->spread = TT_NOT_SPREAD;
}

/* Takes the run as far towards its channels as the other ranks' offers allow. */
static tutti_status agree(tt_host *host, tt_run *run)
{
    if (run->spread == TT_TO_OFFER)
        TT_TRY(make_offer(host, run));
    if (run->spread != TT_OFFERED)
        return TUTTI_OK;
    run->stall.refused = 0;
    int count = tt_offer_settle(host->team, &run->call->signature, run->offer, &run->stall.peer);
    if (count == 1)
        release(host->channels, run);
    return count > 1 ? divide_rounds(host, run, count) : TUTTI_OK;
}

/* ---- The caller's part ---- */

/* Runs channel 0, and then any that no helper has begun. TT_DONE once none is left. */
static tt_progress run_own_channels(tt_host *host, tt_run *run)
{
    tt_channels *channels = host->channels;
    tt_progress so_far = TT_BLOCKED;
    for (; channels->own != TT_NO_TASK; channels->own = tt_helpers_take(&channels->helpers, 0)) {
        channel *other = channels->extra[channels->own];
        tt_progress progress =
            other ? tt_run_rounds(&other->host, &other->run) : tt_run_rounds(host, run);
        if (other)
            run->stall = other->run.stall;
        if (progress != TT_DONE)
            return TT_MAX(progress, so_far);
        if (other)
            atomic_store_explicit(&other->outcome, TT_DONE, memory_order_relaxed);
        else
            channels->first_took = tt_now() - channels->began;
        so_far = TT_MOVED;
    }
    return TT_DONE;
}

/* A helper's progress counts as the call's. */
static tt_progress watch_helpers(tt_channels *channels, tt_run *run)
{
    bool all_done = true;
    uint64_t moved = 0;
    run->stall.refused = 0;
    run->stall.peer = -1;
    for (int index = 1; index < channels->count; index++) {
        const channel *other = channels->extra[index];
        /* After a fault it makes one more pass, in which it may still finish. */
        while (outcome_of(other) == TT_BLOCKED && tt_team_failed(other->host.team))
            sched_yield();
        all_done &= outcome_of(other) == TT_DONE;
        moved += tt_counter_read(&other->stats.sent[TT_VIA_SHM]) +
                 tt_counter_read(&other->stats.received[TT_VIA_SHM]);
        int awaited = atomic_load_explicit(&other->awaited, memory_order_relaxed);
        run->stall.peer = TT_MAX(run->stall.peer, awaited);
    }
    bool has_moved = moved != channels->moved;
    channels->moved = moved;
    return all_done ? TT_DONE : has_moved ? TT_MOVED : TT_BLOCKED;
}

/* Channels are equally long. If they end far apart again and again, the helpers' cores are busy,
 * and are better left to whatever runs there. */
static void judge_helpers(tt_host *host)
{
    tt_channels *channels = host->channels;
    int64_t now = tt_now();
    bool late = now - channels->began > channels->first_took * 3 / 2 + LATE_AFTER;
    channels->late_calls = late ? TT_MIN(channels->late_calls + 1, 2) : 0;
    if (channels->late_calls == 2)
        tt_backoff_extend(&host->helper_backoff, now);
    else if (!late)
        tt_backoff_reset(&host->helper_backoff);
}

static tt_progress run_spread(tt_host *host, tt_run *run)
{
    tt_channels *channels = host->channels;
    tt_progress progress = run_own_channels(host, run);
    if (progress == TT_DONE)
        progress = watch_helpers(channels, run);
    if (progress != TT_DONE)
        return progress;
    for (int index = 1; index < channels->count; index++)
        tt_stats_move_traffic(host->stats, &channels->extra[index]->stats);
    if (!channels->uses_openmp)
        judge_helpers(host);
    channels->count = 0;
    release(channels, run);
    return TT_DONE;
}

tt_progress tt_channels_advance(tt_host *host, tt_run *run)
{
    tt_spread before = run->spread;
    if (run->spread == TT_FIRST_MESSAGE) {
        tt_progress progress = tt_run_rounds(host, run);
        if (progress != TT_DONE)
            return progress;
        run->first_round = 1;
        run->rounds = tt_layout_rounds(&run->layout);
        run->spread = TT_TO_OFFER;
    }
    tutti_status status = agree(host, run);
    if (status != TUTTI_OK) {
        tt_team_raise_own(host->team, status);
        return TT_FAILED;
    }
    tt_progress progress = TT_BLOCKED;
    if (run->spread == TT_SPREAD)
        progress = run_spread(host, run);
    else if (run->spread == TT_NOT_SPREAD)
        progress = tt_run_rounds(host, run);
    return progress == TT_BLOCKED && run->spread != before ? TT_MOVED : progress;
}

typedef struct {
    tt_channels *channels;
    void (*finish)(void *);
    void *context;
} region;

/* Thread i prefers channel i, whose data a static schedule has left in its cache. */
static void join_region(void *context, int thread)
{
    const region *given = context;
    tt_channels *channels = given->channels;
    if (thread == 0) {
        given->finish(given->context);
        return;
    }
    int index =
        thread < TT_MAX_SHM_CHANNELS ? tt_helpers_take(&channels->helpers, thread) : TT_NO_TASK;
    if (index != TT_NO_TASK)
        help(channels, index);
}

void tt_channels_run_on_openmp(tt_host *host, tt_run *run, void (*finish)(void *), void *context)
{
    run->spread = TT_SPREAD;
    tt_openmp_run(join_region, &(region){host->channels, finish, context});
    judge_helpers(host);
}

bool tt_channels_are_stalled(const tt_host *host)
{
    tt_channels *channels = host->channels;
    if (!channels || channels->count == 0)
        return true;
    for (int index = 1; index < channels->count; index++) {
        const channel *other = channels->extra[index];
        /* The first of two polls may have begun before the last report. */
        if (index != channels->own && tt_helpers_have_taken(&channels->helpers, index) &&
            outcome_of(other) == TT_BLOCKED &&
            tt_counter_read(&other->polls) < other->reported_polls + 2)
            return false;
    }
    for (int index = 1; index < channels->count; index++)
        channels->extra[index]->reported_polls = tt_counter_read(&channels->extra[index]->polls);
    return true;
}

void tt_channels_stop(const tt_host *host)
{
    if (host->channels)
        tt_helpers_finish(&host->channels->helpers);
}
