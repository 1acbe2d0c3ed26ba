/* Faults in what the ranks call. All ranks draw the same values from the trial's seed. */
#include <stdlib.h>
#include <sys/wait.h>

#include "health/chaos.h"
#include "support/case.h"

static const size_t counts[] = {1, 12, 13, 2000, 2001, 100000};
static const size_t wide[] = {2, 3};
static const size_t tall[] = {3, 2};

static uint64_t common_random(const chaos_rank *self)
{
    return random_fork(self->trial->seed, MAX_PROCESSES);
}

static uint64_t own_random(const chaos_rank *self)
{
    return random_fork(self->trial->seed, (uint64_t)self->context->rank);
}

/* A collective of a kind below `kind_limit`, and not an empty one. */
static case_spec draw_case(const chaos_rank *self, uint64_t *random, case_kind kind_limit)
{
    int size = tutti_size(self->comm);
    case_spec spec = case_draw(random, kind_limit, size, 200000 / (size_t)size);
    spec.count += spec.count == 0;
    return spec;
}

static op_case *prepare_sum(const chaos_rank *self, uint64_t *random, const test_memory *memory,
                            bool in_place)
{
    case_spec spec = draw_case(self, random, CASE_ALLREDUCE + 1);
    spec.op = TUTTI_SUM;
    spec.premul = PREMUL_NONE;
    spec.in_place |= in_place;
    return case_prepare(self->comm, &spec, memory);
}

static tutti_status finish(op_case *done, tutti_status status)
{
    if (status == TUTTI_OK)
        case_verify(done);
    case_free(done);
    return status;
}

tutti_status make_wrong_call(const chaos_rank *self)
{
    uint64_t random = common_random(self);
    size_t usual = random_below(&random, COUNT_OF(counts));
    size_t odd = (usual + 1 + random_below(&random, COUNT_OF(counts) - 1)) % COUNT_OF(counts);
    return checked_sum(self->comm, counts[is_victim(self) ? odd : usual]);
}

/* ---- Sums over terms ---- */

#define MAX_OWN_TERMS 3

tutti_status sum_over_terms(const chaos_rank *self, uint64_t *random)
{
    int size = tutti_size(self->comm);
    case_spec spec =
        case_draw(random, CASE_ALLREDUCE + 1, size, random_one_in(random, 16) ? 40000 : 1000);
    size_t terms[MAX_RANKS];
    int first = 0;
    int total = 0;
    size_t sure_to_have_one = random_below(random, (size_t)size);
    for (int rank = 0; rank < size; rank++) {
        terms[rank] = random_below(random, MAX_OWN_TERMS) +
                      ((size_t)rank == sure_to_have_one || random_one_in(random, 2));
        first = rank == tutti_rank(self->comm) ? total : first;
        total += (int)terms[rank];
    }

    size_t bytes = spec.count * tutti_dtype_size(spec.type);
    char *out = calloc(1, (1 + MAX_OWN_TERMS) * bytes + 1);
    CHECK(out);
    const void *in[MAX_OWN_TERMS];
    for (int term = 0; term < MAX_OWN_TERMS; term++) {
        char *vector = out + (size_t)(1 + term) * bytes;
        for (size_t i = 0; i < spec.count; i++)
            element_set(vector, i, spec.type,
                        data_element(DATA_HARD, spec.type, spec.seed, first + term, i));
        in[term] = vector;
    }
    tutti_status status = tutti_allreduce_terms(self->comm, in, terms, out, spec.count, spec.type,
                                                spec.op, TUTTI_HOST);
    for (size_t i = 0; status == TUTTI_OK && i < spec.count; i++) {
        uint64_t inputs[MAX_RANKS * MAX_OWN_TERMS];
        for (int term = 0; term < total; term++)
            inputs[term] = data_element(DATA_HARD, spec.type, spec.seed, term, i);
        if (element_get(out, i, spec.type) !=
            reference_reduce(spec.type, spec.op, inputs, NULL, total))
            FAIL("element %zu of %zu is wrong in a sum over %d terms of %s, with operator %d", i,
                 spec.count, total, tutti_dtype_name(spec.type), spec.op);
    }
    free(out);
    self->totals->results += status == TUTTI_OK;
    self->totals->sums_over_terms += status == TUTTI_OK;
    return status;
}

/* ---- A wait cycle ---- */

static tutti_status receive_in_a_request(tutti_comm *pair)
{
    int value;
    tutti_request *request;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_recv(pair, &value, 1, TUTTI_I32, 1 - tutti_rank(pair), TUTTI_HOST));
    CHECK_OK(tutti_group_end_async(&request));
    return tutti_wait(request);
}

/* The victim waits for its partner in a communicator of their own, and all others for the victim.
 */
tutti_status wait_in_a_cycle(const chaos_rank *self)
{
    uint64_t random = common_random(self);
    size_t count = RANDOM_PICK(&random, counts);
    bool in_cycle = is_victim(self) || self->trial->partner == self->context->rank;
    tutti_comm *pair;
    CHECK_OK(tutti_split(self->comm, in_cycle ? 0 : TUTTI_NO_COLOR, 0, &pair, NULL));
    raise_to(&self->state->injected_at, seconds_now());
    tutti_status status = is_victim(self) && random_one_in(&random, 2)
                              ? receive_in_a_request(pair)
                              : checked_sum(is_victim(self) ? pair : self->comm, count);
    if (!in_cycle || status != TUTTI_ERR_MISMATCH)
        return status;
    CHECK_FAULT(pair, tutti_poll(pair), status, RANK(0) | RANK(1), traits_of[FAULT_CYCLE].words);
    self->totals->reports++;
    tutti_comm *shrunk;
    CHECK_OK(tutti_shrink(pair, NULL, 0, &shrunk));
    CHECK(tutti_size(shrunk) == 2);
    CHECK_OK(checked_sum(shrunk, count));
    CHECK_OK(tutti_destroy(shrunk));
    CHECK_OK(tutti_destroy(pair));
    return tutti_poll(self->comm);
}

/* ---- Calls that are left out ---- */

static tutti_status check_refusal(tutti_status status, const char *words)
{
    CHECK(status != TUTTI_OK);
    if (status != TUTTI_ERR_ARGUMENT)
        return status;
    CHECK_CONTAINS(tutti_last_error(), words);
    return TUTTI_OK;
}

static tutti_status list_overlapping_buffers(tutti_comm *comm)
{
    uint32_t values[3] = {0};
    tutti_tensor list[] = {{values, values, 2, TUTTI_U32}, {values + 1, values + 1, 2, TUTTI_U32}};
    return check_refusal(tutti_allreduce_list(comm, list, 2, TUTTI_SUM, TUTTI_HOST), "overlap");
}

static tutti_status leave_call_out(tutti_comm *comm, fault_kind how, uint64_t *random)
{
    tutti_tensor absent[] = {{NULL, NULL, 1, TUTTI_U32}, {NULL, NULL, 2000, TUTTI_F32}};
    if (how == FAULT_SKIPPED_CALL)
        return tutti_skip(comm, "allreduce");
    if (how == FAULT_ABSENT_TENSORS)
        return tutti_allreduce_list(comm, absent, COUNT_OF(absent), TUTTI_SUM, TUTTI_HOST);
    if (how == FAULT_EMPTY_CALL)
        return tutti_allreduce(comm, NULL, NULL, 0, TUTTI_U32, TUTTI_SUM, TUTTI_HOST);
    if (random_one_in(random, 2))
        return list_overlapping_buffers(comm);
    return check_refusal(tutti_allreduce(comm, NULL, NULL, 1, TUTTI_U32, TUTTI_SUM, TUTTI_HOST),
                         "in is NULL");
}

/* The victim then makes the very call that it left out, or no further one. */
tutti_status skip_on_one_rank(const chaos_rank *self)
{
    uint64_t random = common_random(self);
    size_t count = RANDOM_PICK(&random, counts);
    if (!is_victim(self))
        return checked_sum(self->comm, count);
    CHECK_OK(leave_call_out(self->comm, self->trial->kind, &random));
    return random_one_in(&random, 2) ? checked_sum(self->comm, count)
                                     : poll_until_failure(self->comm);
}

/* Each rank leaves its calls out in other ways, and the victim does so late. */
tutti_status skip_on_all_ranks(const chaos_rank *self)
{
    static const fault_kind reasons[] = {FAULT_EMPTY_CALL, FAULT_REFUSED_CALL, FAULT_SKIPPED_CALL,
                                         FAULT_ABSENT_TENSORS};
    static const int runs[] = {1, 2, 5, 300};
    uint64_t random = common_random(self);
    int run = RANDOM_PICK(&random, runs);
    random = own_random(self);
    if (is_victim(self))
        sleep_ms(self->trial->duration_ms);
    for (int i = 0; i < run; i++) {
        fault_kind reason = RANDOM_PICK(&random, reasons);
        CHECK_OK(leave_call_out(self->comm, reason, &random));
    }
    return checked_sum(self->comm, 1);
}

/* ---- Types and shapes ---- */

/* In these, every rank needs the victim's data, so none may succeed. */
tutti_status describe_differently(const chaos_rank *self)
{
    static const case_kind kinds[] = {CASE_ALLREDUCE, CASE_REDUCE_SCATTER, CASE_ALLGATHER,
                                      CASE_ALLTOALL};
    uint64_t random = common_random(self);
    case_spec spec = {.type = TUTTI_F32, .op = TUTTI_SUM, .seed = self->trial->seed};
    spec.kind = RANDOM_PICK(&random, kinds);
    spec.count = 6 * (1 + RANDOM_PICK(&random, counts) / 100);
    op_case *call = case_prepare(self->comm, &spec, &memory_heap);
    bool other_type = is_victim(self) && self->trial->kind == FAULT_TYPES_DIFFER;
    bool other_shape = is_victim(self) && self->trial->kind == FAULT_SHAPES_DIFFER;
    tutti_status status =
        tutti_describe(self->comm, other_type ? "int32" : "float32", other_shape ? tall : wide, 2);
    return finish(call, status == TUTTI_OK ? case_issue(call) : status);
}

tutti_status describe_with_wildcards(const chaos_rank *self)
{
    uint64_t random = common_random(self);
    case_spec spec = draw_case(self, &random, CASE_SHIFT);
    op_case *call = case_prepare(self->comm, &spec, &memory_heap);
    random = own_random(self);
    const char *type = random_one_in(&random, 3) ? NULL : "float32";
    bool flat = random_one_in(&random, 3);
    if (!random_one_in(&random, 4))
        CHECK_OK(tutti_describe(self->comm, type, flat ? tall : wide, flat ? 1 : 2));
    return finish(call, case_issue(call));
}

/* ---- Calls that are right, and easy to get wrong ---- */

tutti_status list_buffer_twice(const chaos_rank *self)
{
    uint64_t random = common_random(self);
    /* In place, or a second reduction would leave no trace. */
    op_case *twice = prepare_sum(self, &random, &memory_library, true);
    op_case *once = prepare_sum(self, &random, &memory_heap, false);
    tutti_tensor list[] = {case_tensor(twice), case_tensor(once), case_tensor(twice)};
    tutti_status status =
        tutti_allreduce_list(self->comm, list, COUNT_OF(list), TUTTI_SUM, TUTTI_HOST);
    return finish(once, finish(twice, status));
}

/* Close to the type's highest value, or in a signed type's odd elements to its lowest. */
static __int128 large_value(tutti_dtype type, int rank, size_t index)
{
    bool is_signed = tutti_dtype_name(type)[0] == 'i';
    __int128 limit = (__int128)1 << (8 * tutti_dtype_size(type) - is_signed);
    int distance = (int)(((size_t)rank * 7 + index) % 5);
    return is_signed && index % 2 ? -limit + distance : limit - 1 - distance;
}

/* This assumes little-endian integers. */
tutti_status average_large_integers(const chaos_rank *self)
{
    uint64_t random = common_random(self);
    tutti_dtype type = (tutti_dtype)random_below(&random, TUTTI_U64 + 1);
    size_t count = RANDOM_PICK(&random, counts);
    size_t bytes = tutti_dtype_size(type);
    int size = tutti_size(self->comm);
    char *values = malloc(count * bytes);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        memcpy(values + i * bytes, &(__int128){large_value(type, tutti_rank(self->comm), i)},
               bytes);
    tutti_status status =
        tutti_allreduce(self->comm, values, values, count, type, TUTTI_AVG, TUTTI_HOST);
    for (size_t i = 0; status == TUTTI_OK && i < count; i++) {
        __int128 sum = 0;
        for (int rank = 0; rank < size; rank++)
            sum += large_value(type, rank, i);
        if (memcmp(values + i * bytes, &(__int128){sum / size}, bytes) != 0)
            FAIL("element %zu of %zu is not the mean of %d ranks' %s", i, count, size,
                 tutti_dtype_name(type));
    }
    free(values);
    return status;
}

static void overwrite_in_a_child(tutti_tensor buffers, tutti_request *request)
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        size_t bytes = buffers.count * tutti_dtype_size(buffers.type);
        memset((void *)buffers.in, 0x5a, bytes);
        memset(buffers.out, 0x5a, bytes);
        CHECK_STATUS(tutti_wait(request), TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "forked");
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

tutti_status fork_during_request(const chaos_rank *self)
{
    uint64_t random = common_random(self);
    op_case *sum = prepare_sum(self, &random, &memory_library, false);
    /* So that the victim's request is often still running. */
    if (!is_victim(self))
        sleep_microseconds(self->trial->delay_microseconds);
    tutti_request *request;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(case_issue(sum));
    CHECK_OK(tutti_group_end_async(&request));
    if (is_victim(self)) {
        overwrite_in_a_child(case_tensor(sum), request);
        self->totals->reports++;
    }
    return finish(sum, tutti_wait(request));
}
