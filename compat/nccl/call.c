#include "call.h"

#include "device.h"
#include "group.h"
#include "operators.h"

ncclResult_t call_read_type(const char *function, ncclDataType_t given, tutti_dtype *type)
{
    static const tutti_dtype types[ncclNumTypes] = {
        [ncclInt8] = TUTTI_I8,           [ncclUint8] = TUTTI_U8,
        [ncclInt32] = TUTTI_I32,         [ncclUint32] = TUTTI_U32,
        [ncclInt64] = TUTTI_I64,         [ncclUint64] = TUTTI_U64,
        [ncclFloat16] = TUTTI_F16,       [ncclFloat32] = TUTTI_F32,
        [ncclFloat64] = TUTTI_F64,       [ncclBfloat16] = TUTTI_BF16,
        [ncclFloat8e4m3] = TUTTI_F8E4M3, [ncclFloat8e5m2] = TUTTI_F8E5M2};
    if ((unsigned)given >= ncclNumTypes)
        return REFUSE(ncclInvalidArgument, function, "type %d is not an ncclDataType_t",
                      (int)given);
    *type = types[given];
    return ncclSuccess;
}

void call_skip(const call *self)
{
    static const char *const names[SEND] = {
        [ALLREDUCE] = "allreduce", [REDUCE] = "reduce",       [REDUCE_SCATTER] = "reduce_scatter",
        [BROADCAST] = "broadcast", [ALLGATHER] = "allgather", [ALLTOALL] = "alltoall",
        [GATHER] = "gather",       [SCATTER] = "scatter"};
    if (self->kind < SEND)
        handle_skip(self->comm, names[self->kind]);
}

static tutti_status forward(const call *self, tutti_op op, void *stream)
{
    tutti_comm *comm = self->comm->inner;
    const void *in = self->in;
    void *out = self->out;
    switch (self->kind) {
    case ALLREDUCE:
        return tutti_allreduce(comm, in, out, self->count, self->type, op, stream);
    case REDUCE:
        return tutti_reduce(comm, in, out, self->count, self->type, op, self->root, stream);
    case REDUCE_SCATTER:
        return tutti_reduce_scatter(comm, in, out, self->count, self->type, op, stream);
    case BROADCAST:
        return tutti_broadcast(comm, in, out, self->count, self->type, self->root, stream);
    case ALLGATHER:
        return tutti_allgather(comm, in, out, self->count, self->type, stream);
    case ALLTOALL:
        return tutti_alltoall(comm, in, out, self->count, self->type, stream);
    case GATHER:
        return tutti_gather(comm, in, out, self->count, self->type, self->root, stream);
    case SCATTER:
        return tutti_scatter(comm, in, out, self->count, self->type, self->root, stream);
    case SEND:
        return tutti_send(comm, in, self->count, self->type, self->root, stream);
    default:
        return tutti_recv(comm, out, self->count, self->type, self->root, stream);
    }
}

static tutti_status forward_premultiplied(const call *self, void *stream)
{
    const multiplier *factor = &self->factor;
    const void *scalar = factor->indirect ? (void *)(uintptr_t)factor->value : &factor->value;
    bool on_gpu = factor->indirect && stream != TUTTI_HOST;
    tutti_op op;
    tutti_status status = tutti_op_create_premul_sum(&op, scalar, self->type,
                                                     on_gpu ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST);
    if (status != TUTTI_OK) {
        call_skip(self);
        return status;
    }
    status = forward(self, op, stream);
    tutti_op_destroy(op);
    return status;
}

static tutti_op built_in_operator(const call *self)
{
    static const tutti_op operators[ncclNumOps] = {[ncclSum] = TUTTI_SUM,
                                                   [ncclProd] = TUTTI_PROD,
                                                   [ncclMax] = TUTTI_MAX,
                                                   [ncclMin] = TUTTI_MIN,
                                                   [ncclAvg] = TUTTI_AVG};
    /* NCCL divides an integer sum after it has wrapped, and nccl-tests expect those exact bits. */
    return self->op == ncclAvg && self->type <= TUTTI_U64 ? TUTTI_WRAPPING_AVG
                                                          : operators[self->op];
}

ncclResult_t call_issue(const call *self)
{
    void *stream = self->comm->settings.device == NO_DEVICE ? TUTTI_HOST : self->stream;
    if (self->launch_event && stream != TUTTI_HOST) {
        ncclResult_t recorded = device_record(self->function, self->launch_event, stream);
        if (recorded != ncclSuccess) {
            call_skip(self);
            return recorded;
        }
    }
    return result_of(self->factor.live ? forward_premultiplied(self, stream)
                                       : forward(self, built_in_operator(self), stream),
                     self->function);
}

static ncclResult_t read_config(call *self, const ncclCollConfig_t *config)
{
    if (config->magic != NCCL_API_MAGIC)
        return REFUSE(ncclInvalidArgument, self->function,
                      "the config must start from NCCL_COLLCONFIG_INITIALIZER");
    if (config->size >= sizeof *config)
        self->launch_event = config->launchCompletionEvent;
    return ncclSuccess;
}

/* Tutti checks the root too, but in a group only at its end. */
static ncclResult_t check(call *self, ncclDataType_t type, const ncclCollConfig_t *config)
{
    if (self->comm->conditions)
        TRY(handle_await_ready(self->function, self->comm,
                               REVOKED | SHRUNK | FINALIZED | SUSPENDED));
    TRY(call_read_type(self->function, type, &self->type));
    if (self->root != 0 && (unsigned)self->root >= (unsigned)tutti_size(self->comm->inner))
        return REFUSE(ncclInvalidArgument, self->function, "%s is %d, but the ranks are 0 to %d",
                      self->kind >= SEND ? "peer" : "root", self->root,
                      tutti_size(self->comm->inner) - 1);
    if ((unsigned)self->op >= ncclNumOps)
        TRY(operators_look_up(self->function, self->comm, self->op, self->type, &self->factor));
    return config ? read_config(self, config) : ncclSuccess;
}

ncclResult_t call_submit(ncclComm_t comm, ncclDataType_t type, const ncclCollConfig_t *config,
                         call *self)
{
    ncclResult_t result = handle_acquire(self->function, comm, &self->comm);
    if (result != ncclSuccess)
        return group_record(result);
    result = check(self, type, config);
    if (result == ncclSuccess && group_is_open())
        return group_add_call(self);
    if (result == ncclSuccess)
        result = call_issue(self);
    else
        call_skip(self);
    handle_release(self->comm);
    return result == ncclSuccess ? result : group_record(result);
}
