#include "gpu/proxy/job.h"

#include <stdlib.h>

#include "gpu/buffers.h"
#include "gpu/proxy/proxy.h"

static bool is_loop(const tt_job_member *member, const tt_call *call, tt_kind kind)
{
    return call->signature.kind == kind && call->signature.root == member->rank &&
           call->stream != TUTTI_HOST;
}

/* The layer above has checked that they pair up. */
static void add_loops(tt_job *job, const tt_job_member *member, const tt_gpu_batch *batch)
{
    const tt_call *send = batch->calls;
    for (const tt_call *receive = send; receive < batch->calls + batch->count; receive++) {
        if (!is_loop(member, receive, TT_RECV) || !tt_gpu_is_proxied(batch->gpu, receive))
            continue;
        while (!is_loop(member, send, TT_SEND))
            send++;
        if (receive->count > 0 && receive->out != send->in)
            job->loops[job->loop_count++] =
                (tt_gpu_errand){receive->out, send->in, receive->count, (uintptr_t)receive->out};
        send++;
    }
}

static tutti_status add_call(tt_job *job, tt_job_member *member, const tt_call *call)
{
    tt_call *copy = &job->calls[job->call_count];
    job->entries[job->call_count] = (tt_job_entry){{TT_NOT_PACKED, TT_NOT_PACKED, TT_NOT_PACKED},
                                                   (uint32_t)(member - job->members),
                                                   call->signature.number != 0};
    *copy = *call;
    if (call->parts) {
        size_t bytes = 2 * (size_t)member->ranks * sizeof *call->parts;
        copy->parts = malloc(bytes);
        if (!copy->parts)
            return TT_FAIL_SYSTEM("cannot allocate %zu bytes for a GPU call", bytes);
        memcpy(copy->parts, call->parts, bytes);
    }
    job->call_count++;
    member->count++;
    return TUTTI_OK;
}

static tutti_status add_member(tt_job *job, const tt_gpu_batch *batch, tt_proxy *proxy)
{
    const tt_team *team = proxy->team;
    tt_job_member *member = &job->members[job->member_count++];
    *member = (tt_job_member){proxy, batch->host, team->rank, team->size, job->call_count};
    for (const tt_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        if (tt_gpu_is_proxied(batch->gpu, call) && !is_loop(member, call, TT_SEND) &&
            !is_loop(member, call, TT_RECV))
            TT_TRY(add_call(job, member, call));
    }
    add_loops(job, member, batch);
    return TUTTI_OK;
}

static tutti_status fill(tt_job *job, const tt_gpu_batch *const *batches, tt_proxy *const *proxies,
                         size_t count)
{
    size_t calls = 0;
    for (size_t i = 0; i < count; i++)
        calls += batches[i]->count;
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): a job has a batch with a call. */
    job->members = malloc(count * sizeof *job->members);
    job->batches = malloc(count * sizeof *job->batches);
    job->calls = malloc(calls * sizeof *job->calls);
    job->entries = malloc(calls * sizeof *job->entries);
    job->windows = calloc(calls, sizeof(tt_staging *));
    job->loops = malloc(calls * sizeof *job->loops);
    if (!job->members || !job->batches || !job->calls || !job->entries || !job->windows ||
        !job->loops)
        return TT_FAIL_SYSTEM("cannot allocate a group of %zu GPU calls", calls);
    for (size_t i = 0; i < count; i++)
        TT_TRY(add_member(job, batches[i], proxies[i]));
    TT_TRY(tt_job_pack(job));
    return tt_job_add_windows(job);
}

tutti_status tt_job_create(const tt_gpu_batch *const *batches, tt_proxy *const *proxies,
                           size_t count, tt_job **job)
{
    tt_job *made = calloc(1, sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a GPU call");
    tutti_status status = fill(made, batches, proxies, count);
    if (status == TUTTI_OK)
        *job = made;
    else
        tt_job_free(made);
    return status;
}

/* The pack holds a buffer only from its first part on. */
static char *move_to(tt_call *call, int ranks, tt_space space, char *place)
{
    const char *buffer = space == TT_IN ? call->in : call->out;
    uint64_t skipped = (uint64_t)(tt_gpu_span_of(call, ranks, space).start - buffer) / call->unit;
    for (int rank = 0; call->parts && rank < ranks; rank++) {
        tt_extent *part = &call->parts[space * ranks + rank];
        part->offset = part->count > 0 ? part->offset - skipped : 0;
    }
    return place;
}

void tt_job_place(tt_job *job, tt_pinned memory, tt_courier *courier)
{
    job->memory = memory;
    for (size_t i = 0; i < job->call_count; i++) {
        tt_call *call = &job->calls[i];
        const size_t *places = job->entries[i].places;
        int ranks = job->members[job->entries[i].member].ranks;
        if (places[TT_IN] != TT_NOT_PACKED)
            call->in = move_to(call, ranks, TT_IN, memory.on_host + places[TT_IN]);
        if (places[TT_OUT] != TT_NOT_PACKED)
            call->out = move_to(call, ranks, TT_OUT, memory.on_host + places[TT_OUT]);
        if (job->windows[i])
            tt_job_place_window(job->windows[i], memory, courier);
    }
}

void tt_job_free(tt_job *job)
{
    for (size_t i = 0; i < job->call_count; i++) {
        free(job->calls[i].parts);
        free(job->windows[i]);
    }
    free(job->members);
    free(job->batches);
    free(job->calls);
    free(job->entries);
    free(job->windows);
    free(job->loops);
    free(job->copies[TT_IN].at);
    free(job->copies[TT_OUT].at);
    free(job);
}
