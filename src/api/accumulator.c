/* Takes a rank's terms one at a time, and keeps a stack of finished subtrees. Once all have come,
 * the stack holds the rank's subtrees (plan/shares.h), which are the inputs of the collective. */
#include "api/terms.h"
#include "base/outcome.h"
#include "comm/worker.h"
#include "reduce/carry.h"

#define MAX_BUFFERS (TT_MAX_SUBTREES + 1)

typedef struct {
    const void *sums[MAX_BUFFERS];
    bool wide[MAX_BUFFERS]; /* it has several terms */
    uint32_t depth;
    uint32_t next; /* the number of the next term */
} stack;

struct tutti_accumulator {
    size_t count;
    tutti_memory where;
    tt_call call; /* only its type, its operator and their like */
    void *buffers[MAX_BUFFERS];
    void *context; /* of the buffers, on a GPU */

    /* From tutti_accumulator_begin on. */
    tutti_comm *comm;
    tt_buffer shares;
    tt_terms terms;
    stack held;
    bool is_begun;
    bool was_grouped; /* its last collective, which may not have ended */
};

static size_t buffer_bytes(const tutti_accumulator *acc)
{
    return acc->count * tt_call_accumulator_size(&acc->call);
}

tutti_status tutti_accumulator_create(tutti_accumulator **acc, size_t count, tutti_dtype type,
                                      tutti_op op, tutti_memory where)
{
    TT_REQUIRE(acc);
    *acc = NULL;
    if ((unsigned)type >= TT_DTYPE_COUNT)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: type %d is not a tutti_dtype", __func__, (int)type);
    if ((unsigned)where > TUTTI_MEMORY_GPU)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: where is %d, not a tutti_memory", __func__,
                       (int)where);
    tutti_accumulator model = {count,
                               where,
                               {.signature = {.kind = TT_ALLREDUCE_TERMS, .type = (uint8_t)type},
                                .stream = where == TUTTI_MEMORY_HOST ? TUTTI_HOST : NULL,
                                .count = count,
                                .unit = (uint8_t)tt_dtype_size(type)}};
    if (tt_call_set_operator(&model.call, op) != TUTTI_OK)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: %s", __func__, strchr(tutti_last_error(), ' ') + 1);
    if (count > TT_MAX_BUFFER_BYTES / tt_call_accumulator_size(&model.call))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "%s: count %zu of %s overflows the largest buffer, 2^48 bytes", __func__,
                       count, tutti_dtype_name(type));
    *acc = malloc(sizeof model);
    if (!*acc)
        return TT_FAIL_SYSTEM("cannot allocate an accumulator");
    **acc = model;
    return TUTTI_OK;
}

static tutti_status free_buffers(tutti_accumulator *acc)
{
    tt_outcome outcome = {TUTTI_OK};
    for (size_t i = 0; i < MAX_BUFFERS && acc->buffers[i]; i++) {
        if (acc->where == TUTTI_MEMORY_GPU)
            tt_outcome_add(&outcome, tt_gpu_free(acc->buffers[i]));
        else
            free(acc->buffers[i]);
        acc->buffers[i] = NULL;
    }
    return tt_outcome_end(&outcome);
}

tutti_status tutti_accumulator_destroy(tutti_accumulator *acc)
{
    if (!acc)
        return TUTTI_OK;
    tutti_status status = free_buffers(acc);
    free(acc->shares.data);
    free(acc);
    return status;
}

/* How many subtrees of the stack a term merges with. In an exact sum all terms go into one. */
static unsigned merges_of(const tutti_accumulator *acc, uint32_t term)
{
    if (tt_op_is_exact(acc->call.signature.type, acc->call.signature.op))
        return term > acc->terms.own.first;
    return tt_leaves_merges((tt_leaves){term, term + 1}, acc->terms.own.first, acc->terms.total);
}

/* Adds the next term to the stack, and returns the index of the buffer for its top. A sum cannot
 * overwrite a narrower term, so a term that the next one merges with waits a buffer further up. */
static uint32_t push(const tutti_accumulator *acc, stack *held)
{
    unsigned merges = merges_of(acc, held->next++);
    held->depth = held->depth + 1 - merges;
    held->wide[held->depth - 1] = merges > 0;
    bool waits = merges == 0 && held->next < acc->terms.own.end && merges_of(acc, held->next) > 0;
    return held->depth - 1 + (waits && tt_call_accumulator_size(&acc->call) > acc->call.unit);
}

static tutti_status allocate(const tutti_accumulator *acc, tutti_comm *comm, void **buffer)
{
    size_t bytes = buffer_bytes(acc);
    if (acc->where == TUTTI_MEMORY_GPU)
        return tt_gpu_alloc(comm->gpu, bytes, buffer);
    *buffer = aligned_alloc(TT_CACHE_LINE, TT_ROUND_UP(bytes, TT_CACHE_LINE));
    return *buffer ? TUTTI_OK
                   : TT_FAIL_SYSTEM("cannot allocate %zu bytes for a partial sum", bytes);
}

/* All of them now, so that adding a term neither fails nor waits for the driver. */
static tutti_status provide_buffers(tutti_accumulator *acc, tutti_comm *comm)
{
    void *context = NULL;
    if (acc->where == TUTTI_MEMORY_GPU)
        TT_TRY(tt_gpu_alloc_context(comm->gpu, &context));
    if (context != acc->context)
        TT_TRY(free_buffers(acc));
    acc->context = context;
    uint32_t needed = 0;
    for (stack trial = acc->held; trial.next < acc->terms.own.end && acc->count > 0;) {
        uint32_t index = push(acc, &trial);
        needed = TT_MAX(needed, index + 1);
    }
    for (uint32_t i = 0; i < needed; i++)
        if (!acc->buffers[i])
            TT_TRY(allocate(acc, comm, &acc->buffers[i]));
    return TUTTI_OK;
}

/* A group's calls start only at its end, and these would overtake them. */
static tutti_status check_no_group(const char *function)
{
    if (!tt_group_is_open())
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: it acts at once, so it cannot be in a group", function);
}

tutti_status tutti_accumulator_begin(tutti_accumulator *acc, tutti_comm *comm, const size_t *terms)
{
    TT_REQUIRE(acc);
    TT_REQUIRE(comm);
    /* Even if this fails, so that the refused collective counts as a call. */
    acc->comm = comm;
    acc->is_begun = false;
    TT_TRY(check_no_group(__func__));
    TT_TRY(tt_comm_usable(comm));
    acc->terms = (tt_terms){terms, acc->held.sums, .summed = true};
    TT_TRY(tt_terms_read_shares("accumulator_begin", comm, &acc->terms));
    size_t bytes = (size_t)comm->size * sizeof *terms;
    TT_TRY(tt_buffer_reserve(&acc->shares, bytes, "an accumulator"));
    acc->terms.shares = memcpy(acc->shares.data, terms, bytes);
    acc->held = (stack){.next = acc->terms.own.first};
    if (acc->was_grouped && acc->where == TUTTI_MEMORY_HOST)
        tt_worker_drain(comm);
    acc->was_grouped = false;
    TT_TRY(provide_buffers(acc, comm));
    acc->is_begun = true;
    return TUTTI_OK;
}

static tutti_status check_ready(const tutti_accumulator *acc, const char *function, void *stream)
{
    if (!acc->is_begun)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "%s: it needs a successful tutti_accumulator_begin first", function);
    if ((stream == TUTTI_HOST) != (acc->where == TUTTI_MEMORY_HOST))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: the accumulator is in %s", function,
                       stream == TUTTI_HOST ? "GPU memory, so it needs a stream"
                                            : "host memory, so the stream must be TUTTI_HOST");
    return TUTTI_OK;
}

static tt_call call_of_term(const tutti_accumulator *acc, const void *in, void *stream)
{
    tt_call term = acc->call;
    term.in = in;
    term.stream = stream;
    return term;
}

/* A communicator without a GPU takes that of its first term, which may not have the buffers. */
static tutti_status follow_first_term(tutti_accumulator *acc, const void *in, void *stream)
{
    tt_call term = call_of_term(acc, in, stream);
    TT_TRY(tt_gpu_check_call(acc->comm->gpu, &term));
    return provide_buffers(acc, acc->comm);
}

static tutti_status combine(const tutti_accumulator *acc, const tt_carry *carry, void *stream)
{
    const tt_call *call = &acc->call;
    bool scales = call->signature.op == TT_OP_PREMUL_SUM;
    if (stream != TUTTI_HOST) {
        tt_call term = call_of_term(acc, carry->sources[carry->source_count - 1], stream);
        return tt_gpu_carry_enqueue(acc->comm->gpu, &term, carry);
    }
    tt_carry_combine(acc->comm->options.arithmetic, carry, call->signature.type,
                     scales ? TUTTI_SUM : call->signature.op, scales ? &call->scalar : NULL,
                     acc->count);
    return TUTTI_OK;
}

tutti_status tutti_accumulator_add(tutti_accumulator *acc, const void *in, void *stream)
{
    TT_REQUIRE(acc);
    TT_TRY(check_ready(acc, __func__, stream));
    TT_TRY(check_no_group(__func__));
    if (acc->count > 0)
        TT_REQUIRE(in);
    if (acc->held.next == acc->terms.own.end)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: this rank's %u terms have all been added", __func__,
                       acc->terms.own.end - acc->terms.own.first);
    if (stream != TUTTI_HOST && acc->held.depth == 0 && acc->count > 0)
        TT_TRY(follow_first_term(acc, in, stream));
    stack after = acc->held;
    tt_carry carry = {.destination = acc->buffers[push(acc, &after)]};
    after.sums[after.depth - 1] = carry.destination;
    for (uint32_t i = after.depth - 1; i < acc->held.depth; i++, carry.source_count++) {
        carry.sources[carry.source_count] = acc->held.sums[i];
        carry.wide[carry.source_count] = acc->held.wide[i];
    }
    carry.sources[carry.source_count++] = in;
    if (acc->count > 0)
        TT_TRY(combine(acc, &carry, stream));
    acc->held = after;
    return TUTTI_OK;
}

static tutti_status submit(tutti_accumulator *acc, const char *function, tt_kind kind, void *out,
                           void *stream)
{
    TT_TRY(check_ready(acc, function, stream));
    tutti_comm *comm = acc->comm;
    tt_call call;
    TT_TRY(tt_call_begin(&call, comm, kind, acc->call.signature.type, stream));
    call.signature.op = acc->call.signature.op;
    call.scalar = acc->call.scalar;
    call.scalar_on_gpu = acc->call.scalar_on_gpu;
    if (acc->held.next != acc->terms.own.end)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: only %u of this rank's %u terms have been added",
                       function, acc->held.next - acc->terms.own.first,
                       acc->terms.own.end - acc->terms.own.first);
    size_t parts = tt_kind_has_parts(kind) ? (size_t)comm->size : 1;
    if (acc->count % parts != 0)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: count %zu does not divide among %zu ranks",
                       function, acc->count, parts);
    acc->was_grouped |= tt_group_is_open();
    acc->terms.input_count = acc->held.depth;
    return tt_terms_submit(comm, &call, &acc->terms, out, acc->count / parts);
}

tutti_status tutti_accumulator_allreduce(tutti_accumulator *acc, void *out, void *stream)
{
    TT_REQUIRE(acc);
    return tt_call_end(acc->comm, TT_ALLREDUCE_TERMS,
                       submit(acc, __func__, TT_ALLREDUCE_TERMS, out, stream));
}

tutti_status tutti_accumulator_reduce_scatter(tutti_accumulator *acc, void *out, void *stream)
{
    TT_REQUIRE(acc);
    return tt_call_end(acc->comm, TT_REDUCE_SCATTER_TERMS,
                       submit(acc, __func__, TT_REDUCE_SCATTER_TERMS, out, stream));
}
