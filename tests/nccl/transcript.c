/* One client for both libraries: it prints each status, and a digest of each result, on data whose
 * sums are exact in every type. With LD_PRELOAD it runs on NVIDIA's library.
 *
 * usage: transcript host|gpu RANKS */
#include <stdlib.h>

#include "common/cuda.h"
#include "nccl/common.h"

#define MAX_RANKS 4
#define COUNT 1003
#define SLOT_BYTES ((size_t)MAX_RANKS * 1024 * 8) /* a buffer for one type */
#define ALL_BYTES (ncclNumTypes * SLOT_BYTES)
#define ROOT 1

typedef struct {
    ncclUniqueId id; /* for shared_id */
    unsigned values[MAX_RANKS][ncclNumTypes];
} shared_results;

static const struct {
    size_t bytes;
    uint64_t values[3]; /* 0, 1 and 2 */
} types[ncclNumTypes] = {{1, {0, 1, 2}},
                         {1, {0, 1, 2}},
                         {4, {0, 1, 2}},
                         {4, {0, 1, 2}},
                         {8, {0, 1, 2}},
                         {8, {0, 1, 2}},
                         {2, {0, 0x3c00, 0x4000}},
                         {4, {0, 0x3f800000, 0x40000000}},
                         {8, {0, 0x3ff0000000000000, 0x4000000000000000}},
                         {2, {0, 0x3f80, 0x4000}},
                         {1, {0, 0x38, 0x40}},
                         {1, {0, 0x3c, 0x40}}};

/* Every rank is a process. */
static const rank_context *self;
static shared_results *shared;
static bool on_gpu;
static cudaStream_t stream;
static char *inputs, *outputs;
static char staging[ALL_BYTES];

static void copy(void *to, const void *from, size_t bytes)
{
    if (on_gpu)
        cuda_copy(to, from, bytes, stream);
    else
        memcpy(to, from, bytes);
}

static void fill(char *buffers, uint32_t seed)
{
    for (int type = 0; type < ncclNumTypes; type++) {
        for (size_t at = 0; at < SLOT_BYTES; at += types[type].bytes) {
            seed = seed * 1664525 + 1013904223;
            memcpy(staging + type * SLOT_BYTES + at, &types[type].values[(seed >> 16) % 3],
                   types[type].bytes);
        }
    }
    copy(buffers, staging, ALL_BYTES);
}

static void refill(void)
{
    fill(inputs, 1 + (uint32_t)self->rank);
    fill(outputs, 101 + (uint32_t)self->rank);
}

/* A line with each rank's value. */
static void record(const char *label, int value)
{
    shared->values[self->rank][0] = (unsigned)value;
    ranks_barrier(self);
    if (self->rank == 0) {
        printf("%s:", label);
        for (int rank = 0; rank < self->size; rank++)
            printf(" %d", (int)shared->values[rank][0]);
        putchar('\n');
        fflush(stdout);
    }
    ranks_barrier(self);
}

/* A line with a digest for each type, of all ranks' outputs and what lies around them. */
static void record_outputs(const char *label, const char *detail, ncclResult_t result)
{
    copy(staging, outputs, ALL_BYTES);
    for (int type = 0; type < ncclNumTypes; type++) {
        unsigned digest = (unsigned)result;
        for (size_t at = 0; at < SLOT_BYTES; at++)
            digest = (digest ^ (unsigned char)staging[type * SLOT_BYTES + at]) * 16777619;
        shared->values[self->rank][type] = digest;
    }
    ranks_barrier(self);
    if (self->rank == 0) {
        printf("%s%s: %d,", label, detail, result);
        for (int type = 0; type < ncclNumTypes; type++) {
            unsigned digest = 0;
            for (int rank = 0; rank < self->size; rank++)
                digest = (digest ^ shared->values[rank][type]) * 16777619;
            printf(" %04x", digest >> 16);
        }
        putchar('\n');
        fflush(stdout);
    }
    ranks_barrier(self);
    refill();
}

/* ---- Operations ---- */

#define CALL(name, ...)                                                                            \
    (config ? name##Config(__VA_ARGS__, comm, stream, config) : name(__VA_ARGS__, comm, stream))

static const char *const operations[] = {"all-reduce",     "reduce",
                                         "reduce-scatter", "reduce-scatter in place",
                                         "broadcast",      "bcast",
                                         "all-gather",     "gather",
                                         "scatter",        "all-gather in place",
                                         "all-to-all",     "ring",
                                         "send to self",   "empty all-reduce"};
#define REDUCTIONS 4

static ncclResult_t exchange(const void *in, int to, void *out, int from, ncclDataType_t type,
                             ncclComm_t comm)
{
    ncclResult_t result = ncclSend(in, COUNT, type, to, comm, stream);
    return result ? result : ncclRecv(out, COUNT, type, from, comm, stream);
}

static ncclResult_t operate(int operation, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                            const ncclCollConfig_t *config)
{
    char *in = inputs + type * SLOT_BYTES;
    char *out = outputs + type * SLOT_BYTES;
    char *own = out + (size_t)self->rank * COUNT * types[type].bytes;
    bool is_root = self->rank == ROOT;
    switch (operation) {
    case 0:
        return CALL(ncclAllReduce, in, out, COUNT, type, op);
    case 1:
        return CALL(ncclReduce, in, is_root ? out : NULL, COUNT, type, op, ROOT);
    case 2:
        return CALL(ncclReduceScatter, in, out, COUNT, type, op);
    case 3:
        return CALL(ncclReduceScatter, out, own, COUNT, type, op);
    case 4:
        return CALL(ncclBroadcast, is_root ? in : NULL, out, COUNT, type, ROOT);
    case 5:
        return ncclBcast(out, COUNT, type, ROOT, comm, stream);
    case 6:
        return CALL(ncclAllGather, in, out, COUNT, type);
    case 7:
        return CALL(ncclGather, in, out, COUNT, type, ROOT);
    case 8:
        return CALL(ncclScatter, in, out, COUNT, type, ROOT);
    case 9:
        return CALL(ncclAllGather, own, out, COUNT, type);
    case 10:
        return CALL(ncclAlltoAll, in, out, COUNT, type);
    case 11:
        return exchange(in, (self->rank + 1) % self->size, out,
                        (self->rank + self->size - 1) % self->size, type, comm);
    case 12:
        return exchange(in, self->rank, out, self->rank, type, comm);
    default:
        return CALL(ncclAllReduce, NULL, NULL, 0, type, op);
    }
}

/* With ncclNumOps, each call has an operator that doubles, destroyed before the group ends. */
static ncclResult_t operate_on_all_types(int operation, ncclRedOp_t op, ncclComm_t comm,
                                         const ncclCollConfig_t *config)
{
    CHECK_SUCCESS(ncclGroupStart());
    for (ncclDataType_t type = 0; type < ncclNumTypes; type++) {
        ncclRedOp_t used = op;
        uint64_t two = types[type].values[2];
        if (op == ncclNumOps)
            CHECK_SUCCESS(
                ncclRedOpCreatePreMulSum(&used, &two, type, ncclScalarHostImmediate, comm));
        two = 0;
        CHECK_SUCCESS(operate(operation, type, used, comm, config));
        if (op == ncclNumOps)
            CHECK_SUCCESS(ncclRedOpDestroy(used, comm));
    }
    return ncclGroupEnd();
}

static void record_operations(ncclComm_t comm)
{
    static const char *const operators[] = {" sum", " prod", " max", " min", " avg", " premul"};
    /* It ends before the hints, as if from an older header. */
    ncclCollConfig_t config = {offsetof(ncclCollConfig_t, hints), NCCL_API_MAGIC,
                               NCCL_VERSION_CODE};
    for (int i = 0; i < (int)(sizeof operations / sizeof *operations); i++) {
        for (ncclRedOp_t op = 0; op <= (i < REDUCTIONS - 1 ? ncclNumOps : ncclSum); op++)
            record_outputs(operations[i], i < REDUCTIONS ? operators[op] : "",
                           operate_on_all_types(i, op, comm, NULL));
        record_outputs(operations[i], " with a config",
                       operate_on_all_types(i, ncclSum, comm, &config));
    }
    ncclRedOp_t op;
    char *scalar = outputs + ALL_BYTES - sizeof(float);
    CHECK_SUCCESS(ncclRedOpCreatePreMulSum(&op, scalar, ncclFloat32, ncclScalarDevice, comm));
    copy(scalar, &(float){(float)self->rank + 1}, sizeof(float));
    record_outputs("a scalar on the device", "", operate(0, ncclFloat32, op, comm, NULL));
    record("destroy an operator", ncclRedOpDestroy(op, comm));
    record("destroy it again", ncclRedOpDestroy(op, comm));
    record("use it again", operate(0, ncclFloat32, op, comm, NULL));
}

/* ---- Statuses ---- */

static void record_mistakes(ncclComm_t comm)
{
    record("no such type", ncclAllReduce(inputs, outputs, 1, ncclNumTypes, ncclSum, comm, stream));
    record("no such operator", ncclAllReduce(inputs, outputs, 1, ncclInt32, 77, comm, stream));
    record("no such root", ncclBcast(outputs, 1, ncclInt32, self->size, comm, stream));
    record("no such peer", ncclSend(inputs, 1, ncclInt32, -1, comm, stream));
    record("no communicator", ncclBcast(outputs, 1, ncclInt32, 0, NULL, stream));
    record("no place for the count", ncclCommCount(comm, NULL));
    record("destroy a built-in operator", ncclRedOpDestroy(ncclSum, comm));
    record("a blank call config", operate(0, ncclInt32, ncclSum, comm, &(ncclCollConfig_t){80}));
    record("end no group", ncclGroupEnd());
    record("start a group", ncclGroupStart());
    record("a good call in it", operate(0, ncclInt32, ncclSum, comm, NULL));
    record("a bad call in it", ncclBcast(outputs, 1, ncclInt32, -1, comm, stream));
    record_outputs("end it", "", ncclGroupEnd());
    record_outputs("the next call", "", operate(0, ncclInt32, ncclSum, comm, NULL));
    record("the state after all that", state_of(comm));
    record("destroy NULL", ncclCommDestroy(NULL));
    record("abort NULL", ncclCommAbort(NULL));

    ncclComm_t other;
    ncclUniqueId id = shared_id(self);
    ncclConfig_t config = config_with(2);
    record("init beyond the ranks", ncclCommInitRank(&other, self->size, id, self->size));
    record("init with blocking 2", ncclCommInitRankConfig(&other, 1, id, 0, &config));
    config = config_with(1);
    config.maxCTAs = 0;
    record("init with no blocks", ncclCommInitRankConfig(&other, 1, id, 0, &config));
    config = (ncclConfig_t){sizeof config};
    record("init with a blank config", ncclCommInitRankConfig(&other, 1, id, 0, &config));
}

static void record_registration(ncclComm_t comm)
{
    void *registration;
    record("register", ncclCommRegister(comm, outputs, ALL_BYTES, &registration));
    record_outputs("a registered output", "", operate(0, ncclFloat32, ncclSum, comm, NULL));
    record("deregister", ncclCommDeregister(comm, registration));
    record("deregister NULL", ncclCommDeregister(comm, NULL));
}

static int memory_stat(ncclComm_t comm, ncclCommMemStat_t which)
{
    uint64_t value;
    CHECK_SUCCESS(ncclCommMemStats(comm, which, &value));
    return (int)(value % INT_MAX);
}

static void record_suspension(ncclComm_t comm)
{
    int total = memory_stat(comm, ncclStatGpuMemTotal);
    record("no such statistic", ncclCommMemStats(comm, 77, &(uint64_t){0}));
    record("no place for a statistic", ncclCommMemStats(comm, ncclStatGpuMemTotal, NULL));
    record("suspend nothing", ncclCommSuspend(comm, 0));
    record("  suspended", memory_stat(comm, ncclStatGpuMemSuspended));
    record("suspend", ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    record("  suspended", memory_stat(comm, ncclStatGpuMemSuspended));
    record("  the total stays", memory_stat(comm, ncclStatGpuMemTotal) == total);
    record("  its parts add up",
           memory_stat(comm, ncclStatGpuMemSuspend) + memory_stat(comm, ncclStatGpuMemPersist) ==
               total);
    record("suspend again", ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    record("resume", ncclCommResume(comm));
    record("  suspended", memory_stat(comm, ncclStatGpuMemSuspended));
    record("resume again", ncclCommResume(comm));
    record_outputs("a call after that", "", operate(0, ncclFloat32, ncclSum, comm, NULL));
}

/* Says where each rank is in a new communicator, uses it, and destroys it. */
static void record_child(const char *label, ncclResult_t made, ncclComm_t child)
{
    int rank = -1, size = -1;
    ncclResult_t result = ncclSuccess;
    record(label, made);
    if (child) {
        CHECK_SUCCESS(ncclCommUserRank(child, &rank));
        CHECK_SUCCESS(ncclCommCount(child, &size));
        result = ncclAllGather(inputs, outputs, COUNT, ncclInt8, child, stream);
        result = result == ncclInProgress ? final_state_of(child) : result;
    }
    record("  rank", rank);
    record("  size", size);
    record_outputs("  all-gather", "", result);
    record("  destroy", ncclCommDestroy(child) % ncclInProgress);
}

/* The last rank joins the others. */
static void record_growth(ncclComm_t all)
{
    int last = self->size - 1;
    ncclComm_t comm = NULL, child = NULL;
    CHECK_SUCCESS(ncclCommSplit(all, self->rank < last ? 0 : NCCL_SPLIT_NOCOLOR, 0, &comm, NULL));
    int rank = comm ? -1 : last;
    ncclUniqueId id = shared_grow_id(self, comm, last / 2);
    record("an id of no communicator", ncclCommGetUniqueId(NULL, &id));
    record("grow to no rank", ncclCommGrow(comm, 0, &id, rank, &child, NULL));
    record("grow by no rank", ncclCommGrow(comm, last, &id, rank, &child, NULL));
    record("grow with a wrong rank",
           ncclCommGrow(comm, self->size, &id, comm ? 0 : -1, &child, NULL));
    record("join without an id", ncclCommGrow(NULL, self->size, NULL, last, &child, NULL));
    bool has_id = !comm || self->rank == last / 2;
    ncclResult_t result = ncclCommGrow(comm, self->size, has_id ? &id : NULL, rank, &child, NULL);
    record_child("grow", result, child);

    ncclConfig_t config = config_with(0);
    id = shared_grow_id(self, comm, 0);
    has_id = !comm || self->rank == 0;
    result = ncclCommGrow(comm, self->size, has_id ? &id : NULL, rank, &child, &config);
    record("the state of a non-blocking grow", final_state_of(child));
    record_child("its result", result, child);
    record_child("the parent", ncclSuccess, comm);
}

static void record_lifecycle(ncclComm_t comm)
{
    ncclComm_t child = NULL;
    int color = self->rank == 0 ? NCCL_SPLIT_NOCOLOR : self->rank % 2;
    ncclResult_t result = ncclCommSplit(comm, color, -self->rank, &child, NULL);
    record_child("split", result, child);

    ncclUniqueId ids[] = {shared_id(self), shared_id(self)};
    ncclConfig_t config = config_with(0);
    ncclComm_t other;
    record("non-blocking scalable init",
           ncclCommInitRankScalable(&other, self->size, self->rank, 2, ids, &config) %
               ncclInProgress);
    record("its state", final_state_of(other));
    record("finalize", ncclCommFinalize(other) % ncclInProgress);
    record("its state", final_state_of(other));
    record("finalize again", ncclCommFinalize(other));
    record("abort", ncclCommAbort(other) % ncclInProgress);

    record("revoke with a flag", ncclCommRevoke(comm, 1));
    record("revoke", ncclCommRevoke(comm, 0));
    record("revoke again", ncclCommRevoke(comm, 0));
    record("the state", state_of(comm));
    record("a call", operate(0, ncclInt32, ncclSum, comm, NULL));
    record("finalize", ncclCommFinalize(comm));
    result = ncclCommSplit(comm, 0, -self->rank, &child, NULL);
    record_child("split the revoked", result, child);
    child = NULL;
    record("shrink by nobody", ncclCommShrink(comm, &color, 0, &child, NULL, 0));
    result = self->rank == 0 ? ncclSuccess : ncclCommShrink(comm, &(int){0}, 1, &child, NULL, 0);
    record("the parent's state", state_of(comm));
    record_child("shrink the revoked", result, child);
}

static void record_all(const rank_context *context)
{
    self = context;
    shared = context->shared;
    if (on_gpu) {
        cuda_select(self->rank);
        stream = cuda_stream_create();
    }
    ncclComm_t comm = join(self);
    CHECK_SUCCESS(ncclMemAlloc((void **)&inputs, ALL_BYTES));
    CHECK_SUCCESS(ncclMemAlloc((void **)&outputs, ALL_BYTES));
    refill();
    record_operations(comm);
    record_mistakes(comm);
    record_registration(comm);
    record_suspension(comm);
    record_growth(comm);
    record_lifecycle(comm);
    record("destroy", ncclCommDestroy(comm));
    record("free", ncclMemFree(inputs));
    CHECK_SUCCESS(ncclMemFree(outputs));
}

int main(int argc, char **argv)
{
    int size = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (size < 2 || size > MAX_RANKS)
        FAIL("usage: transcript host|gpu RANKS, with 2 to %d ranks", MAX_RANKS);
    on_gpu = strcmp(argv[1], "gpu") == 0;
    run_ranks(size, AS_PROCESSES, record_all);
    return 0;
}
