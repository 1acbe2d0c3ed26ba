/* Prints the sizes and values of the binary interface: ours as C, and NVIDIA's as C++. In C++ the
 * compiler also refuses any function of ours whose signature differs from theirs. */
#include <stdio.h>

#ifdef __cplusplus
#include <nccl.h>
#include <nccl_device.h>
struct ncclGinInboxA2AHandle; /* their headers have these two for Windows only */
struct ncclGinOutboxHandle;
extern "C" {
#include "functions.h"
}
#else
#include "abi.h"
#endif

#define VALUE(name) printf("%s %lld\n", #name, (long long)(name))
#define SIZE(type) VALUE(sizeof(type))
#define FIELD(type, name) (VALUE(offsetof(type, name)), SIZE(((type *)0)->name))
#define HEADER(type) (FIELD(type, size), FIELD(type, magic), FIELD(type, version))

int main(void)
{
    /* NOLINTBEGIN(bugprone-sizeof-expression) */
    VALUE(NCCL_VERSION_CODE / 100);
    VALUE(NCCL_API_MAGIC);
    VALUE(NCCL_CONFIG_UNDEF_INT);
    VALUE(NCCL_SPLIT_NOCOLOR);
    VALUE(NCCL_SHRINK_ABORT);
    VALUE(NCCL_SUSPEND_MEM);
    VALUE(NCCL_ENCRYPTION_MODE_NONE);
    VALUE(ncclStatGpuMemSuspend), VALUE(ncclStatGpuMemSuspended), VALUE(ncclStatGpuMemPersist),
        VALUE(ncclStatGpuMemTotal);
    SIZE(ncclResult_t), VALUE(ncclSuccess), VALUE(ncclUnhandledCudaError), VALUE(ncclSystemError),
        VALUE(ncclInternalError), VALUE(ncclInvalidArgument), VALUE(ncclInvalidUsage),
        VALUE(ncclRemoteError), VALUE(ncclInProgress), VALUE(ncclTimeout), VALUE(ncclNumResults);
    SIZE(ncclDataType_t), VALUE(ncclInt8), VALUE(ncclUint8), VALUE(ncclInt32), VALUE(ncclUint32),
        VALUE(ncclInt64), VALUE(ncclUint64), VALUE(ncclFloat16), VALUE(ncclFloat32),
        VALUE(ncclFloat64), VALUE(ncclBfloat16), VALUE(ncclFloat8e4m3), VALUE(ncclFloat8e5m2),
        VALUE(ncclNumTypes);
    SIZE(ncclRedOp_t), VALUE(ncclSum), VALUE(ncclProd), VALUE(ncclMax), VALUE(ncclMin),
        VALUE(ncclAvg), VALUE(ncclNumOps);
    SIZE(ncclScalarResidence_t), VALUE(ncclScalarDevice), VALUE(ncclScalarHostImmediate);
    SIZE(ncclUniqueId), SIZE(ncclTeam_t), SIZE(ncclMultimemHandle_t), SIZE(ncclCommMemStat_t),
        SIZE(ncclCftTeamMode_t), SIZE(ncclCftLeId);
    HEADER(ncclConfig_t), FIELD(ncclConfig_t, blocking), FIELD(ncclConfig_t, minCTAs),
        FIELD(ncclConfig_t, maxCTAs), FIELD(ncclConfig_t, commName);
    HEADER(ncclCollConfig_t), FIELD(ncclCollConfig_t, launchCompletionEvent);
    HEADER(ncclEncryptionConfig_t), FIELD(ncclEncryptionConfig_t, mode);
    HEADER(ncclCommProperties_t), FIELD(ncclCommProperties_t, rank),
        FIELD(ncclCommProperties_t, nRanks), FIELD(ncclCommProperties_t, cudaDev),
        FIELD(ncclCommProperties_t, nvmlDev), FIELD(ncclCommProperties_t, nLsaTeams);
    FIELD(ncclTeam_t, nRanks), FIELD(ncclTeam_t, rank), FIELD(ncclTeam_t, stride);
    /* NOLINTEND(bugprone-sizeof-expression) */
    return 0;
}
