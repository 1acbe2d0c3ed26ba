#include "common/workload.h"

#include "common/fail.h"

#define CACHE_LINE 64

static int reduced_ranks(const workload *work)
{
    unsigned shape = work->operation->shape;
    if (shape & UP_TO_OWN_RANK)
        return work->call.rank + 1;
    return shape & BELOW_OWN_RANK ? work->call.rank : work->call.ranks;
}

workload *workload_create(const operation *what, tutti_comm *comm, tutti_dtype type, tutti_op op,
                          size_t tensors)
{
    int ranks = tutti_size(comm);
    workload *work = allocate(1, sizeof *work + (size_t)ranks * sizeof work->counts[0]);
    work->operation = what;
    work->tensors = tensors;
    work->call = (call){.comm = comm,
                        .rank = tutti_rank(comm),
                        .ranks = ranks,
                        .distance = 1,
                        .counts = work->counts,
                        .type = type,
                        .op = op,
                        .stream = TUTTI_HOST};
    int reduced = reduced_ranks(work);
    pattern_init(&work->pattern, type, op, reduced > 0 ? reduced : 1);
    return work;
}

static size_t parts(const workload *work, unsigned flags)
{
    return work->operation->shape & flags ? (size_t)work->call.ranks : 1;
}

void workload_resize(workload *work, size_t bytes)
{
    size_t unit = parts(work, PER_RANK_IN | PER_RANK_OUT) * work->pattern.width;
    size_t count = bytes < unit ? 1 : bytes / unit;
    work->call.count = work->operation->origin == NO_DATA ? 0 : count;
    work->bytes = work->call.count * unit;
    for (int rank = 0; rank < work->call.ranks; rank++)
        work->counts[rank] = work->call.count;
}

/* A gap keeps the tensors apart, as separate allocations would be. */
static size_t tensor_stride(const workload *work)
{
    return (work->bytes / CACHE_LINE + 2) * CACHE_LINE;
}

size_t workload_footprint(const workload *work)
{
    return work->tensors * tensor_stride(work);
}

call workload_call(const workload *work, buffers memory, size_t tensor)
{
    call result = work->call;
    unsigned per_rank = work->operation->shape & (PER_RANK_IN | PER_RANK_OUT);
    size_t own_part = (size_t)result.rank * result.count * work->pattern.width;
    size_t shift = memory.in == memory.out ? own_part : 0;
    result.in = memory.in + tensor * tensor_stride(work) + (per_rank == PER_RANK_OUT ? shift : 0);
    result.out = memory.out + tensor * tensor_stride(work) + (per_rank == PER_RANK_IN ? shift : 0);
    return result;
}

void workload_write(workload *work, buffers memory)
{
    work->round++;
    for (size_t tensor = 0; tensor < work->tensors; tensor++) {
        call c = workload_call(work, memory, tensor);
        pattern_write(&work->pattern, c.rank, work->round + tensor, c.in,
                      parts(work, PER_RANK_IN) * c.count);
    }
}

static int source_of_part(const workload *work, size_t part)
{
    switch (work->operation->origin) {
    case FROM_ALL_REDUCED:
        return PATTERN_REDUCED;
    case FROM_EACH:
        return (int)part;
    case FROM_PREVIOUS:
        return (work->call.rank + work->call.ranks - work->call.distance) % work->call.ranks;
    default:
        return 0;
    }
}

bool workload_find_error(const workload *work, buffers memory, size_t *element)
{
    const operation *what = work->operation;
    if ((what->shape & ONLY_ROOT_RECEIVES && work->call.rank != 0) || reduced_ranks(work) == 0)
        return false;
    for (size_t tensor = 0; tensor < work->tensors; tensor++) {
        call c = workload_call(work, memory, tensor);
        size_t own_part = what->shape & PER_RANK_IN ? (size_t)c.rank * c.count : 0;
        for (size_t part = 0; part < parts(work, PER_RANK_OUT); part++) {
            const char *result = (char *)c.out + part * c.count * work->pattern.width;
            size_t matched = pattern_match(&work->pattern, source_of_part(work, part),
                                           work->round + tensor + own_part, result, c.count);
            *element = part * c.count + matched;
            if (matched != c.count)
                return true;
        }
    }
    return false;
}

void workload_check(const workload *work, buffers memory, const char *who)
{
    size_t element;
    if (workload_find_error(work, memory, &element))
        FAIL_RUN("%s gave a wrong result on rank %d: %s of %zu bytes, element %zu", who,
                 work->call.rank, work->operation->name, work->bytes, element);
}
