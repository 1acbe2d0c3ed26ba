/* What the transcript cannot compare with NCCL: messages, limits, and what Tutti lacks. */
#include "nccl/common.h"

static void groups_nest_and_span(const rank_context *self)
{
    ncclComm_t comms[] = {join(self), join(self)};
    enum { CALLS = 1000 };
    int values[CALLS];
    CHECK_SUCCESS(ncclGroupStart());
    for (int i = 0; i < CALLS; i++) {
        values[i] = i;
        CHECK_SUCCESS(ncclGroupStart());
        CHECK_SUCCESS(
            ncclAllReduce(&values[i], &values[i], 1, ncclInt32, ncclSum, comms[i % 2], NULL));
        CHECK_SUCCESS(ncclGroupEnd());
        CHECK(values[i] == i);
    }
    CHECK_SUCCESS(ncclGroupEnd());
    for (int i = 0; i < CALLS; i++)
        CHECK(values[i] == i * self->size);

    CHECK_SUCCESS(ncclGroupStart());
    CHECK_SUCCESS(ncclAllReduce(values, values, CALLS, ncclInt32, ncclSum, comms[0], NULL));
    CHECK_REFUSED(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "does not support");
    CHECK(values[1] == self->size);
    CHECK_REFUSED(ncclAllReduce(values, values + 1, 2, ncclInt32, ncclSum, comms[0], NULL),
                  ncclInvalidArgument, "overlap");
    CHECK(sum_of(1, comms[0]) == self->size);
    CHECK_SUCCESS(ncclCommDestroy(comms[0]));
    CHECK_SUCCESS(ncclCommDestroy(comms[1]));
}

/* nccl-tests average integers of any bits, and expect the wrapped sum over the number of ranks. */
static void integer_averages_wrap(const rank_context *self)
{
    ncclComm_t comm = join(self);
    uint8_t byte = 200;
    int32_t word = 2000000000;
    CHECK_SUCCESS(ncclAllReduce(&byte, &byte, 1, ncclUint8, ncclAvg, comm, NULL));
    CHECK_SUCCESS(ncclAllReduce(&word, &word, 1, ncclInt32, ncclAvg, comm, NULL));
    CHECK(byte == 72 && word == -147483648);
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

static void operators_belong_to_a_communicator(const rank_context *self)
{
    enum { OPERATORS = 70000 }; /* more than Tutti has at once */
    static ncclRedOp_t ops[OPERATORS];
    ncclComm_t comm = join(self), other = join(self);
    for (int i = 0; i < OPERATORS; i++)
        CHECK_SUCCESS(
            ncclRedOpCreatePreMulSum(&ops[i], &i, ncclInt32, ncclScalarHostImmediate, comm));
    for (int i = 0; i < OPERATORS; i++) {
        int value = 3;
        CHECK_SUCCESS(ncclAllReduce(&value, &value, 1, ncclInt32, ops[i], comm, NULL));
        CHECK(value == 3 * i);
    }
    CHECK_REFUSED(ncclAllReduce(ops, ops, 1, ncclInt32, ops[0], other, NULL), ncclInvalidArgument,
                  "not created for this communicator");
    CHECK_REFUSED(ncclAllReduce(ops, ops, 1, ncclFloat32, ops[0], comm, NULL), ncclInvalidArgument,
                  "type i32, not f32");
    CHECK_SUCCESS(ncclCommDestroy(comm));
    CHECK_SUCCESS(ncclCommDestroy(other));
}

static void registrations_are_checked(const rank_context *self)
{
    ncclComm_t comm = join(self);
    void *buffer, *registration, *found = comm;
    ncclWindow_t window = found;
    CHECK_SUCCESS(ncclGroupStart());
    CHECK_SUCCESS(ncclMemAlloc(&buffer, 1 << 20));
    CHECK_SUCCESS(ncclCommRegister(comm, buffer, 1 << 20, &registration));
    CHECK_SUCCESS(ncclCommWindowRegister(comm, buffer, 1 << 20, &window, 1));
    CHECK_SUCCESS(ncclGroupEnd());
    CHECK_SUCCESS(ncclWinGetUserPtr(comm, window, &found));
    CHECK(!window && !found);
    CHECK_SUCCESS(ncclCommWindowDeregister(comm, window));
    CHECK_REFUSED(ncclCommWindowDeregister(comm, registration), ncclInvalidUsage, "not a window");
    CHECK_REFUSED(ncclCommWindowRegister(comm, buffer, 0, &window, 1), ncclInvalidArgument,
                  "empty");
    CHECK_SUCCESS(ncclCommDeregister(comm, registration));
    CHECK_REFUSED(ncclCommDeregister(comm, registration), ncclInvalidUsage, "not a registration");
    CHECK_SUCCESS(ncclCommDestroy(comm));
    CHECK_SUCCESS(ncclMemFree(buffer));
}

static void unsupported_calls_are_refused(const rank_context *self)
{
    ncclComm_t comm = join(self);
    CHECK_REFUSED(ncclDevCommCreate(comm, NULL, NULL), ncclInvalidUsage,
                  "ncclDevCommCreate: Tutti does not support NCCL's device API");
    CHECK_REFUSED(ncclSignal(0, 0, 0, 0, comm, NULL), ncclInvalidUsage, "one-sided");
    CHECK_REFUSED(ncclParamBind(NULL, "NCCL_DEBUG"), ncclInvalidUsage, "parameters");
    CHECK_REFUSED(ncclSetEncryption(&(ncclEncryptionConfig_t){.mode = 1}), ncclInvalidUsage,
                  "TUTTI_TLS");
    CHECK_SUCCESS(ncclSetEncryption(&(ncclEncryptionConfig_t){.mode = 0}));
    CHECK(sum_of(4, comm) == 4);
    CHECK_SUCCESS(ncclCommDestroy(comm));
    for (int result = -1; result <= ncclNumResults; result++)
        CHECK(strlen(ncclGetErrorString(result)) > 0);
}

int main(void)
{
    run_ranks(3, AS_THREADS, groups_nest_and_span);
    run_ranks(2, AS_THREADS, integer_averages_wrap);
    run_ranks(1, AS_THREADS, operators_belong_to_a_communicator);
    run_ranks(1, AS_THREADS, registrations_are_checked);
    run_ranks(1, AS_THREADS, unsupported_calls_are_refused);
    return 0;
}
