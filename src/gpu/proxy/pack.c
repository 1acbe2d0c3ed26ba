/* Buffers that overlap are packed together or not at all. So the executor finds the same overlaps
 * in the pack, and no byte is both in the pack and in a ring. */
#include <stdlib.h>

#include "gpu/buffers.h"
#include "gpu/proxy/job.h"

/* Past this, it pays to send the first slices while the others are being copied. */
#ifndef MAX_OVERLAP_BYTES
#define MAX_OVERLAP_BYTES ((size_t)4 << 20)
#endif
#define MAX_PACK_BYTES ((size_t)16 << 20)

typedef struct {
    uintptr_t start;
    uintptr_t end;
    size_t *place;
} span;

static int ranks_of(const tt_job *job, size_t index)
{
    return job->members[job->entries[index].member].ranks;
}

static int compare_addresses(uintptr_t a, uintptr_t b)
{
    return (a > b) - (a < b);
}

static int compare_spans(const void *left, const void *right)
{
    return compare_addresses(((const span *)left)->start, ((const span *)right)->start);
}

static int compare_copies(const void *left, const void *right)
{
    return compare_addresses((uintptr_t)((const tt_job_copy *)left)->buffer,
                             (uintptr_t)((const tt_job_copy *)right)->buffer);
}

static tt_gpu_range range_of(const tt_job *job, size_t index, int buffer)
{
    const tt_call *call = &job->calls[index];
    return buffer == TT_SCALAR ? tt_gpu_scalar_of(call)
                               : tt_gpu_span_of(call, ranks_of(job, index), (tt_space)buffer);
}

static size_t list_spans(const tt_job *job, span *spans)
{
    size_t count = 0;
    for (size_t i = 0; i < job->call_count; i++) {
        for (int buffer = 0; buffer < TT_CALL_BUFFERS; buffer++) {
            tt_gpu_range range = range_of(job, i, buffer);
            if (range.start && job->calls[i].stream != TUTTI_HOST)
                spans[count++] =
                    (span){(uintptr_t)range.start, (uintptr_t)range.start + range.bytes,
                           &job->entries[i].places[buffer]};
        }
    }
    qsort(spans, count, sizeof *spans, compare_spans);
    return count;
}

static void place_overlapping(tt_job *job, const span *spans, size_t count)
{
    for (size_t first = 0, next; first < count; first = next) {
        uintptr_t start = spans[first].start;
        uintptr_t end = spans[first].end;
        for (next = first + 1; next < count && spans[next].start < end; next++)
            end = TT_MAX(end, spans[next].end);
        size_t offset = tt_job_align(job->bytes, (const void *)start);
        if (end - start > MAX_OVERLAP_BYTES || offset + (end - start) > MAX_PACK_BYTES)
            continue;
        for (size_t i = first; i < next; i++)
            *spans[i].place = offset + (spans[i].start - start);
        job->bytes = offset + (end - start);
    }
}

/* The gaps between a call's parts must not be touched. */
static void add_copies(const tt_job *job, size_t index, int buffer, tt_job_copies *copies)
{
    size_t place = job->entries[index].places[buffer];
    if (place == TT_NOT_PACKED)
        return;
    const tt_call *call = &job->calls[index];
    int ranks = ranks_of(job, index);
    tt_gpu_range whole = range_of(job, index, buffer);
    bool in_parts = call->parts && buffer != TT_SCALAR && tt_gpu_has_blocks(call, (tt_space)buffer);
    for (int rank = 0; rank < (in_parts ? ranks : 1); rank++) {
        tt_gpu_range part = in_parts ? tt_gpu_block_of(call, ranks, (tt_space)buffer, rank) : whole;
        if (part.start)
            copies->at[copies->count++] =
                (tt_job_copy){part.start, place + (size_t)(part.start - whole.start), part.bytes};
    }
}

static void merge_copies(tt_job_copies *copies)
{
    qsort(copies->at, copies->count, sizeof *copies->at, compare_copies);
    size_t kept = 0;
    for (size_t i = 0; i < copies->count; i++) {
        tt_job_copy next = copies->at[i];
        tt_job_copy *last = &copies->at[kept > 0 ? kept - 1 : 0];
        size_t distance = (uintptr_t)next.buffer - (uintptr_t)last->buffer;
        if (kept > 0 && distance <= last->bytes && next.offset - last->offset == distance)
            last->bytes = TT_MAX(last->bytes, distance + next.bytes);
        else
            copies->at[kept++] = next;
    }
    copies->count = kept;
}

bool tt_job_changes_output(const tt_job *job, size_t index)
{
    const tt_call *call = &job->calls[index];
    return call->signature.kind != TT_BROADCAST || !call->in_place ||
           call->signature.root != job->members[job->entries[index].member].rank;
}

static tutti_status list_copies(tt_job *job)
{
    size_t most = 1; /* a job may have no calls, and malloc may refuse 0 bytes */
    for (size_t i = 0; i < job->call_count; i++)
        most += 1 + (job->calls[i].parts ? (size_t)ranks_of(job, i) : 1);
    for (tt_space space = TT_IN; space <= TT_OUT; space++) {
        job->copies[space].at = malloc(most * sizeof(tt_job_copy));
        if (!job->copies[space].at)
            return TT_FAIL_SYSTEM("cannot allocate a list of %zu copies", most);
    }
    for (size_t i = 0; i < job->call_count; i++) {
        add_copies(job, i, TT_IN, &job->copies[TT_IN]);
        add_copies(job, i, TT_SCALAR, &job->copies[TT_IN]);
        if (tt_job_changes_output(job, i))
            add_copies(job, i, TT_OUT, &job->copies[TT_OUT]);
    }
    merge_copies(&job->copies[TT_IN]);
    merge_copies(&job->copies[TT_OUT]);
    return TUTTI_OK;
}

tutti_status tt_job_pack(tt_job *job)
{
    if (job->call_count == 0)
        return TUTTI_OK;
    span *spans = malloc(job->call_count * TT_CALL_BUFFERS * sizeof *spans);
    if (!spans)
        return TT_FAIL_SYSTEM("cannot allocate a group of %zu GPU calls", job->call_count);
    place_overlapping(job, spans, list_spans(job, spans));
    free(spans);
    return list_copies(job);
}
