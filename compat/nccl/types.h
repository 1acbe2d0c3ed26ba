/* The types and values of NCCL 2.32's binary interface, as far as this library looks into them.
 * tests/nccl/abi.sh compares them with NVIDIA's headers. */
#ifndef NCCL_TYPES_H
#define NCCL_TYPES_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define NCCL_VERSION_CODE 23203
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_ABORT 1
#define NCCL_SUSPEND_MEM 1
#define NCCL_ENCRYPTION_MODE_NONE 0

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInternalError,
    ncclInvalidArgument,
    ncclInvalidUsage,
    ncclRemoteError,
    ncclInProgress,
    ncclTimeout,
    ncclNumResults
} ncclResult_t;

typedef enum {
    ncclInt8,
    ncclUint8,
    ncclInt32,
    ncclUint32,
    ncclInt64,
    ncclUint64,
    ncclFloat16,
    ncclFloat32,
    ncclFloat64,
    ncclBfloat16,
    ncclFloat8e4m3,
    ncclFloat8e5m2,
    ncclNumTypes
} ncclDataType_t;

/* Created operators have the values from ncclNumOps up. */
typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps } ncclRedOp_t;

typedef enum { ncclScalarDevice, ncclScalarHostImmediate } ncclScalarResidence_t;

typedef enum {
    ncclStatGpuMemSuspend,
    ncclStatGpuMemSuspended,
    ncclStatGpuMemPersist,
    ncclStatGpuMemTotal
} ncclCommMemStat_t;

typedef struct {
    char internal[128];
} ncclUniqueId;

/* Each of the next structs is the start of a longer one, whose real length is in `size`. */

typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking;
    int cgaClusterSize;
    int minCTAs, maxCTAs;
    unsigned char hints[16];
    const char *commName;
} ncclConfig_t;

typedef struct CUevent_st *cudaEvent_t;
typedef struct CUstream_st *cudaStream_t;

typedef struct {
    size_t size;
    unsigned magic, version;
    unsigned char hints[48];
    cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

typedef struct {
    size_t size;
    unsigned magic, version;
    int mode;
} ncclEncryptionConfig_t;

typedef struct {
    size_t size;
    unsigned magic, version;
    int rank, nRanks;
    int cudaDev, nvmlDev;
    unsigned char abilities[8];
    int nLsaTeams;
} ncclCommProperties_t;

/* `nRanks` ranks that are `stride` apart. `rank` is the caller's index among them. */
typedef struct {
    int nRanks, rank, stride;
} ncclTeam_t;

/* The rest are only passed along, or ignored. */

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow *ncclWindow_t;
typedef struct ncclParamHandle *ncclParamHandle_t;
typedef struct ncclSimInfo ncclSimInfo_t;
typedef struct ncclWaitSignalDesc ncclWaitSignalDesc_t;
typedef struct ncclDevComm ncclDevComm_t;
typedef struct ncclDevCommRequirements ncclDevCommRequirements_t;
typedef struct ncclDevResourceRequirements ncclDevResourceRequirements_t;
typedef struct ncclGinBarrierHandle ncclGinBarrierHandle_t;
typedef struct ncclGinInboxA2AHandle ncclGinInboxA2AHandle;
typedef struct ncclGinOutboxHandle ncclGinOutboxHandle;
typedef struct ncclLLA2AHandle ncclLLA2AHandle_t;
typedef struct ncclLsaBarrierHandle ncclLsaBarrierHandle_t;
typedef int ncclCftTeamMode_t;
typedef uint32_t ncclCftLeId;
typedef struct {
    void *address;
} ncclMultimemHandle_t;

#endif
