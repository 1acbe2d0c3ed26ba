/* The functions of NCCL 2.32's binary interface. docs/nccl.md says what each does here. Include
 * the types first: types.h, or NVIDIA's headers to check these declarations against theirs. */
#ifndef NCCL_FUNCTIONS_H
#define NCCL_FUNCTIONS_H

/* ---- Errors and information ---- */

ncclResult_t ncclGetVersion(int *version);
const char *ncclGetErrorString(ncclResult_t result);
const char *ncclGetLastError(ncclComm_t comm);
void ncclResetDebugInit(void);
void ncclResetDebugInitInternal(void);

/* ---- Communicators ---- */

ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t *made, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config);
ncclResult_t ncclCommInitAll(ncclComm_t *made, int size, const int *devices);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *made,
                           ncclConfig_t *config);
ncclResult_t ncclCommShrink(ncclComm_t comm, int *exclude, int count, ncclComm_t *made,
                            ncclConfig_t *config, int flags);
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id);
ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *made, ncclConfig_t *config);
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t which, uint64_t *value);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state);
ncclResult_t ncclCommCount(ncclComm_t comm, int *size);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties);

/* ---- Operations ---- */

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config);
ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config);
ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclReduceScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                     ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                     const ncclCollConfig_t *config);
ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBroadcastConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                 int root, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config);
ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                 ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config);
ncclResult_t ncclAlltoAll(const void *in, void *out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAlltoAllConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                                ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t *config);
ncclResult_t ncclGather(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                              int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config);
ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type,
                               int root, ncclComm_t comm, cudaStream_t stream,
                               const ncclCollConfig_t *config);
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream);
ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate);

/* ---- Memory ---- */

ncclResult_t ncclMemAlloc(void **buffer, size_t bytes);
ncclResult_t ncclMemFree(void *buffer);
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **registration);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void *registration);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes,
                                    ncclWindow_t *window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **buffer);

/* ---- Teams ---- */

ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);

/* ---- What Tutti does not offer ---- */

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config);
void ncclParamDumpAll(void);
int ncclLLA2ACalcSlots(int elements, int element_bytes);
ncclResult_t ncclPutSignal(const void *in, size_t count, ncclDataType_t type, int peer,
                           ncclWindow_t window, size_t offset, int signal, int context,
                           unsigned flags, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
                        cudaStream_t stream);
ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,
                            cudaStream_t stream);
ncclResult_t ncclParamBind(ncclParamHandle_t *parameter, const char *name);
ncclResult_t ncclParamGet(ncclParamHandle_t parameter, void *value, int capacity, int *length);
ncclResult_t ncclParamGetI8(ncclParamHandle_t parameter, int8_t *value);
ncclResult_t ncclParamGetI16(ncclParamHandle_t parameter, int16_t *value);
ncclResult_t ncclParamGetI32(ncclParamHandle_t parameter, int32_t *value);
ncclResult_t ncclParamGetI64(ncclParamHandle_t parameter, int64_t *value);
ncclResult_t ncclParamGetU8(ncclParamHandle_t parameter, uint8_t *value);
ncclResult_t ncclParamGetU16(ncclParamHandle_t parameter, uint16_t *value);
ncclResult_t ncclParamGetU32(ncclParamHandle_t parameter, uint32_t *value);
ncclResult_t ncclParamGetU64(ncclParamHandle_t parameter, uint64_t *value);
ncclResult_t ncclParamGetStr(ncclParamHandle_t parameter, const char **value);
ncclResult_t ncclParamGetParameter(const char *name, const char **value, int *length);
ncclResult_t ncclParamGetAllParameterKeys(const char ***names, int *count);
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t *needs,
                               ncclDevComm_t *made);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t *device_comm);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **address);
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int peer, void **address);
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **address);
ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset,
                                          ncclMultimemHandle_t multimem, void **address);
ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, size_t offset, int peer,
                                     ncclCftLeId *endpoint, size_t *endpoint_offset);
ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, ncclTeam_t team,
                                    ncclCftLeId *endpoint, size_t *endpoint_offset);
ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, size_t offset, ncclCftLeId *endpoint,
                                         size_t *endpoint_offset);
ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int count,
                                             ncclLsaBarrierHandle_t *made,
                                             ncclDevResourceRequirements_t *needs);
ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count,
                                             ncclGinBarrierHandle_t *made,
                                             ncclDevResourceRequirements_t *needs);
ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t team, int blocks, int log_bytes,
                                              ncclGinInboxA2AHandle *made,
                                              ncclDevResourceRequirements_t *needs);
ncclResult_t ncclGinOutboxCreateRequirement(int blocks, int log_bytes, ncclGinOutboxHandle *made,
                                            ncclDevResourceRequirements_t *needs);
ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, ncclLLA2AHandle_t *made,
                                        ncclDevResourceRequirements_t *needs);

#endif
