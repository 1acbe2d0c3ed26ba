/* Operators that callers create. A value is an index into one table, with the entry's generation in
 * the upper bits, so that a destroyed operator is recognised. */
#include "api/call.h"

#define INDEX_BITS 16
#define MAX_OPERATORS (1 << INDEX_BITS)
#define MAX_GENERATION 0x7ffe
#define NO_ENTRY (-1)

typedef struct {
    uint64_t scalar;
    tutti_dtype type;
    bool on_gpu;
    bool live;
    int generation; /* from 1, so that no value is a built-in operator's */
    int next_free;
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_buffer table;
static int entry_count;
static int first_free = NO_ENTRY;

static entry *find(tutti_op op)
{
    int index = (int)((unsigned)op % MAX_OPERATORS);
    entry *found = index < entry_count ? (entry *)table.data + index : NULL;
    return found && found->live && found->generation == (int)((unsigned)op >> INDEX_BITS) ? found
                                                                                          : NULL;
}

static tutti_status add(entry created, tutti_op *op)
{
    if (first_free == NO_ENTRY) {
        if (entry_count == MAX_OPERATORS)
            return TT_FAIL(
                TUTTI_ERR_UNSUPPORTED,
                "%d operators exist, which is the most; destroy those that are done with",
                MAX_OPERATORS);
        TT_TRY(
            tt_buffer_reserve(&table, ((size_t)entry_count + 1) * sizeof created, "an operator"));
        ((entry *)table.data)[entry_count] = (entry){.next_free = NO_ENTRY};
        first_free = entry_count++;
    }
    entry *taken = (entry *)table.data + first_free;
    created.generation = taken->generation % MAX_GENERATION + 1;
    *op = (tutti_op)(created.generation << INDEX_BITS | first_free);
    first_free = taken->next_free;
    *taken = created;
    return TUTTI_OK;
}

tutti_status tutti_op_create_premul_sum(tutti_op *op, const void *scalar, tutti_dtype type,
                                        tutti_memory where)
{
    TT_REQUIRE(op);
    TT_REQUIRE(scalar);
    if ((unsigned)type >= TT_DTYPE_COUNT)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: type %d is not a tutti_dtype", __func__, (int)type);
    if ((unsigned)where > TUTTI_MEMORY_GPU)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: where is %d, not a tutti_memory", __func__,
                       (int)where);
    entry created = {.type = type, .on_gpu = where == TUTTI_MEMORY_GPU, .live = true};
    if (created.on_gpu)
        created.scalar = (uintptr_t)scalar;
    else
        memcpy(&created.scalar, scalar, tt_dtype_size(type));
    pthread_mutex_lock(&lock);
    tutti_status status = add(created, op);
    pthread_mutex_unlock(&lock);
    return status;
}

tutti_status tutti_op_destroy(tutti_op op)
{
    pthread_mutex_lock(&lock);
    entry *found = find(op);
    if (found) {
        found->live = false;
        found->next_free = first_free;
        first_free = (int)(found - (entry *)table.data);
    }
    pthread_mutex_unlock(&lock);
    if (found)
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_ARGUMENT,
                   "tutti_op_destroy: op %d is not a created operator, or is already destroyed",
                   (int)op);
}

tutti_status tt_operator_apply(tutti_op op, tt_call *call)
{
    pthread_mutex_lock(&lock);
    const entry *found = find(op);
    entry copy = found ? *found : (entry){0};
    pthread_mutex_unlock(&lock);
    if (!copy.live)
        return TT_BAD_CALL(call, "op %d is not an operator, or has been destroyed", (int)op);
    if (copy.type != call->signature.type)
        return TT_BAD_CALL(call, "the operator was created for type %s, not %s",
                           tutti_dtype_name(copy.type), tutti_dtype_name(call->signature.type));
    if (copy.on_gpu && call->stream == TUTTI_HOST)
        return TT_BAD_CALL(call, "%s",
                           "the operator's scalar is on the GPU, but the call is TUTTI_HOST");
    call->signature.op = TT_OP_PREMUL_SUM;
    call->scalar = copy.scalar;
    call->scalar_on_gpu = copy.on_gpu;
    return TUTTI_OK;
}
