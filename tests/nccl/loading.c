/* A client that does not link the library, as XGBoost and vLLM do not. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "abi.h"
#include "support/check.h"
#include "support/ranks.h"

#define EXPORTS 97
#define RANKS 3

#define USED(X)                                                                                    \
    X(ncclGetVersion)                                                                              \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRankConfig)                                                                      \
    X(ncclCommGetAsyncError)                                                                       \
    X(ncclAllReduce)                                                                               \
    X(ncclBroadcast)                                                                               \
    X(ncclGroupStart)                                                                              \
    X(ncclGroupEnd)                                                                                \
    X(ncclCommAbort)

#define DECLARE(name) __typeof__(name) *(name);
static struct {
    USED(DECLARE)
} stub;

static void *load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        FAIL("%s", dlerror());
#define FIND(name) CHECK((*(void **)&stub.name = dlsym(library, #name)));
    USED(FIND)
    return library;
}

static void all_names_are_there(const rank_context *self)
{
    (void)self;
    CHECK(setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", 1) == 0);
    void *library = load();
    const char *mode = getenv("TORCH_NCCL_ASYNC_ERROR_HANDLING");
    CHECK(mode && strcmp(mode, "3") == 0);
    FILE *list = fopen(EXPORT_LIST, "r");
    CHECK(list);
    int count = 0;
    for (char alias[64] = "p", *name = alias + 1; fscanf(list, "%62s", name) == 1; count++) {
        void *address = dlsym(library, name);
        bool has_alias = strcmp(name, "ncclResetDebugInitInternal") != 0;
        if (!address || dlsym(library, alias) != (has_alias ? address : NULL))
            FAIL("%s or its pnccl alias is missing", name);
    }
    fclose(list);
    CHECK(count == EXPORTS);
    CHECK(!dlsym(library, "handle_create"));
    CHECK(dlclose(library) == 0 && dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD));
}

static ncclResult_t await(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;
    for (; state == ncclInProgress; sleep_microseconds(100))
        CHECK(stub.ncclCommGetAsyncError(comm, &state) == ncclSuccess);
    return state;
}

static void gather_words(const rank_context *self, ncclComm_t comm)
{
    static const char *const words[RANKS] = {"gradient", "", "boosting"};
    int64_t lengths[RANKS] = {0};
    lengths[self->rank] = (int64_t)strlen(words[self->rank]);
    CHECK(stub.ncclAllReduce(lengths, lengths, RANKS, ncclInt64, ncclSum, comm, NULL) == 0);
    char all[32] = "";
    char *next = all;
    CHECK(stub.ncclGroupStart() == ncclSuccess);
    for (int root = 0; root < RANKS; next += lengths[root++])
        CHECK(stub.ncclBroadcast(words[self->rank], next, (size_t)lengths[root], ncclInt8, root,
                                 comm, NULL) == ncclSuccess);
    CHECK(stub.ncclGroupEnd() == ncclSuccess && await(comm) == ncclSuccess);
    CHECK(strcmp(all, "gradientboosting") == 0);
}

static void *time_out(void *comm)
{
    sleep_microseconds(50000);
    CHECK(stub.ncclCommAbort(comm) == ncclSuccess);
    return NULL;
}

static void like_xgboost(const rank_context *self)
{
    void *library = load();
    int version;
    CHECK(stub.ncclGetVersion(&version) == ncclSuccess && version / 100 % 100 >= 21);
    ncclUniqueId *id = self->shared;
    if (self->rank == 0)
        CHECK(stub.ncclGetUniqueId(id) == ncclSuccess);
    ranks_barrier(self);
    ncclConfig_t config = {offsetof(ncclConfig_t, cgaClusterSize), NCCL_API_MAGIC, 21400, 0};
    ncclComm_t comm;
    CHECK(stub.ncclCommInitRankConfig(&comm, RANKS, *id, self->rank, &config) == ncclInProgress);
    CHECK(await(comm) == ncclSuccess);
    gather_words(self, comm);
    ranks_barrier(self);

    /* The others never come to rank 0's next call. */
    if (self->rank == 0) {
        pthread_t timer;
        CHECK(pthread_create(&timer, NULL, time_out, comm) == 0);
        CHECK(stub.ncclAllReduce(&version, &version, 1, ncclInt32, ncclMax, comm, NULL) != 0);
        pthread_join(timer, NULL);
        CHECK(await(comm) != ncclSuccess);
    }
    ranks_barrier(self);
    CHECK(stub.ncclCommAbort(comm) == ncclSuccess);
    CHECK(dlclose(library) == 0);
}

int main(void)
{
    rank_options options = {.size = 1, .mode = AS_PROCESSES, .no_comm = true};
    ranks_run_with(&options, all_names_are_there);
    options.size = RANKS;
    ranks_run_with(&options, like_xgboost);
    return 0;
}
