/* Numbers calls, and hands them to the executors in issue order. */
#include <inttypes.h>

#include "base/outcome.h"
#include "comm/worker.h"
#include "control/description.h"
#include "control/history.h"
#include "stats/nvtx.h"

static bool is_host_call(const tt_call *call)
{
    return call->stream == TUTTI_HOST;
}

static void give_number(tutti_comm *comm, tt_signature *call)
{
    tt_counter *counter = tt_monitor_counter(&comm->monitor, call);
    call->number = tt_counter_read(counter) + 1;
    tt_counter_set(counter, call->number);
}

void tt_comm_number(tutti_comm *comm, tt_call *calls, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (calls[i].signature.number == 0)
            give_number(comm, &calls[i].signature);
}

static tutti_status await_earlier_work(tutti_comm *comm, bool for_host)
{
    /* Relaxed: only this thread sets these. */
    bool has_worker = atomic_load_explicit(&comm->worker.started, memory_order_relaxed);
    bool uses_gpu = atomic_load_explicit(&comm->monitor.uses_gpu, memory_order_relaxed);
    if (TT_LIKELY(!has_worker && !(for_host && uses_gpu)))
        return TUTTI_OK;
    tt_worker_drain(comm);
    if (for_host)
        tt_comm_await_gpu(comm);
    return tt_comm_usable(comm);
}

static tutti_status resolve_paths(tutti_comm *comm, const tt_call *calls, size_t count, bool alone)
{
    for (const tt_call *call = calls; call < calls + count; call++) {
        if (is_host_call(call) || call->signature.skip ||
            TT_LIKELY(tt_gpu_path_is_known(comm->gpu, call)))
            continue;
        tt_call next = *call;
        next.signature.number =
            tt_counter_read(tt_monitor_counter(&comm->monitor, &call->signature)) + 1;
        TT_TRY(tt_gpu_resolve_path(comm->gpu, &next, alone));
    }
    return TUTTI_OK;
}

/* After their paths are resolved: numbers the calls, and drops their skips. */
static tt_gpu_batch gpu_batch_of(tutti_comm *comm, tt_call *calls, size_t count)
{
    /* Relaxed: see tt_monitor. */
    atomic_store_explicit(&comm->monitor.uses_gpu, true, memory_order_relaxed);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        tt_call *call = &calls[i];
        if (call->signature.skip) {
            tt_comm_record_skip(comm, call);
            continue;
        }
        tt_comm_number(comm, call, 1);
        tt_gpu_record_call(comm->gpu, call);
        tt_history_record(comm->team.own, &call->signature);
        tt_stats_enqueue(comm->telemetry.stats, call);
        tt_calls_move(calls, i, kept++);
    }
    return (tt_gpu_batch){comm->gpu, calls, kept};
}

static tutti_status enqueue_alone(tutti_comm *comm, tt_call *call)
{
    TT_TRY(resolve_paths(comm, call, 1, true));
    tt_gpu_batch batch = gpu_batch_of(comm, call, 1);
    return tt_gpu_enqueue(&batch, 1);
}

/* Takes out the skips before the first collective, whose number resolve_paths needs. */
static tutti_status prepare_gpu_calls(tutti_comm *comm, tt_call *calls, size_t *count, bool alone)
{
    if (TT_UNLIKELY(comm->queue_contents & TT_SKIPS))
        TT_TRY(tt_comm_extract_skips(comm, calls, count));
    return resolve_paths(comm, calls, *count, alone && *count == 1);
}

/* If the communicator's next calls include its first GPU collective. */
static void announce_first_on_gpu(tutti_comm *comm)
{
    const tt_call *calls = comm->queue.data;
    if (comm->flushed == comm->queued || !tt_gpu_must_announce(comm->gpu))
        return;
    uint64_t collectives = 0;
    for (size_t i = comm->flushed; i < comm->queued && !is_host_call(&calls[i]); i++) {
        const tt_signature *call = &calls[i].signature;
        collectives += tt_kind_is_collective(call->kind);
        if (tt_kind_is_collective(call->kind) && !call->skip) {
            tt_worker_drain(comm);
            tt_gpu_announce(comm->gpu, tt_counter_read(&comm->monitor.collectives) + collectives);
            return;
        }
    }
}

static bool is_to_self(const tutti_comm *comm, const tt_call *call, tt_kind kind)
{
    return call->signature.kind == kind && call->signature.root == comm->rank;
}

static void add_own_transfer(tt_text *text, const tutti_comm *comm, const tt_call *call)
{
    char described[TT_SIGNATURE_TEXT_BYTES];
    tt_text_add(text, "%s", tt_signature_describe(&call->signature, described));
    tt_text_add_description(text, comm->team.own, call->signature.description);
    tt_text_add(text, " is %" PRIu64, call->count);
}

TT_COLD static tutti_status raise_mismatch_with_self(const tutti_comm *comm, const tt_call *send,
                                                     const tt_call *receive)
{
    char both[TT_ERROR_BYTES / 2];
    tt_text text = tt_text_start(both, sizeof both);
    add_own_transfer(&text, comm, send);
    tt_text_add(&text, " bytes, but ");
    add_own_transfer(&text, comm, receive);
    tt_error_set("its message to itself does not match: %s", both);
    return tt_team_raise_own(&comm->team, TUTTI_ERR_MISMATCH);
}

static tutti_status check_transfers_to_self(const tutti_comm *comm, const tt_call *calls,
                                            size_t count)
{
    const tt_call *end = calls + count;
    for (const tt_call *send = calls, *receive = calls;; send++, receive++) {
        while (send < end && !is_to_self(comm, send, TT_SEND))
            send++;
        while (receive < end && !is_to_self(comm, receive, TT_RECV))
            receive++;
        if (send == end && receive == end)
            return TUTTI_OK;
        if (send == end || receive == end || is_host_call(send) != is_host_call(receive))
            return TT_FAIL(TUTTI_ERR_ARGUMENT,
                           "rank %d has a %s itself, which needs the matching %s, on the same kind "
                           "of memory, in the same group",
                           comm->rank, send == end ? "receive from" : "send to",
                           send == end ? "send" : "receive");
        if (send->count != receive->count ||
            !tt_descriptions_match(send->signature.description, receive->signature.description))
            return raise_mismatch_with_self(comm, send, receive);
    }
}

TT_ALWAYS_INLINE tutti_status issue(tutti_comm *comm, tt_call *call)
{
    if (!tt_kind_is_collective(call->signature.kind))
        TT_TRY(check_transfers_to_self(comm, call, 1));
    TT_TRY(await_earlier_work(comm, is_host_call(call)));
    tutti_status status;
    if (is_host_call(call)) {
        give_number(comm, &call->signature);
        status = tt_host_call(comm->host, call);
    } else {
        status = enqueue_alone(comm, call);
    }
    if (TT_UNLIKELY(status != TUTTI_OK))
        tt_comm_report(comm);
    return status;
}

TT_COLD static tutti_status issue_annotated(tutti_comm *comm, tt_call *call)
{
    tt_nvtx_push(tt_kind_name(call->signature.kind), tt_call_bytes(call, comm->size));
    tutti_status status = issue(comm, call);
    tt_nvtx_pop();
    return status;
}

tutti_status tt_comm_issue(tutti_comm *comm, tt_call *call)
{
    return TT_UNLIKELY(comm->telemetry.annotates) ? issue_annotated(comm, call) : issue(comm, call);
}

/* One allocation, or NULL. */
static tt_terms *copy_terms(const tt_terms *terms, int ranks)
{
    size_t share_bytes = (size_t)ranks * sizeof *terms->shares;
    size_t input_bytes = terms->input_count * sizeof *terms->inputs;
    tt_terms *copy = malloc(sizeof *copy + share_bytes + input_bytes);
    if (!copy)
        return NULL;
    char *arrays = (char *)(copy + 1);
    *copy = *terms;
    copy->shares = memcpy(arrays, terms->shares, share_bytes);
    if (input_bytes > 0)
        copy->inputs = memcpy(arrays + share_bytes, terms->inputs, input_bytes);
    return copy;
}

static tutti_status keep_copy(tutti_comm *comm, const tt_call *call)
{
    TT_TRY(tt_buffer_reserve(&comm->queue, (comm->queued + 1) * sizeof *call, "a group"));
    tt_call *copy = (tt_call *)comm->queue.data + comm->queued;
    *copy = *call;
    if (call->parts) {
        size_t bytes = 2 * (size_t)comm->size * sizeof *call->parts;
        copy->parts = malloc(bytes);
        if (!copy->parts)
            return TT_FAIL_SYSTEM("cannot allocate %zu bytes for a group", bytes);
        memcpy(copy->parts, call->parts, bytes);
    }
    if (call->terms && !(copy->terms = copy_terms(call->terms, comm->size)))
        return TT_FAIL_SYSTEM("cannot allocate a list of terms for a group");
    return TUTTI_OK;
}

tutti_status tt_comm_queue(tutti_comm *comm, const tt_call *call)
{
    /* Without this call, the group's later ones would pair up with the wrong ones of its peers. */
    tutti_status status = keep_copy(comm, call);
    if (TT_UNLIKELY(status != TUTTI_OK))
        return tt_team_raise_own(&comm->team, status);
    if (call->signature.skip) {
        comm->queued++;
        comm->queue_contents |= TT_SKIPS;
        return TUTTI_OK;
    }
    tt_comm_count_queued(comm, call->signature.kind, call->stream);
    comm->queue_contents |= call->parts || call->terms ? TT_ARRAYS : 0;
    return TUTTI_OK;
}

void tt_calls_free_arrays(const tt_call *calls, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(calls[i].parts);
        free(calls[i].terms);
    }
}

static bool mixes_transfers_only(const tutti_comm *comm)
{
    return comm->queue_contents == (TT_HOST_CALLS | TT_GPU_CALLS | TT_TRANSFERS);
}

static int by_number(const void *left, const void *right)
{
    uint64_t a = ((const tt_call *)left)->signature.number;
    uint64_t b = ((const tt_call *)right)->signature.number;
    return (a > b) - (a < b);
}

/* GPU transfers come first, and of those the ones that share no lane with the host's. */
static int by_executor(const void *left, const void *right, void *gpu)
{
    const tt_call *a = left;
    const tt_call *b = right;
    if (is_host_call(a) || is_host_call(b))
        return is_host_call(a) != is_host_call(b) ? is_host_call(a) - is_host_call(b)
                                                  : by_number(a, b);
    int order = tt_gpu_follows_host(gpu, a) - tt_gpu_follows_host(gpu, b);
    return order ? order : by_number(a, b);
}

/* A group's transfers of both kinds must progress together. Kernels are enqueued first and not
 * waited for. Where they need the lanes too, the host executor takes the proxy's place. */
static tutti_status prepare_mixed_transfers(tutti_comm *comm)
{
    tt_call *calls = comm->queue.data;
    TT_TRY(await_earlier_work(comm, true));
    TT_TRY(resolve_paths(comm, calls, comm->queued, false));
    tt_comm_number(comm, calls, comm->queued);
    qsort_r(calls, comm->queued, sizeof *calls, by_executor, comm->gpu);
    bool captured;
    TT_TRY(tt_gpu_is_captured(comm->gpu, calls, &captured));
    for (size_t i = 0; i < comm->queued && !captured; i++)
        comm->delegated += !is_host_call(&calls[i]) && tt_gpu_follows_host(comm->gpu, &calls[i]);
    if (comm->delegated > 0)
        tt_gpu_pause_proxy(comm->gpu);
    return TUTTI_OK;
}

static tt_host_batch host_batch_of(tutti_comm *comm, tt_call *calls, size_t count)
{
    tt_comm_number(comm, calls, count);
    if (TT_LIKELY(comm->delegated == 0))
        return (tt_host_batch){comm->host, calls, count};
    calls -= comm->delegated;
    count += comm->delegated;
    qsort(calls, count, sizeof *calls, by_number);
    return (tt_host_batch){comm->host, calls, count, tt_gpu_delegate(comm->gpu)};
}

static tutti_status prepare(tutti_comm *comm, tutti_request *request)
{
    TT_TRY(tt_comm_usable(comm));
    if (comm->queue_contents & TT_TRANSFERS) {
        tutti_status status = check_transfers_to_self(comm, comm->queue.data, comm->queued);
        if (status == TUTTI_ERR_ARGUMENT)
            TT_TRY(tt_comm_skip_queue(comm));
        TT_TRY(status);
    }
    if (comm->queue_contents & TT_SKIPS)
        TT_TRY(tt_comm_place_skips(comm));
    if (mixes_transfers_only(comm))
        return prepare_mixed_transfers(comm);
    if (!request || comm->queued == 0 || comm->queue_contents & TT_GPU_CALLS)
        return TUTTI_OK;
    tutti_status status = tt_worker_submit(comm, request);
    return status == TUTTI_OK ? status : tt_team_raise_own(&comm->team, status);
}

/* Takes the communicator's next calls if they are of the wanted kind, and says how many. */
static size_t take_calls(tutti_comm *comm, bool for_host, tt_call **taken, tt_outcome *outcome)
{
    tt_call *calls = comm->queue.data;
    size_t start = comm->flushed;
    if (start == comm->queued ||
        (comm->queue_contents & TT_HOST_CALLS && is_host_call(&calls[start])) != for_host)
        return 0;
    if (!tt_outcome_add(outcome, mixes_transfers_only(comm) ? tt_comm_usable(comm)
                                                            : await_earlier_work(comm, for_host))) {
        comm->flushed = comm->queued;
        return 0;
    }
    if (!(comm->queue_contents & (for_host ? TT_GPU_CALLS : TT_HOST_CALLS)))
        comm->flushed = comm->queued;
    while (comm->flushed < comm->queued && is_host_call(&calls[comm->flushed]) == for_host)
        comm->flushed++;
    *taken = &calls[start];
    return comm->flushed - start;
}

/* A paused proxy's kernel cannot end before the host executor runs, and it may be another
 * communicator's kernel too. */
static bool has_delegated_calls_left(const tutti_comm *first)
{
    for (const tutti_comm *comm = first; comm; comm = comm->next_in_group)
        if (comm->delegated > 0 && comm->flushed < comm->queued)
            return true;
    return false;
}

/* False once nothing is left. */
static bool issue_next_calls(tutti_comm *first, tt_outcome *outcome)
{
    tt_gpu_batch *on_gpu = first->batches.data;
    size_t gpu_count = 0;
    for (tutti_comm *comm = first; comm; comm = comm->next_in_group)
        announce_first_on_gpu(comm);
    for (tutti_comm *comm = first; comm; comm = comm->next_in_group) {
        tt_call *calls;
        size_t count = take_calls(comm, false, &calls, outcome);
        if (count == 0)
            continue;
        if (tt_outcome_add(outcome, prepare_gpu_calls(comm, calls, &count, !first->next_in_group)))
            on_gpu[gpu_count++] = gpu_batch_of(comm, calls, count);
        else
            comm->flushed = comm->queued;
    }
    if (gpu_count > 0)
        tt_outcome_add(outcome, tt_gpu_enqueue(on_gpu, gpu_count));

    tt_host_batch *on_host = first->batches.data;
    size_t host_count = 0;
    bool may_await_kernels = !has_delegated_calls_left(first);
    for (tutti_comm *comm = first; comm; comm = comm->next_in_group) {
        if (!may_await_kernels && comm->queue_contents & TT_GPU_CALLS &&
            !mixes_transfers_only(comm))
            continue;
        tt_call *calls;
        size_t count = take_calls(comm, true, &calls, outcome);
        if (count > 0)
            on_host[host_count++] = host_batch_of(comm, calls, count);
    }
    if (host_count > 0)
        tt_outcome_add(outcome, tt_host_run(on_host, host_count));
    return gpu_count + host_count > 0 || !may_await_kernels;
}

/* Continues after a failure, since other communicators' peers are waiting. */
static tutti_status flush(tutti_comm *first, tutti_request *request)
{
    tt_outcome outcome;
    outcome.status = TUTTI_OK;
    size_t count = 1;
    for (tutti_comm *comm = first->next_in_group; comm; comm = comm->next_in_group)
        count++;
    size_t batch_bytes = count * TT_MAX(sizeof(tt_host_batch), sizeof(tt_gpu_batch));
    if (tt_outcome_add(&outcome, tt_buffer_reserve(&first->batches, batch_bytes, "a group"))) {
        for (tutti_comm *comm = first; comm; comm = comm->next_in_group)
            if (!tt_outcome_add(&outcome, prepare(comm, request)))
                comm->flushed = comm->queued;
        while (issue_next_calls(first, &outcome))
            continue;
    } else {
        for (tutti_comm *comm = first; comm; comm = comm->next_in_group)
            if (tt_comm_phase(comm) == TT_READY)
                tt_team_raise_own(&comm->team, tt_outcome_end(&outcome));
    }
    for (tutti_comm *comm = first; comm; comm = comm->next_in_group) {
        if (comm->delegated > 0)
            tt_gpu_resume_proxy(comm->gpu);
        if (comm->queue_contents & TT_ARRAYS)
            tt_calls_free_arrays(comm->queue.data, comm->queued);
        comm->queued = comm->flushed = comm->delegated = 0;
        comm->queue_contents = 0;
        comm->group = NULL;
        /* Relaxed: a lone count. */
        if (TT_UNLIKELY(atomic_load_explicit(&comm->unqueued_skips, memory_order_relaxed)))
            tt_outcome_add(&outcome, tt_comm_issue_unqueued_skips(comm));
        if (outcome.status != TUTTI_OK)
            tt_comm_report(comm);
    }
    return tt_outcome_end(&outcome);
}

tutti_status tt_comm_flush(tutti_comm *first, tutti_request *request)
{
    if (TT_LIKELY(!first->telemetry.annotates))
        return flush(first, request);
    tt_telemetry_push_group(first, first->queue.data, first->queued);
    tutti_status status = flush(first, request);
    tt_nvtx_pop();
    return status;
}
