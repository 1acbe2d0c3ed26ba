#include "operators.h"

#include <stdlib.h>
#include <string.h>

#include "call.h"

#define MAX_MULTIPLIERS (1 << 24)

static ncclResult_t find(const char *function, const handle *comm, ncclRedOp_t op,
                         multiplier **found)
{
    unsigned index = (unsigned)op - ncclNumOps;
    if (index >= comm->multiplier_count || !comm->multipliers[index].live)
        return REFUSE(ncclInvalidArgument, function,
                      "op %d was not created for this communicator, or has been destroyed",
                      (int)op);
    *found = &comm->multipliers[index];
    return ncclSuccess;
}

ncclResult_t operators_look_up(const char *function, const handle *comm, ncclRedOp_t op,
                               tutti_dtype type, multiplier *found)
{
    multiplier *entry;
    TRY(find(function, comm, op, &entry));
    if (entry->type != type)
        return REFUSE(ncclInvalidArgument, function, "the operator was created for type %s, not %s",
                      tutti_dtype_name(entry->type), tutti_dtype_name(type));
    *found = *entry;
    return ncclSuccess;
}

static ncclResult_t add_free_entries(const char *function, handle *comm)
{
    unsigned old_count = comm->multiplier_count;
    if (old_count == MAX_MULTIPLIERS)
        return REFUSE(ncclInvalidUsage, function,
                      "the communicator has %d operators, which is the most", MAX_MULTIPLIERS);
    unsigned count = old_count ? 2 * old_count : 1;
    multiplier *grown = realloc(comm->multipliers, count * sizeof *grown);
    if (!grown)
        return OUT_OF_MEMORY(function);
    for (unsigned i = old_count; i < count; i++)
        grown[i] = (multiplier){.value = i + 1 < count ? i + 2 : 0};
    comm->multipliers = grown;
    comm->multiplier_count = count;
    comm->free_multiplier = old_count + 1;
    return ncclSuccess;
}

static ncclResult_t add(const char *function, handle *comm, multiplier initial, ncclRedOp_t *op)
{
    if (!comm->free_multiplier)
        TRY(add_free_entries(function, comm));
    unsigned index = comm->free_multiplier - 1;
    comm->free_multiplier = (unsigned)comm->multipliers[index].value;
    comm->multipliers[index] = initial;
    *op = (ncclRedOp_t)(ncclNumOps + index);
    return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    REQUIRE(op);
    REQUIRE(scalar);
    multiplier initial = {.live = true, .indirect = residence != ncclScalarHostImmediate};
    TRY(call_read_type(__func__, type, &initial.type));
    if (initial.indirect)
        initial.value = (uintptr_t)scalar;
    else
        memcpy(&initial.value, scalar, tutti_dtype_size(initial.type));
    handle *self;
    TRY(handle_acquire(__func__, comm, &self));
    ncclResult_t result = add(__func__, self, initial, op);
    handle_release(self);
    return result;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    handle *self;
    TRY(handle_acquire(__func__, comm, &self));
    multiplier *entry;
    ncclResult_t result = find(__func__, self, op, &entry);
    if (result == ncclSuccess) {
        *entry = (multiplier){.value = self->free_multiplier};
        self->free_multiplier = (unsigned)(entry - self->multipliers) + 1;
    }
    handle_release(self);
    return result;
}
