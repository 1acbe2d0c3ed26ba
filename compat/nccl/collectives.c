/* The operations' entry points. Each fills in a call and submits it. */
#include "call.h"

/* Most parameters have the same names throughout. */
#define SUBMIT(what, options, ...)                                                                 \
    call_submit(                                                                                   \
        comm, type, options,                                                                       \
        &(call){                                                                                   \
            .function = __func__, .kind = (what), .count = count, .stream = stream, __VA_ARGS__})

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(ALLREDUCE, NULL, .in = in, .out = out, .op = op);
}

ncclResult_t ncclAllReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config)
{
    return SUBMIT(ALLREDUCE, config, .in = in, .out = out, .op = op);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(REDUCE, NULL, .in = in, .out = out, .op = op, .root = root);
}

ncclResult_t ncclReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config)
{
    return SUBMIT(REDUCE, config, .in = in, .out = out, .op = op, .root = root);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(REDUCE_SCATTER, NULL, .in = in, .out = out, .op = op);
}

ncclResult_t ncclReduceScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                     ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                     const ncclCollConfig_t *config)
{
    return SUBMIT(REDUCE_SCATTER, config, .in = in, .out = out, .op = op);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(BROADCAST, NULL, .in = in, .out = out, .root = root);
}

ncclResult_t ncclBroadcastConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                 int root, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config)
{
    return SUBMIT(BROADCAST, config, .in = in, .out = out, .root = root);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(ALLGATHER, NULL, .in = in, .out = out);
}

ncclResult_t ncclAllGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                 ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config)
{
    return SUBMIT(ALLGATHER, config, .in = in, .out = out);
}

ncclResult_t ncclAlltoAll(const void *in, void *out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(ALLTOALL, NULL, .in = in, .out = out);
}

ncclResult_t ncclAlltoAllConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t *config)
{
    return SUBMIT(ALLTOALL, config, .in = in, .out = out);
}

ncclResult_t ncclGather(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(GATHER, NULL, .in = in, .out = out, .root = root);
}

ncclResult_t ncclGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                              int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config)
{
    return SUBMIT(GATHER, config, .in = in, .out = out, .root = root);
}

ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream)
{
    return SUBMIT(SCATTER, NULL, .in = in, .out = out, .root = root);
}

ncclResult_t ncclScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                               int root, ncclComm_t comm, cudaStream_t stream,
                               const ncclCollConfig_t *config)
{
    return SUBMIT(SCATTER, config, .in = in, .out = out, .root = root);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return SUBMIT(BROADCAST, NULL, .in = buffer, .out = buffer, .root = root);
}

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return SUBMIT(SEND, NULL, .in = in, .root = peer);
}

ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return SUBMIT(RECV, NULL, .out = out, .root = peer);
}
