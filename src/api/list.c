/* An all-reduce of a list of tensors, as one group. */
#include "api/call.h"
#include "api/overlap.h"

typedef struct {
    const tutti_tensor *tensors;
    size_t count;
    size_t described; /* the first tensors, which have descriptions */
    tt_range *ranges; /* of the buffers, sorted */
    size_t range_count;
    bool *repeats; /* per tensor: an earlier one is the same */
} list;

static bool is_same(const tutti_tensor *a, const tutti_tensor *b)
{
    return a->in == b->in && a->out == b->out && a->count == b->count && a->type == b->type;
}

/* An invalid tensor gets no ranges; it is refused later. */
static void add_ranges(list *self, uint32_t index)
{
    const tutti_tensor *tensor = &self->tensors[index];
    size_t bytes = tensor->count * tutti_dtype_size(tensor->type);
    if (!tensor->in || !tensor->out || bytes == 0 || tensor->count > TT_MAX_BUFFER_BYTES)
        return;
    uintptr_t in = (uintptr_t)tensor->in;
    uintptr_t out = (uintptr_t)tensor->out;
    if (in != out)
        self->ranges[self->range_count++] = (tt_range){in, in + bytes, index, false};
    self->ranges[self->range_count++] = (tt_range){out, out + bytes, index, true};
}

/* Sorting puts a tensor's output right after that of the earlier one that it repeats. */
static void drop_repeats(list *self)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->range_count; i++) {
        tt_range range = self->ranges[i];
        const tt_range *before = kept > 0 ? &self->ranges[kept - 1] : NULL;
        if (before && range.written && before->written &&
            is_same(&self->tensors[before->index], &self->tensors[range.index]))
            self->repeats[range.index] = true;
        else
            self->ranges[kept++] = range;
    }
    self->range_count = kept;
}

static tutti_status find_ranges(tutti_comm *comm, list *self)
{
    size_t bytes = self->count * (2 * sizeof *self->ranges + sizeof *self->repeats);
    if (tt_buffer_reserve(&comm->parts, bytes, "a list") != TUTTI_OK) {
        tt_team_raise_own(&comm->team, TUTTI_ERR_SYSTEM);
        return TUTTI_ERR_SYSTEM;
    }
    self->ranges = comm->parts.data;
    self->repeats = memset(self->ranges + 2 * self->count, 0, self->count * sizeof *self->repeats);
    for (uint32_t i = 0; i < self->count; i++)
        add_ranges(self, i);
    tt_ranges_sort(self->ranges, self->range_count);
    drop_repeats(self);
    return TUTTI_OK;
}

/* Each signature has the tensor's index, and the last one is marked. So ranks whose lists differ in
 * any tensor's presence differ in some call of this list, and never sum it with the next list's. */
static tutti_status queue_tensors(tutti_comm *comm, list *self, tutti_op op, void *stream)
{
    size_t queued_before = comm->queued;
    for (uint32_t i = 0; i < self->count; i++) {
        if (!self->tensors[i].in || self->repeats[i])
            continue;
        uint32_t description = i < self->described ? ((uint32_t *)comm->descriptions.data)[i] : 0;
        tutti_status status = tt_queue_tensor(comm, &self->tensors[i], op, stream, i, description);
        if (status != TUTTI_OK)
            return tt_team_failed(&comm->team)
                       ? status
                       : TT_FAIL(status, "tutti_allreduce_list: tensor %u: %s", i,
                                 tutti_last_error());
    }
    uint32_t pair[2];
    if (tt_ranges_collide(self->ranges, self->range_count, pair))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_allreduce_list: tensors %u and %u overlap, but are not the same",
                       pair[0], pair[1]);
    if (comm->queued > queued_before)
        ((tt_call *)comm->queue.data)[comm->queued - 1].signature.detail |= TT_DETAIL_LAST;
    return TUTTI_OK;
}

/* Queues the whole list, or nothing. */
static tutti_status queue_list(tutti_comm *comm, list *self, tutti_op op, void *stream)
{
    TT_TRY(tt_group_check_thread(comm, TT_ALLREDUCE));
    size_t queued_before = comm->queued;
    unsigned contents_before = comm->queue_contents;
    if (self->count > 0)
        TT_TRY(find_ranges(comm, self));
    tutti_status status = queue_tensors(comm, self, op, stream);
    if (status != TUTTI_OK) {
        comm->queued = queued_before;
        comm->queue_contents = contents_before;
        return status;
    }
    return comm->queued > queued_before
               ? TUTTI_OK
               : tt_call_skip(comm, (tt_signature){.kind = TT_ALLREDUCE}, TT_SKIP_ABSENT);
}

static tutti_status begin(tutti_comm *comm, const tutti_tensor *tensors, size_t count)
{
    if (!comm || (count > 0 && !tensors))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_allreduce_list: %s is NULL",
                       comm ? "tensors" : "comm");
    if (count > TT_MAX_GROUP_CALLS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "tutti_allreduce_list: %zu tensors are more than %zu",
                       count, TT_MAX_GROUP_CALLS);
    TT_TRY(tt_group_check_comm(comm));
    return tutti_group_begin();
}

tutti_status tutti_allreduce_list(tutti_comm *comm, const tutti_tensor *tensors, size_t count,
                                  tutti_op op, void *stream)
{
    tutti_status status = begin(comm, tensors, count);
    if (status != TUTTI_OK)
        return tt_call_failed(comm, TT_ALLREDUCE, status);
    list self = {tensors, count, comm->described};
    tt_call_take_description(comm);
    status = tt_call_end(comm, TT_ALLREDUCE, queue_list(comm, &self, op, stream));
    tutti_status ended = tutti_group_end();
    return status == TUTTI_OK ? ended : status;
}
