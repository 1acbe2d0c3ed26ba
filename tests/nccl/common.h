/* What the tests of libnccl share. */
#ifndef TESTS_NCCL_COMMON_H
#define TESTS_NCCL_COMMON_H

#include "abi.h"
#include "support/check.h"
#include "support/ranks.h"

#define CHECK_RESULT(call, expected)                                                               \
    do {                                                                                           \
        ncclResult_t result_ = (call);                                                             \
        if (result_ != (expected))                                                                 \
            FAIL("%s gave %d, not %d; last error: %s", #call, result_, expected,                   \
                 ncclGetLastError(NULL));                                                          \
    } while (0)

#define CHECK_SUCCESS(call) CHECK_RESULT(call, ncclSuccess)

#define CHECK_REFUSED(call, expected, words)                                                       \
    do {                                                                                           \
        CHECK_RESULT(call, expected);                                                              \
        const char *message_ = ncclGetLastError(NULL);                                             \
        CHECK_CONTAINS(message_, words);                                                           \
    } while (0)

static inline ncclConfig_t config_with(int blocking)
{
    return (ncclConfig_t){
        sizeof(ncclConfig_t),  NCCL_API_MAGIC,        NCCL_VERSION_CODE,    blocking,
        NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT};
}

/* The rank `maker` makes it for a grow of `comm`, or for an init if that is NULL. */
static inline ncclUniqueId shared_grow_id(const rank_context *self, ncclComm_t comm, int maker)
{
    ncclUniqueId *place = self->shared;
    if (self->rank == maker)
        CHECK_SUCCESS(comm ? ncclCommGetUniqueId(comm, place) : ncclGetUniqueId(place));
    ranks_barrier(self);
    ncclUniqueId id = *place;
    ranks_barrier(self);
    return id;
}

static inline ncclUniqueId shared_id(const rank_context *self)
{
    return shared_grow_id(self, NULL, 0);
}

static inline ncclComm_t join(const rank_context *self)
{
    ncclComm_t comm;
    CHECK_SUCCESS(ncclCommInitRank(&comm, self->size, shared_id(self), self->rank));
    return comm;
}

static inline ncclResult_t state_of(ncclComm_t comm)
{
    ncclResult_t state;
    CHECK_SUCCESS(ncclCommGetAsyncError(comm, &state));
    return state;
}

static inline ncclResult_t final_state_of(ncclComm_t comm)
{
    ncclResult_t state;
    while ((state = state_of(comm)) == ncclInProgress)
        sleep_microseconds(200);
    return state;
}

/* On the host. */
static inline int sum_of(int value, ncclComm_t comm)
{
    CHECK_SUCCESS(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, NULL));
    return value;
}

static inline void run_ranks(int size, rank_mode mode, rank_body *body)
{
    ranks_run_with(&(rank_options){.size = size, .mode = mode, .no_comm = true}, body);
}

#endif
