#include "gpu/exec/watch.h"

#include "base/clock.h"
#include "base/seqlock.h"
#include "gpu/exec/rank.h"

#define QUERY_INTERVAL (100 * TT_MILLISECOND)

/* Acquire: pairs with the kernels' stores, for the records that the flags announce. */
static uint64_t read_word(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

/* A kernel that crashes sets no completion flag, and ends the whole context. */
static tutti_status ask_driver(tt_gpu *gpu)
{
    int64_t now = tt_now();
    if (now - gpu->watcher.last_query < QUERY_INTERVAL)
        return TUTTI_IN_PROGRESS;
    gpu->watcher.last_query = now;
    tutti_status state = TT_CUDA_IN_CONTEXT(
        gpu->context->handle, tt_cuda_state_of(tt_cuda.cuStreamQuery(gpu->setup_stream)));
    return state == TUTTI_OK ? TUTTI_IN_PROGRESS : state;
}

bool tt_gpu_idle(tt_gpu *gpu)
{
    if (!tt_gpu_is_bound(gpu) || gpu->watcher.broken)
        return true;
    tutti_status state = tt_gpu_order_state(gpu);
    if (state == TUTTI_IN_PROGRESS)
        state = ask_driver(gpu);
    if (state != TUTTI_OK && state != TUTTI_IN_PROGRESS) {
        tt_team_raise_own(gpu->team, state);
        gpu->watcher.broken = true;
    }
    return state != TUTTI_IN_PROGRESS;
}

/* After a release, the completion flag also counts cancelled calls, and so is ignored. */
uint64_t tt_gpu_completed(tt_gpu *gpu)
{
    uint64_t known = gpu->watcher.completed;
    if (!tt_gpu_is_bound(gpu))
        return known;
    uint32_t lower_half = (uint32_t)(read_word(&gpu->page->completion) >> 32);
    if (gpu->watcher.released)
        return gpu->watcher.completed;
    uint64_t numbered = gpu->order.numbered;
    uint64_t found = numbered - (uint32_t)(numbered - lower_half);
    while (known < found && !atomic_compare_exchange_weak(&gpu->watcher.completed, &known, found))
        continue;
    return TT_MAX(known, found);
}

static bool read_record(const uint64_t *record, tt_gpu_stall *stall)
{
    return tt_seqlock_read((const _Atomic uint64_t *)record, stall, sizeof *stall);
}

/* Sequentially consistent, so the attempt that the doorbell wakes sees the flag. */
static void set_stalled(const tt_gpu *gpu, bool stalled)
{
    __atomic_store_n(&gpu->page->stalled, stalled, __ATOMIC_SEQ_CST);
    if (stalled)
        __atomic_store_n(&gpu->page->doorbell, 1, __ATOMIC_SEQ_CST);
}

static void report(tt_gpu *gpu, const tt_gpu_stall *found, bool refused)
{
    if (gpu->watcher.since == 0) {
        gpu->watcher.since = tt_now();
        set_stalled(gpu, true);
    }
    int peer = (int)found->peer;
    bool names_peer = refused || peer < 0 || tt_proxy_may_await(gpu->proxy, peer);
    tt_stall stall = {.call = found->call,
                      .since = gpu->watcher.since,
                      .seen_tag = found->seen_tag,
                      .due_tag = found->due_tag,
                      .due_bytes = found->due_bytes,
                      .peer = names_peer ? peer : -1,
                      .refused = refused,
                      .sending = tt_proxy_is_sending(gpu->proxy)};
    tt_team_report_stall(gpu->team, TT_STALL_GPU, &stall);
}

static void end_report(tt_gpu *gpu)
{
    /* After a fault the report stays: other ranks may still be reading why this one stopped. */
    if (gpu->watcher.since != 0 && !tt_team_failed(gpu->team))
        tt_team_report_stall(gpu->team, TT_STALL_GPU, NULL);
    if (gpu->watcher.since != 0)
        set_stalled(gpu, false);
    gpu->watcher.since = 0;
}

/* A wait is a stall once two polls in a row find that the rank has taken no step between them. */
static bool watch_waits(tt_gpu *gpu)
{
    tt_gpu_watcher *watcher = &gpu->watcher;
    tt_gpu_stall found;
    bool waiting = read_word(&gpu->page->waiting);
    if (read_word(&gpu->page->mismatched) && read_record(gpu->page->mismatch, &found)) {
        report(gpu, &found, true);
        return true;
    }
    if (waiting && !read_record(gpu->page->stall, &found))
        return watcher->since != 0;
    uint64_t progress = waiting ? 1 + found.progress : 0;
    bool stalled = waiting && progress == watcher->progress;
    watcher->progress = progress;
    if (stalled)
        report(gpu, &found, false);
    else
        end_report(gpu);
    return stalled;
}

bool tt_gpu_is_watched(const tt_gpu *gpu)
{
    return tt_gpu_is_bound(gpu) && !gpu->watcher.released && !gpu->watcher.broken;
}

bool tt_gpu_watch(tt_gpu *gpu)
{
    if (!tt_gpu_is_watched(gpu))
        return false;
    if (!tt_team_failed(gpu->team))
        tt_gpu_check_path_mismatch(gpu);
    return watch_waits(gpu) || read_word(&gpu->page->held);
}

bool tt_gpu_holds_stream(tt_gpu *gpu)
{
    return tt_gpu_is_watched(gpu) &&
           (read_word(&gpu->page->waiting) || read_word(&gpu->page->held));
}

/* Avoids the driver during a stall: a thread that frees memory would then block this one, and so
 * the set-up of FIFOs that may end the stall. */
void tt_gpu_check_device(tt_gpu *gpu)
{
    if (!tt_gpu_holds_stream(gpu))
        tt_gpu_idle(gpu);
}

/* The flag only increases. Sequentially consistent, so a kernel that the doorbell wakes sees it. */
static void set_abort_flag(const tt_gpu *gpu, int rank, tt_gpu_abort_flag abort_flag)
{
    tt_gpu_page *page = tt_gpu_page_of(gpu->team, rank);
    uint64_t old = __atomic_load_n(&page->abort_flag, __ATOMIC_SEQ_CST);
    while (old < abort_flag &&
           !__atomic_compare_exchange_n(&page->abort_flag, &old, abort_flag, true, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST))
        continue;
    __atomic_store_n(&page->doorbell, 1, __ATOMIC_SEQ_CST);
}

/* This rank's stream may wait for a launch that it shares with the process's other ranks. */
static void end_waits(tt_gpu *gpu, tt_gpu_abort_flag abort_flag)
{
    const tt_team *team = gpu->team;
    set_abort_flag(gpu, team->rank, abort_flag);
    if (!tt_team_failed(team))
        return;
    for (int i = 0; i < team->local_size; i++) {
        int rank = tt_team_local_peer(team, i);
        if (tt_team_same_process(team, team->rank, rank))
            set_abort_flag(gpu, rank, TT_GPU_ABORT_HOLD);
    }
}

void tt_gpu_release(tt_gpu *gpu)
{
    tt_gpu_completed(gpu);
    gpu->watcher.released = true;
    end_waits(gpu, TT_GPU_ABORT_RELEASE);
}

void tt_gpu_fail_stream(tt_gpu *gpu)
{
    end_waits(gpu, TT_GPU_ABORT_FAIL);
}
