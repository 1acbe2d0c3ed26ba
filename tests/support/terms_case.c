#include "support/terms_case.h"

#include <inttypes.h>
#include <stdlib.h>

#include "support/check.h"

#define MARGIN 64
#define POISON 0xa5
#define MAX_GROUP 8
#define DISTINCT 251 /* elements of a term, which then repeat: the reference is slow */

/* One allocation has the scalar, then the rank's terms, and then the output, between margins. */
struct terms_case {
    tutti_comm *comm;
    terms_spec spec;
    const test_memory *memory;
    int rank;
    int ranks;
    size_t first; /* the number of this rank's first term */
    size_t total;
    size_t length; /* of a term, in elements */
    size_t bytes;
    char *buffer;
    char *expected; /* what it must hold after the call */
    const void **in;
    char *out;
    tutti_op op;
    tutti_accumulator *acc;
};

static bool has_bit(const terms_case *self, uint64_t mask)
{
    return mask >> self->rank & 1;
}

static uint64_t scalar_of(const terms_case *self, int rank)
{
    return data_element(DATA_HARD, self->spec.type, ~self->spec.seed, rank, 0);
}

static char *mirror(const terms_case *self, const void *address)
{
    return self->expected + ((const char *)address - self->buffer);
}

static void repeat_elements(char *array, size_t count, tutti_dtype type)
{
    size_t bytes = count * facts_of(type)->size;
    for (size_t done = DISTINCT * facts_of(type)->size; done < bytes; done *= 2)
        memcpy(array + done, array, bytes - done < done ? bytes - done : done);
}

static void write_results(const terms_case *self, uint64_t seed)
{
    const terms_spec *spec = &self->spec;
    uint64_t *inputs = calloc(2 * self->total + 1, sizeof *inputs);
    CHECK(inputs);
    uint64_t *scalars = spec->premul ? inputs + self->total : NULL;
    for (int rank = 0, term = 0; scalars && rank < self->ranks; rank++)
        for (size_t i = 0; i < spec->terms[rank]; i++)
            scalars[term++] = scalar_of(self, rank);
    size_t offset = spec->scatters ? (size_t)self->rank * spec->count : 0;
    char *out = mirror(self, self->out);
    for (size_t i = 0; i < spec->count && i < DISTINCT; i++) {
        for (size_t term = 0; term < self->total; term++)
            inputs[term] =
                data_element(DATA_HARD, spec->type, seed, (int)term, (offset + i) % DISTINCT);
        element_set(out, i, spec->type,
                    reference_reduce(spec->type, spec->op, inputs, scalars, (int)self->total));
    }
    repeat_elements(out, spec->count, spec->type);
    free(inputs);
}

void terms_refill(terms_case *self, uint64_t seed)
{
    tutti_dtype type = self->spec.type;
    memset(self->expected, POISON, self->bytes);
    element_set(self->expected, 0, type, scalar_of(self, self->rank));
    for (size_t term = 0; term < self->spec.terms[self->rank]; term++) {
        char *in = mirror(self, self->in[term]);
        for (size_t i = 0; i < self->length && i < DISTINCT; i++)
            element_set(in, i, type,
                        data_element(DATA_HARD, type, seed, (int)(self->first + term), i));
        repeat_elements(in, self->length, type);
    }
    self->memory->upload(self->memory, self->buffer, self->expected, self->bytes);
    write_results(self, seed);
}

static void place_buffers(terms_case *self)
{
    const terms_spec *spec = &self->spec;
    size_t own = spec->terms[self->rank];
    size_t size = facts_of(spec->type)->size;
    size_t stride = (self->length * size / MARGIN + 2) * MARGIN + has_bit(self, spec->misaligned);
    self->bytes = MARGIN + (own + 1) * stride;
    self->buffer = self->memory->allocate(self->memory, self->bytes);
    self->expected = malloc(self->bytes);
    self->in = calloc(own + 1, sizeof *self->in);
    CHECK(self->expected && self->in);
    for (size_t term = 0; term < own; term++)
        self->in[term] = self->buffer + MARGIN + term * stride;
    self->out = self->buffer + MARGIN + own * stride;
    if (own > 0 && has_bit(self, spec->in_place))
        self->out = (char *)self->in[spec->seed % own] +
                    (spec->scatters ? (size_t)self->rank * spec->count * size : 0);
}

terms_case *terms_prepare(tutti_comm *comm, const terms_spec *spec, const test_memory *memory)
{
    terms_case *self = malloc(sizeof *self);
    CHECK(self);
    *self = (terms_case){comm, *spec, memory, tutti_rank(comm), tutti_size(comm), .op = spec->op};
    for (int rank = 0; rank < self->ranks; rank++) {
        self->first += rank < self->rank ? spec->terms[rank] : 0;
        self->total += spec->terms[rank];
    }
    self->length = spec->count * (spec->scatters ? (size_t)self->ranks : 1);
    place_buffers(self);
    terms_refill(self, spec->seed);
    tutti_memory where = memory->stream == TUTTI_HOST ? TUTTI_MEMORY_HOST : TUTTI_MEMORY_GPU;
    bool on_gpu = spec->premul == PREMUL_GPU_SCALAR && where == TUTTI_MEMORY_GPU;
    if (spec->premul)
        CHECK_OK(tutti_op_create_premul_sum(&self->op, on_gpu ? self->buffer : self->expected,
                                            spec->type,
                                            on_gpu ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST));
    if (has_bit(self, spec->accumulating))
        CHECK_OK(tutti_accumulator_create(&self->acc, self->length, spec->type, self->op, where));
    return self;
}

void terms_accumulate(terms_case *self)
{
    if (!self->acc)
        return;
    CHECK_OK(tutti_accumulator_begin(self->acc, self->comm, self->spec.terms));
    for (size_t term = 0; term < self->spec.terms[self->rank]; term++)
        CHECK_OK(tutti_accumulator_add(self->acc, self->in[term], self->memory->stream));
}

tutti_status terms_issue(terms_case *self)
{
    const terms_spec *spec = &self->spec;
    void *stream = self->memory->stream;
    if (self->acc)
        return (spec->scatters ? tutti_accumulator_reduce_scatter
                               : tutti_accumulator_allreduce)(self->acc, self->out, stream);
    return (spec->scatters ? tutti_reduce_scatter_terms : tutti_allreduce_terms)(
        self->comm, spec->terms[self->rank] ? self->in : NULL, spec->terms, self->out, spec->count,
        spec->type, self->op, stream);
}

void terms_verify(terms_case *self)
{
    const terms_spec *spec = &self->spec;
    char *found = malloc(self->bytes);
    CHECK(found);
    self->memory->download(self->memory, found, self->buffer, self->bytes);
    if (memcmp(found, self->expected, self->bytes) == 0) {
        free(found);
        return;
    }
    size_t at = 0;
    while (found[at] == self->expected[at])
        at++;
    for (int rank = 0; rank < self->ranks; rank++)
        fprintf(stderr, "%zu ", spec->terms[rank]);
    FAIL("terms: on rank %d, byte %td from the output's start is %02x, not %02x; %s of %zu %s, %s, "
         "premul %d, accumulating %" PRIx64 ", in place %" PRIx64 ", misaligned %" PRIx64,
         self->rank, self->buffer + at - self->out, (unsigned char)found[at],
         (unsigned char)self->expected[at], spec->scatters ? "reduce-scatter" : "all-reduce",
         spec->count, facts_of(spec->type)->name, tutti_op_name(spec->op), (int)spec->premul,
         spec->accumulating, spec->in_place, spec->misaligned);
}

void terms_free(terms_case *self)
{
    CHECK_OK(tutti_accumulator_destroy(self->acc));
    if (self->spec.premul)
        CHECK_OK(tutti_op_destroy(self->op));
    self->memory->release(self->memory, self->buffer, self->bytes);
    free(self->expected);
    free(self->in);
    free(self);
}

void terms_run(tutti_comm *comm, const terms_spec *specs, size_t count, bool async,
               const test_memory *memory)
{
    terms_case *cases[MAX_GROUP];
    CHECK(count <= MAX_GROUP);
    for (size_t i = 0; i < count; i++) {
        cases[i] = terms_prepare(comm, &specs[i], memory);
        terms_accumulate(cases[i]);
    }
    bool grouped = count > 1 || async;
    if (grouped)
        CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < count; i++)
        CHECK_OK(terms_issue(cases[i]));
    tutti_request *request;
    if (grouped)
        CHECK_OK(async ? tutti_group_end_async(&request) : tutti_group_end());
    if (async)
        CHECK_OK(tutti_wait(request));
    for (size_t i = 0; i < count; i++)
        terms_verify(cases[i]);
    for (size_t i = count; i-- > 0;)
        terms_free(cases[i]);
}

terms_spec terms_divided(size_t total, int ranks, tutti_dtype type, tutti_op op, size_t count)
{
    terms_spec spec = {.type = type, .op = op, .count = count, .seed = total + count};
    for (size_t term = 0; term < total; term++)
        spec.terms[term % (size_t)ranks]++;
    return spec;
}

static void run_variants(tutti_comm *comm, const test_memory *memory, tutti_dtype type, tutti_op op,
                         case_premul premul)
{
    int ranks = tutti_size(comm);
    const size_t totals[] = {1, 4 * (size_t)ranks, 13, 13};
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        terms_spec spec = terms_divided(totals[i], ranks, type, op, 67);
        spec.premul = premul;
        spec.accumulating = i == 3 ? ~0ULL : (type + op) % 2;
        spec.scatters = (type + i) % 3 == 0;
        terms_run(comm, &spec, 1, false, memory);
    }
}

void terms_run_every_type_and_operator(tutti_comm *comm, const test_memory *memory)
{
    for (tutti_dtype type = 0; type < TYPE_COUNT; type++) {
        run_variants(comm, memory, type, TUTTI_SUM, PREMUL_GPU_SCALAR);
        for (tutti_op op = 0; op < OP_COUNT; op++)
            if (type_takes_op(type, op))
                run_variants(comm, memory, type, op, PREMUL_NONE);
    }
}

static size_t draw_shares(uint64_t *random, int ranks, size_t *terms)
{
    static const size_t limits[] = {2, 2, 4, 4, 7, 7, 12, 80};
    size_t limit = RANDOM_PICK(random, limits);
    size_t equal = random_one_in(random, 3) ? (size_t)1 << random_below(random, 5) : 0;
    size_t total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        terms[rank] = equal ? equal : random_below(random, limit);
        if (equal && rank == ranks - 1 && random_one_in(random, 3))
            terms[rank] = 1 + random_below(random, equal);
        total += terms[rank];
    }
    if (total == 0)
        terms[random_below(random, (size_t)ranks)] = ++total;
    return total;
}

static uint64_t draw_ranks(uint64_t *random)
{
    return random_one_in(random, 2) ? 0 : random_one_in(random, 2) ? ~0ULL : random_next(random);
}

terms_spec terms_draw(uint64_t *random, int ranks, size_t max_bytes)
{
    terms_spec spec = {.seed = random_next(random)};
    size_t total = draw_shares(random, ranks, spec.terms);
    /* Only floating-point sums and products depend on the order. */
    static const tutti_dtype floats[] = {TUTTI_F32, TUTTI_F32, TUTTI_BF16, TUTTI_F16};
    bool is_common = random_one_in(random, 2);
    spec.type =
        is_common ? RANDOM_PICK(random, floats) : (tutti_dtype)random_below(random, TYPE_COUNT);
    do
        spec.op = is_common ? (random_one_in(random, 3) ? TUTTI_AVG : TUTTI_SUM)
                            : (tutti_op)random_below(random, OP_COUNT);
    while (!type_takes_op(spec.type, spec.op));
    if (random_one_in(random, 6)) {
        spec.premul = random_one_in(random, 2) ? PREMUL_HOST_SCALAR : PREMUL_GPU_SCALAR;
        spec.op = TUTTI_SUM;
    }
    spec.scatters = random_one_in(random, 3);
    spec.accumulating = draw_ranks(random);
    spec.in_place = draw_ranks(random);
    spec.misaligned = random_one_in(random, 2) ? 0 : draw_ranks(random);
    size_t most = max_bytes / total / facts_of(spec.type)->size;
    most >>= random_one_in(random, 3) ? 0 : random_below(random, 14);
    spec.count = 1 + random_below(random, 1 + most / (spec.scatters ? (size_t)ranks : 1));
    return spec;
}
