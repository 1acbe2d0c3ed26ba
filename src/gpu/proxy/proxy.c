#include "gpu/proxy/proxy.h"

#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/system.h"
#include "base/yield.h"

/* After the last message moved, the thread spins, yields, and then naps between polls. */
#define SPINS 32
#define YIELD_FOR TT_MILLISECOND
#define SHORT_NAP (50 * TT_MICROSECOND)
#define SHORT_NAPS_FOR TT_SECOND
#define LONG_NAP TT_MILLISECOND
/* A graph's host node may be stuck behind one of the program's, which may wait for this call. */
#define GRAPH_NAP (100 * TT_MILLISECOND)

/* With all channels in use a plan needs the whole window, of which credits hold back up to half. */
#define RETURN_CREDITS_AFTER (200 * TT_MICROSECOND)
/* Asking whether data has arrived costs system calls or messages, and most waits end sooner. */
#define ASK_NETWORK_AFTER (100 * TT_MILLISECOND)
#define THREADS_OF_A_CORE 2

struct tt_proxy {
    /* The thread's, except during a pause. The transport also takes slots, under its own lock. */
    tt_proxy_common common;
    tt_proxy_fifo *fifos;
    bool has_entered; /* the lanes between machines */

    void *by_route; /* a search tree of the FIFOs, for the issuing thread */
    pthread_t thread;
    const uint64_t *ended;

    pthread_mutex_t lock;
    tt_condition changed;
    bool is_serving;
    bool is_stopped;
    bool has_graphs;
    /* Changed under the lock, and polled without. Relaxed: they only say when to take it. */
    _Atomic int pauses;
    _Atomic uint64_t expected;

    /* What the thread last saw of a wait. Relaxed: the watcher polls, and acts on what persists. */
    _Atomic bool is_sending;
    _Atomic uint64_t surveys;
    _Atomic uint64_t awaited_in[]; /* per rank: the last survey that found it awaited */
};

static bool is_paused(const tt_proxy *proxy)
{
    return atomic_load_explicit(&proxy->pauses, memory_order_relaxed) > 0;
}

static bool may_serve(const tt_proxy *proxy)
{
    return !is_paused(proxy) && !tt_team_failed(proxy->common.team);
}

/* A graph's kernels may end before its host node has run. */
static bool awaits_launch(const tt_proxy *proxy)
{
    return (int64_t)(atomic_load_explicit(&proxy->expected, memory_order_relaxed) -
                     __atomic_load_n(proxy->ended, __ATOMIC_RELAXED)) > 0;
}

static bool has_work(const tt_proxy *proxy)
{
    for (const tt_proxy_fifo *fifo = proxy->fifos; fifo; fifo = fifo->next)
        if (tt_proxy_fifo_has_work(fifo))
            return true;
    return false;
}

static void set_sending(tt_proxy *proxy, bool is_sending)
{
    atomic_store_explicit(&proxy->is_sending, is_sending, memory_order_relaxed);
}

static void survey(tt_proxy *proxy)
{
    uint64_t number = atomic_load_explicit(&proxy->surveys, memory_order_relaxed) + 1;
    for (const tt_proxy_fifo *fifo = proxy->fifos; fifo; fifo = fifo->next)
        if (fifo->lane && tt_proxy_fifo_awaits_peer(fifo))
            atomic_store_explicit(&proxy->awaited_in[fifo->route.peer], number,
                                  memory_order_relaxed);
    atomic_store_explicit(&proxy->surveys, number, memory_order_relaxed);
}

/* The thread holds the lanes only while it has work, so a host call never waits for them long. */
static void set_entered(tt_proxy *proxy, bool enters)
{
    tt_remote *remote = proxy->common.transport->remote;
    if (!remote || proxy->has_entered == enters)
        return;
    (enters ? tt_remote_enter : tt_remote_leave)(remote);
    proxy->has_entered = enters;
    set_sending(proxy, false);
}

static bool progress(tt_proxy *proxy)
{
    bool moved = false;
    int receiving = 0;
    int awaited = -1;
    for (tt_proxy_fifo *fifo = proxy->fifos; fifo; fifo = fifo->next) {
        moved |= tt_proxy_fifo_progress(fifo, &(uint64_t){UINT64_MAX});
        if (fifo->receives > 0)
            awaited = receiving++ == 0 ? fifo->route.peer : -1;
    }
    if (proxy->has_entered)
        moved |= tt_remote_progress(proxy->common.transport->remote, awaited);
    return moved;
}

static void attend_to_wait(tt_proxy *proxy, int64_t waited)
{
    if (waited < RETURN_CREDITS_AFTER)
        return;
    survey(proxy);
    if (!proxy->has_entered)
        return;
    for (tt_proxy_fifo *fifo = proxy->fifos; fifo; fifo = fifo->next)
        if (fifo->lane)
            tt_remote_return_credits(fifo->lane);
    set_sending(proxy, waited < ASK_NETWORK_AFTER ||
                           tt_remote_is_sending(proxy->common.transport->remote));
}

static void nap(tt_proxy *proxy, int64_t until)
{
    pthread_mutex_lock(&proxy->lock);
    if (!is_paused(proxy))
        tt_condition_wait_until(&proxy->changed, &proxy->lock, until);
    pthread_mutex_unlock(&proxy->lock);
}

/* It stays for a moment after the last launch, since the next call would have to wake it. */
static void serve(tt_proxy *proxy)
{
    int64_t since = 0;
    for (unsigned polls = 0; may_serve(proxy); polls++) {
        bool is_busy = has_work(proxy);
        set_entered(proxy, is_busy);
        if (is_busy && progress(proxy)) {
            polls = 0;
            since = 0;
        }
        if (polls < (proxy->common.team->crowded ? 1 : SPINS)) {
            tt_relax();
            continue;
        }
        int64_t now = tt_now();
        since = since ? since : now;
        attend_to_wait(proxy, now - since);
        if (now - since < YIELD_FOR && tt_try_yield(now, proxy->common.team->ranks_per_core))
            continue;
        if (!is_busy && !awaits_launch(proxy))
            break;
        nap(proxy, now + (now - since < SHORT_NAPS_FOR ? SHORT_NAP : LONG_NAP));
    }
    /* Takes back the slots of a kernel that has just ended, since a delegate may need them. */
    for (tt_proxy_fifo *fifo = proxy->fifos; fifo; fifo = fifo->next)
        if (fifo->open && !tt_team_failed(proxy->common.team)) {
            set_entered(proxy, true);
            tt_proxy_fifo_progress(fifo, &(uint64_t){0});
        }
    set_entered(proxy, false);
}

/* Launchers often bind a rank to one core, which its caller keeps busy waiting for the stream. */
static void leave_a_lone_core(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) > THREADS_OF_A_CORE)
        return;
    memset(&cores, 0xff, sizeof cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

static void *run(void *context)
{
    tt_proxy *proxy = context;
    leave_a_lone_core();
    pthread_mutex_lock(&proxy->lock);
    while (!proxy->is_stopped) {
        if (may_serve(proxy) && (awaits_launch(proxy) || has_work(proxy))) {
            proxy->is_serving = true;
            pthread_mutex_unlock(&proxy->lock);
            serve(proxy);
            pthread_mutex_lock(&proxy->lock);
            proxy->is_serving = false;
            pthread_cond_broadcast(&proxy->changed.base);
        } else if (proxy->has_graphs) {
            tt_condition_wait_until(&proxy->changed, &proxy->lock, tt_now() + GRAPH_NAP);
        } else {
            pthread_cond_wait(&proxy->changed.base, &proxy->lock);
        }
    }
    pthread_mutex_unlock(&proxy->lock);
    return NULL;
}

/* ---- Other threads ---- */

tutti_status tt_proxy_create(const tt_team *team, const tt_transport *transport,
                             const uint64_t *ended, tt_proxy **proxy)
{
    *proxy = calloc(1, sizeof **proxy + (size_t)team->size * sizeof *(*proxy)->awaited_in);
    if (!*proxy)
        return TT_FAIL_SYSTEM("cannot allocate a proxy");
    **proxy = (tt_proxy){.common = {.team = team, .transport = transport},
                         .ended = ended,
                         .surveys = 1,
                         .lock = PTHREAD_MUTEX_INITIALIZER};
    tt_condition_init(&(*proxy)->changed);
    return TUTTI_OK;
}

static void announce_and_unlock(tt_proxy *proxy)
{
    pthread_cond_broadcast(&proxy->changed.base);
    pthread_mutex_unlock(&proxy->lock);
}

void tt_proxy_stop(tt_proxy *proxy)
{
    tt_proxy_pause(proxy);
    pthread_mutex_lock(&proxy->lock);
    proxy->is_stopped = true;
    announce_and_unlock(proxy);
    if (proxy->fifos)
        pthread_join(proxy->thread, NULL);
}

void tt_proxy_free(void *any)
{
    tt_proxy *proxy = any;
    tdestroy(proxy->by_route, free);
    tt_proxy_slots_free(&proxy->common.slots);
    pthread_cond_destroy(&proxy->changed.base);
    pthread_mutex_destroy(&proxy->lock);
    free(proxy);
}

void tt_proxy_pause(tt_proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    atomic_fetch_add_explicit(&proxy->pauses, 1, memory_order_relaxed);
    pthread_cond_broadcast(&proxy->changed.base);
    while (proxy->is_serving)
        pthread_cond_wait(&proxy->changed.base, &proxy->lock);
    pthread_mutex_unlock(&proxy->lock);
}

void tt_proxy_resume(tt_proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    atomic_fetch_sub_explicit(&proxy->pauses, 1, memory_order_relaxed);
    announce_and_unlock(proxy);
}

void tt_proxy_expect(tt_proxy *proxy, uint64_t launches)
{
    pthread_mutex_lock(&proxy->lock);
    atomic_fetch_add_explicit(&proxy->expected, launches, memory_order_relaxed);
    announce_and_unlock(proxy);
}

void tt_proxy_expect_graphs(tt_proxy *proxy)
{
    pthread_mutex_lock(&proxy->lock);
    proxy->has_graphs = true;
    announce_and_unlock(proxy);
}

static int compare_routes(const void *left, const void *right)
{
    const tt_proxy_route *a = left;
    const tt_proxy_route *b = right;
    if (a->peer != b->peer)
        return a->peer - b->peer;
    return 2 * ((int)a->lane - (int)b->lane) + a->sends - b->sends;
}

static tt_proxy_fifo *fifo_for(const tt_proxy *proxy, tt_proxy_route route)
{
    tt_proxy_fifo **node = tfind(&route, &proxy->by_route, compare_routes);
    return node ? *node : NULL;
}

tt_gpu_channel *tt_proxy_find_fifo(const tt_proxy *proxy, tt_proxy_route route)
{
    const tt_proxy_fifo *fifo = fifo_for(proxy, route);
    return fifo ? fifo->channels_on_gpu : NULL;
}

tutti_status tt_proxy_add_fifo(tt_proxy *proxy, tt_proxy_route route, tt_gpu_channel *channels,
                               tt_gpu_channel *channels_on_gpu)
{
    bool is_local = tt_team_is_local(proxy->common.team, route.peer);
    tt_proxy_fifo *fifo = malloc(sizeof *fifo);
    if (fifo)
        *fifo = (tt_proxy_fifo){
            route,    &proxy->common,  is_local ? &tt_proxy_over_shm : &tt_proxy_over_network,
            channels, channels_on_gpu, .next = proxy->fifos};
    if (!fifo || !tsearch(fifo, &proxy->by_route, compare_routes)) {
        free(fifo);
        return TT_FAIL_SYSTEM("cannot allocate a FIFO to rank %d", route.peer);
    }
    for (int channel = 0; channel < TT_PROXY_CHANNELS; channel++)
        fifo->messages[channel].fifo = fifo;
    tt_proxy_pause(proxy);
    tutti_status status =
        proxy->fifos ? TUTTI_OK : tt_thread_start(&proxy->thread, "tutti-proxy", run, proxy);
    if (status == TUTTI_OK)
        proxy->fifos = fifo;
    tt_proxy_resume(proxy);
    return status;
}

size_t tt_proxy_slot_count(const tt_proxy *proxy, tt_proxy_slot_kind kind)
{
    return proxy->common.slots.counts[kind];
}

tutti_status tt_proxy_add_slots(tt_proxy *proxy, tt_proxy_slot_kind kind,
                                const tt_network_memory *memory, char *on_gpu)
{
    tt_remote *remote = proxy->common.transport->remote;
    tt_proxy_pause(proxy);
    set_entered(proxy, true);
    tutti_status status = remote ? tt_remote_add_memory(remote, memory) : TUTTI_OK;
    if (status == TUTTI_OK)
        status = tt_proxy_slots_add(&proxy->common.slots,
                                    (tt_proxy_slot){NULL, memory->start, on_gpu, kind},
                                    memory->bytes / tt_proxy_slot_bytes(kind));
    if (remote)
        proxy->common.slots.set_aside =
            (size_t)tt_proxy_unacknowledged_slots(proxy->common.transport);
    set_entered(proxy, false);
    tt_proxy_resume(proxy);
    return status;
}

bool tt_proxy_remove_slots(tt_proxy *proxy)
{
    tt_remote *remote = proxy->common.transport->remote;
    tt_proxy_pause(proxy);
    set_entered(proxy, true);
    if (remote)
        tt_remote_return_loans(remote);
    bool removes = tt_proxy_slots_are_all_spare(&proxy->common.slots) &&
                   (!remote || tt_remote_remove_memory(remote));
    if (removes)
        tt_proxy_slots_free(&proxy->common.slots);
    set_entered(proxy, false);
    tt_proxy_resume(proxy);
    return removes;
}

void tt_proxy_explain_host_slots(tt_proxy *proxy, const char *gpudirect_obstacle)
{
    snprintf(proxy->common.gpudirect_obstacle, sizeof proxy->common.gpudirect_obstacle, "%s",
             gpudirect_obstacle);
}

bool tt_proxy_advance_transfer(void *proxy, const tt_call *call, uint64_t count, uint64_t *begun)
{
    const tt_signature *signature = &call->signature;
    tt_proxy_fifo *fifo = fifo_for(
        proxy, (tt_proxy_route){signature->root, TT_LANE_TRANSFER, signature->kind == TT_SEND});
    uint64_t left = count - *begun;
    /* Its enqueue may have failed. */
    if (!fifo || tt_team_failed(fifo->common->team))
        return false;
    while (tt_proxy_fifo_progress(fifo, &left))
        continue;
    *begun = count - left;
    return left == 0 && !fifo->open;
}

bool tt_proxy_may_await(const tt_proxy *proxy, int peer)
{
    const tt_team *team = proxy->common.team;
    if (tt_team_failed(team))
        return true;
    if (is_paused(proxy))
        return false;
    uint64_t surveys = atomic_load_explicit(&proxy->surveys, memory_order_relaxed);
    return tt_team_is_local(team, peer) ||
           atomic_load_explicit(&proxy->awaited_in[peer], memory_order_relaxed) >= surveys;
}

bool tt_proxy_is_sending(const tt_proxy *proxy)
{
    return atomic_load_explicit(&proxy->is_sending, memory_order_relaxed);
}
