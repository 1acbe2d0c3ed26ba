#include "gpu/exec/path.h"

#include <inttypes.h>

#include "base/deadline.h"
#include "base/log.h"
#include "control/history.h"
#include "control/mesh/mesh.h"
#include "gpu/exec/rank.h"

#define GUESS_AFTER (500 * TT_MILLISECOND)
#define ASK_STATUS_AFTER (10 * TT_MILLISECOND)
#define NAP TT_MILLISECOND /* a host call wakes only those that it sends to */

static tt_gpu_page *page_of(const tt_gpu *gpu, int rank)
{
    return tt_gpu_page_of(gpu->team, rank);
}

/* Sequentially consistent, so that a rank's type is set before its first GPU call is recorded. */
static tt_gpu_rank_type type_of(const tt_gpu *gpu, int rank)
{
    return (tt_gpu_rank_type)__atomic_load_n(&page_of(gpu, rank)->rank_type, __ATOMIC_SEQ_CST);
}

static void set_type(const tt_gpu *gpu, int rank, tt_gpu_rank_type rank_type)
{
    uint64_t none = TT_GPU_UNDECIDED_RANK;
    __atomic_compare_exchange_n(&page_of(gpu, rank)->rank_type, &none, rank_type, false,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

void tt_gpu_declare_gpu_rank(tt_gpu *gpu)
{
    const tt_team *team = gpu->team;
    set_type(gpu, team->rank, TT_GPU_GPU_RANK);
    tt_wake(team, TT_EVERY_RANK);
    bool was_host_rank = type_of(gpu, team->rank) == TT_GPU_HOST_RANK;
    bool is_forced = gpu->settings.gpu_path == TT_GPU_PATH_PROXY;
    gpu->rank_types.transfers_follow_host = is_forced || was_host_rank;
    gpu->rank_types.has_host_rank = is_forced || (was_host_rank && !tt_gpu_spans_machines(gpu));
    if (was_host_rank && !tt_gpu_spans_machines(gpu))
        tt_log(TT_LOG_WARN, team->rank,
               "this rank has answered a GPU call with host memory, so its GPU calls on this "
               "communicator go through host memory too");
}

static bool all_are_gpu_ranks(const tt_gpu *gpu)
{
    return gpu->rank_types.gpu_ranks == gpu->team->size;
}

bool tt_gpu_must_announce(const tt_gpu *gpu)
{
    return tt_gpu_spans_machines(gpu) && tt_team_first_on_gpu(gpu->team, gpu->team->rank) == 0;
}

void tt_gpu_announce(tt_gpu *gpu, uint64_t number)
{
    tt_team_publish_first_on_gpu(gpu->team, number);
}

static tt_gpu_rank_type type_across_machines(const tt_team *team, int rank)
{
    uint64_t own = tt_team_first_on_gpu(team, team->rank);
    bool has_made_it =
        tt_team_first_on_gpu(team, rank) != 0 || tt_history_started(&team->states[rank]) >= own;
    if (own == 0 || !has_made_it)
        return TT_GPU_UNDECIDED_RANK;
    return own != TT_NEVER_ON_GPU && tt_team_first_on_gpu(team, rank) == own ? TT_GPU_GPU_RANK
                                                                             : TT_GPU_HOST_RANK;
}

static tt_gpu_rank_type type_in_collectives(const tt_gpu *gpu, int rank)
{
    return tt_gpu_spans_machines(gpu) ? type_across_machines(gpu->team, rank) : type_of(gpu, rank);
}

static bool transfer_follows_host(const tt_gpu *gpu, int peer)
{
    return peer != gpu->team->rank &&
           (gpu->rank_types.transfers_follow_host || !tt_team_is_local(gpu->team, peer) ||
            type_of(gpu, peer) == TT_GPU_HOST_RANK);
}

/* A rank whose undecided type the call's path depends on, or -1. */
static int undecided_rank(tt_gpu *gpu, const tt_signature *call)
{
    tt_gpu_rank_types *rank_types = &gpu->rank_types;
    if (!tt_kind_is_collective(call->kind)) {
        bool is_known = transfer_follows_host(gpu, call->root) ||
                        type_of(gpu, call->root) != TT_GPU_UNDECIDED_RANK;
        return is_known ? -1 : call->root;
    }
    if (TT_LIKELY(all_are_gpu_ranks(gpu)) || rank_types->has_host_rank)
        return -1;
    while (!all_are_gpu_ranks(gpu) &&
           type_in_collectives(gpu, rank_types->gpu_ranks) == TT_GPU_GPU_RANK)
        rank_types->gpu_ranks++;
    for (int rank = rank_types->gpu_ranks; rank < gpu->team->size && !rank_types->has_host_rank;
         rank++)
        rank_types->has_host_rank = type_in_collectives(gpu, rank) == TT_GPU_HOST_RANK;
    return all_are_gpu_ranks(gpu) || rank_types->has_host_rank ? -1 : rank_types->gpu_ranks;
}

bool tt_gpu_path_is_known(tt_gpu *gpu, const tt_call *call)
{
    return undecided_rank(gpu, &call->signature) < 0;
}

bool tt_gpu_follows_host(const tt_gpu *gpu, const tt_call *call)
{
    if (!tt_kind_is_collective(call->signature.kind))
        return transfer_follows_host(gpu, call->signature.root);
    return gpu->rank_types.has_host_rank && gpu->team->size > 1;
}

static bool has_answered(const tt_team *team, int rank, const tt_signature *call)
{
    const tt_rank_state *state = &team->states[rank];
    tt_signature answer;
    if (tt_kind_is_collective(call->kind))
        return tt_history_started(state) >= call->number;
    return tt_history_transfer(state, call->kind == TT_SEND ? TT_RECV : TT_SEND, team->rank,
                               call->number, &answer);
}

/* A host rank may make its call only after this thread's other calls have reached a third rank. */
static bool seems_stuck_on_host(const tt_team *team, int rank)
{
    tt_stall stall;
    return !tt_team_device(team, rank) && tt_team_read_stall(team, rank, TT_STALL_HOST, &stall);
}

/* A GPU rank sets its type before it records a call, so a call without a type is a host call. */
static void find_host_ranks(const tt_gpu *gpu, const tt_signature *call, bool guess)
{
    const tt_team *team = gpu->team;
    bool collective = tt_kind_is_collective(call->kind);
    int end = collective ? team->size : call->root + 1;
    for (int rank = collective ? gpu->rank_types.gpu_ranks : call->root; rank < end; rank++)
        if (type_of(gpu, rank) == TT_GPU_UNDECIDED_RANK &&
            (has_answered(team, rank, call) || (guess && seems_stuck_on_host(team, rank))))
            set_type(gpu, rank, TT_GPU_HOST_RANK);
}

tutti_status tt_gpu_is_captured(const tt_gpu *gpu, const tt_call *call, bool *captured)
{
    uint64_t capture = 0;
    tutti_status status =
        TT_CUDA_IN_CONTEXT(gpu->context->handle, tt_cuda_stream_capture(call->stream, &capture));
    *captured = capture != 0;
    return status == TUTTI_OK ? status : tt_team_raise_own(gpu->team, status);
}

static void report(tt_waiter *waiter, const tt_signature *call, int rank)
{
    if (tt_kind_is_collective(call->kind))
        tt_history_record_collective(waiter->team->own, call);
    tt_waiter_report(waiter, &(tt_stall){.call = *call, .peer = rank});
}

tutti_status tt_gpu_resolve_path(tt_gpu *gpu, const tt_call *call, bool alone)
{
    const tt_team *team = gpu->team;
    const tt_signature *signature = &call->signature;
    bool is_collective = tt_kind_is_collective(signature->kind);
    bool across_machines = is_collective && tt_gpu_spans_machines(gpu);
    bool may_guess = (!alone || !is_collective) && !across_machines;
    if (across_machines && tt_gpu_must_announce(gpu))
        tt_gpu_announce(gpu, signature->number);
    tt_waiter waiter = tt_waiter_start(team);
    waiter.max_sleep = NAP;
    int rank;
    for (tt_deadline guess = tt_deadline_start(GUESS_AFTER, 0);; tt_deadline_update(&guess)) {
        if (!across_machines)
            find_host_ranks(gpu, signature, may_guess && tt_deadline_has_expired(&guess));
        else if (guess.waited >= ASK_STATUS_AFTER)
            tt_mesh_request_status(team->mesh, false); /* a host rank announces nothing */
        rank = undecided_rank(gpu, signature);
        if (rank < 0 || tt_team_failed(team))
            break;
        /* A wait that a guess will end must not be taken for a deadlock. */
        if (tt_waiter_pause(&waiter) && !(may_guess && seems_stuck_on_host(team, rank)))
            report(&waiter, signature, rank);
    }
    tt_waiter_finish(&waiter);
    return rank < 0 ? TUTTI_OK : tt_team_error(team);
}

void tt_gpu_record_call(tt_gpu *gpu, const tt_call *call)
{
    /* Relaxed: the call's record follows, and releases it. */
    if (tt_kind_is_collective(call->signature.kind) && !tt_gpu_follows_host(gpu, call))
        __atomic_store_n(&page_of(gpu, gpu->team->rank)->last_collective, call->signature.number,
                         __ATOMIC_RELAXED);
}

static uint64_t last_collective_of(const tt_gpu *gpu, int rank)
{
    return __atomic_load_n(&page_of(gpu, rank)->last_collective, __ATOMIC_RELAXED);
}

static bool is_in_host_executor(const tt_team *team, int rank, uint64_t number)
{
    tt_stall stall;
    /* Relaxed: a lone word. */
    return atomic_load_explicit(&team->states[rank].completed, memory_order_relaxed) == number ||
           (tt_team_read_stall(team, rank, TT_STALL_HOST, &stall) && stall.thread != 0 &&
            tt_kind_is_collective(stall.call.kind) && stall.call.number == number);
}

/* A rank that is still resolving the path has the call in its history, but not in its page. */
static bool made_on_host(const tt_gpu *gpu, int rank, const tt_signature *call)
{
    tt_signature theirs;
    if (!tt_history_collective(&gpu->team->states[rank], call->number, &theirs) || theirs.skip ||
        tt_signature_digest(&theirs) != tt_signature_digest(call))
        return false;
    if (!tt_team_is_local(gpu->team, rank))
        return is_in_host_executor(gpu->team, rank, call->number);
    uint64_t last = last_collective_of(gpu, rank);
    return last > 0 && last < call->number;
}

void tt_gpu_check_path_mismatch(const tt_gpu *gpu)
{
    const tt_team *team = gpu->team;
    tt_stall stall;
    uint64_t last = last_collective_of(gpu, team->rank);
    bool waits =
        tt_team_read_stall(team, team->rank, TT_STALL_GPU, &stall) ||
        (tt_team_read_stall(team, team->rank, TT_STALL_HOST, &stall) && stall.call.number == last);
    if (!waits || !tt_kind_is_collective(stall.call.kind) || stall.call.number > last)
        return;
    for (int rank = 0; rank < team->size; rank++) {
        if (!made_on_host(gpu, rank, &stall.call))
            continue;
        tt_error_set("call %" PRIu64 " does not match: rank %d passed a stream, but rank %d, which "
                     "used its GPU before, passed TUTTI_HOST; TUTTI_GPU_PATH=proxy allows that",
                     stall.call.number, team->rank, rank);
        tt_fault fault = tt_fault_from_error(TUTTI_ERR_MISMATCH, rank);
        tt_team_raise(team, &fault);
        return;
    }
}
