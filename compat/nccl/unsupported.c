/* Functions that Tutti does not support. Clients still need the symbols in order to link. */
#include "errors.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

#define ONE_SIDED "one-sided calls; use ncclSend and ncclRecv"
#define PARAMETERS "NCCL's parameters; its settings are the TUTTI_* variables"
#define DEVICE_API "NCCL's device API"

#define UNSUPPORTED(name, what, ...)                                                               \
    ncclResult_t name(__VA_ARGS__)                                                                 \
    {                                                                                              \
        return REFUSE(ncclInvalidUsage, #name, "Tutti does not support " what);                    \
    }

UNSUPPORTED(ncclPutSignal, ONE_SIDED, const void *in, size_t count, ncclDataType_t type, int peer,
            ncclWindow_t window, size_t offset, int signal, int context, unsigned flags,
            ncclComm_t comm, cudaStream_t stream)
UNSUPPORTED(ncclSignal, ONE_SIDED, int peer, int signal, int context, unsigned flags,
            ncclComm_t comm, cudaStream_t stream)
UNSUPPORTED(ncclWaitSignal, ONE_SIDED, int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,
            cudaStream_t stream)
UNSUPPORTED(ncclParamBind, PARAMETERS, ncclParamHandle_t *parameter, const char *name)
UNSUPPORTED(ncclParamGet, PARAMETERS, ncclParamHandle_t parameter, void *value, int capacity,
            int *length)
UNSUPPORTED(ncclParamGetI8, PARAMETERS, ncclParamHandle_t parameter, int8_t *value)
UNSUPPORTED(ncclParamGetI16, PARAMETERS, ncclParamHandle_t parameter, int16_t *value)
UNSUPPORTED(ncclParamGetI32, PARAMETERS, ncclParamHandle_t parameter, int32_t *value)
UNSUPPORTED(ncclParamGetI64, PARAMETERS, ncclParamHandle_t parameter, int64_t *value)
UNSUPPORTED(ncclParamGetU8, PARAMETERS, ncclParamHandle_t parameter, uint8_t *value)
UNSUPPORTED(ncclParamGetU16, PARAMETERS, ncclParamHandle_t parameter, uint16_t *value)
UNSUPPORTED(ncclParamGetU32, PARAMETERS, ncclParamHandle_t parameter, uint32_t *value)
UNSUPPORTED(ncclParamGetU64, PARAMETERS, ncclParamHandle_t parameter, uint64_t *value)
UNSUPPORTED(ncclParamGetStr, PARAMETERS, ncclParamHandle_t parameter, const char **value)
UNSUPPORTED(ncclParamGetParameter, PARAMETERS, const char *name, const char **value, int *length)
UNSUPPORTED(ncclParamGetAllParameterKeys, PARAMETERS, const char ***names, int *count)
UNSUPPORTED(ncclDevCommCreate, DEVICE_API, ncclComm_t comm, const ncclDevCommRequirements_t *needs,
            ncclDevComm_t *made)
UNSUPPORTED(ncclDevCommDestroy, DEVICE_API, ncclComm_t comm, const ncclDevComm_t *device_comm)
UNSUPPORTED(ncclGetPeerDevicePointer, DEVICE_API, ncclWindow_t window, size_t offset, int peer,
            void **address)
UNSUPPORTED(ncclGetLsaDevicePointer, DEVICE_API, ncclWindow_t window, size_t offset, int peer,
            void **address)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer, DEVICE_API, ncclWindow_t window, size_t offset,
            void **address)
UNSUPPORTED(ncclGetMultimemDevicePointer, DEVICE_API, ncclWindow_t window, size_t offset,
            ncclMultimemHandle_t multimem, void **address)
UNSUPPORTED(ncclGetPeerDeviceLeInfo, DEVICE_API, ncclWindow_t window, size_t offset, int peer,
            ncclCftLeId *endpoint, size_t *endpoint_offset)
UNSUPPORTED(ncclGetCftDeviceLeInfo, DEVICE_API, ncclWindow_t window, size_t offset, int peer,
            ncclTeam_t team, ncclCftLeId *endpoint, size_t *endpoint_offset)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo, DEVICE_API, ncclWindow_t window, size_t offset,
            ncclCftLeId *endpoint, size_t *endpoint_offset)
UNSUPPORTED(ncclLsaBarrierCreateRequirement, DEVICE_API, ncclTeam_t team, int count,
            ncclLsaBarrierHandle_t *made, ncclDevResourceRequirements_t *needs)
UNSUPPORTED(ncclGinBarrierCreateRequirement, DEVICE_API, ncclComm_t comm, ncclTeam_t team,
            int count, ncclGinBarrierHandle_t *made, ncclDevResourceRequirements_t *needs)
UNSUPPORTED(ncclGinInboxA2ACreateRequirement, DEVICE_API, ncclTeam_t team, int blocks,
            int log_bytes, ncclGinInboxA2AHandle *made, ncclDevResourceRequirements_t *needs)
UNSUPPORTED(ncclGinOutboxCreateRequirement, DEVICE_API, int blocks, int log_bytes,
            ncclGinOutboxHandle *made, ncclDevResourceRequirements_t *needs)
UNSUPPORTED(ncclLLA2ACreateRequirement, DEVICE_API, int blocks, int slots, ncclLLA2AHandle_t *made,
            ncclDevResourceRequirements_t *needs)

/* Success would leave the caller believing that its key protects the traffic. */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config)
{
    REQUIRE(config);
    if (config->mode == NCCL_ENCRYPTION_MODE_NONE)
        return ncclSuccess;
    return REFUSE(ncclInvalidUsage, __func__,
                  "Tutti does not support a key given this way; set TUTTI_TLS=1 on every rank");
}

void ncclParamDumpAll(void)
{
}

int ncclLLA2ACalcSlots(int elements, int element_bytes)
{
    return 0;
}

/* NOLINTEND(misc-unused-parameters) */
