#include "host/fusion.h"

#include "control/history.h"

/* Past this, the two extra copies cost more than a call's latency. */
#define MAX_CALL_BYTES ((size_t)4 << 10)
#define MAX_PACKED_BYTES ((size_t)256 << 10)
#define MAX_CALLS 512
#define MIN_CALLS 3

typedef struct {
    uintptr_t start;
    uintptr_t end;
} range;

/* The outputs of a series: sorted and disjoint. */
typedef struct {
    size_t count;
    range ranges[MAX_CALLS];
} range_set;

/* The first range that ends after `address`. */
static size_t position_of(const range_set *set, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = set->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (set->ranges[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool overlaps(const range_set *set, size_t position, range other)
{
    return position < set->count && set->ranges[position].start < other.end;
}

static bool insert_if_independent(range_set *outputs, range in, range out)
{
    size_t position = position_of(outputs, out.start);
    if (overlaps(outputs, position, out) || overlaps(outputs, position_of(outputs, in.start), in))
        return false;
    memmove(&outputs->ranges[position + 1], &outputs->ranges[position],
            (outputs->count - position) * sizeof(range));
    outputs->ranges[position] = out;
    outputs->count++;
    return true;
}

/* Packing reads every input before any output is written, so no input may be an earlier output. */
TT_ALWAYS_INLINE bool add_if_independent(range_set *outputs, range in, range out)
{
    /* Tensors mostly come in address order, which needs no search. */
    size_t count = outputs->count;
    uintptr_t end = count ? outputs->ranges[count - 1].end : 0;
    if (count == 0 || out.start < end || (in.start < end && in.end > outputs->ranges[0].start))
        return insert_if_independent(outputs, in, out);
    outputs->ranges[count] = out;
    outputs->count = count + 1;
    return true;
}

static size_t input_parts(const tt_host *host, tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_IN_PER_RANK) ? (size_t)host->team->size : 1;
}

static size_t output_parts(const tt_host *host, tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_OUT_PER_RANK) ? (size_t)host->team->size : 1;
}

static bool can_lead(const tt_signature *signature)
{
    return tt_kind_needs_every_rank(signature->kind) && signature->kind != TT_BARRIER &&
           !tt_kind_has_terms(signature->kind);
}

static bool can_follow(const tt_call *leader, const tt_call *call)
{
    const tt_signature *a = &leader->signature;
    const tt_signature *b = &call->signature;
    return a->kind == b->kind && !b->skip && a->op == b->op && leader->scalar == call->scalar &&
           (a->type == b->type || !tt_kind_reduces(a->kind)) &&
           call->count * call->unit <= MAX_CALL_BYTES;
}

uint32_t tt_fusion_propose(const tt_host_batch *batch, size_t first)
{
    tt_host *host = batch->host;
    const tt_call *calls = batch->calls;
    size_t count = batch->count;
    tt_fusion *fusion = &host->fusion;
    const tt_call *leader = &calls[first];
    /* Inside a series that was declined, trying again would take quadratic time. */
    if (first < fusion->end || !can_lead(&leader->signature))
        return 0;
    size_t ins = input_parts(host, leader->signature.kind);
    size_t outs = output_parts(host, leader->signature.kind);
    range_set outputs;
    outputs.count = 0;
    uint64_t digest = 0;
    size_t total = 0;
    size_t end = first + 1;
    for (; end < count && outputs.count < MAX_CALLS && can_follow(leader, &calls[end]); end++) {
        const tt_call *call = &calls[end];
        size_t bytes = call->count * call->unit;
        uintptr_t in = (uintptr_t)call->in;
        uintptr_t out = (uintptr_t)call->out;
        if ((total + bytes) * TT_MAX(ins, outs) > MAX_PACKED_BYTES ||
            !add_if_independent(&outputs, (range){in, in + bytes * ins},
                                (range){out, out + bytes * outs}))
            break;
        total += bytes;
        digest = tt_mix(digest + (bytes | (uint64_t)call->signature.detail << 32));
        /* Descriptions that match without being equal are compared call by call. */
        if (call->signature.description)
            digest = tt_mix(digest + call->signature.description);
    }
    if (end - first < MIN_CALLS ||
        tt_buffer_reserve(&fusion->packed, total * (ins + outs), "fusion") != TUTTI_OK)
        return 0;
    fusion->first = first;
    fusion->end = end;
    fusion->digest = digest;
    fusion->units = total / leader->unit;
    return (uint32_t)digest | 1;
}

void tt_fusion_pack(tt_host *host, const tt_call *calls)
{
    tt_fusion *fusion = &host->fusion;
    const tt_call *first = &calls[fusion->first + 1];
    const tt_call *end = &calls[fusion->end];
    size_t parts = input_parts(host, first->signature.kind);
    size_t unit = first->unit;
    char *packed = fusion->packed.data;
    for (size_t part = 0; part < parts; part++) {
        for (const tt_call *call = first; call < end; call++) {
            size_t bytes = call->count * unit;
            memcpy(packed, (const char *)call->in + part * bytes, bytes);
            packed += bytes;
        }
    }
    tt_call *fused = &fusion->call;
    *fused = *first;
    fused->count = fusion->units;
    fused->in = fusion->packed.data;
    fused->in_place = fused->signature.kind == TT_ALLREDUCE;
    fused->out = fused->in_place ? fusion->packed.data : packed;
    tt_history_record_collective(host->team->own, &first->signature);
}

void tt_fusion_unpack(tt_host *host, const tt_call *calls)
{
    const tt_fusion *fusion = &host->fusion;
    const tt_call *first = &calls[fusion->first + 1];
    const tt_call *end = &calls[fusion->end];
    size_t parts = output_parts(host, first->signature.kind);
    size_t unit = first->unit;
    const char *packed = fusion->call.out;
    for (size_t part = 0; part < parts; part++) {
        for (const tt_call *call = first; call < end; call++) {
            size_t bytes = call->count * unit;
            memcpy((char *)call->out + part * bytes, packed, bytes);
            packed += bytes;
        }
    }
    for (const tt_call *call = first + 1; call < end; call++)
        tt_history_record_collective(host->team->own, &call->signature);
}
