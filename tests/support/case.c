#include "support/case.h"

#include <inttypes.h>
#include <stdlib.h>

#include "support/case_layout.h"
#include "support/check.h"

#define MARGIN_BYTES 64
#define POISON 0xa5

/* Data repeats, so that the reference's cost does not grow with the count. The period is a prime:
 * no chunk or slot that lands in the wrong place is a multiple of it away. */
#define PERIOD 251

typedef struct {
    char *base;
    char *image; /* on the host: what the buffer holds, or should */
    size_t bytes;
} buffer;

typedef struct {
    case_layout layout;
    buffer *home;
    size_t start; /* in bytes, of element 0 in `home` */
    bool used;    /* by this rank */
} side;

struct op_case {
    tutti_comm *comm;
    const test_memory *memory;
    case_spec spec;
    const case_traits *traits;
    int rank;
    int size;
    size_t element_bytes;
    uint64_t data_seed;
    side sides[SIDE_COUNT];
    buffer buffers[SIDE_COUNT]; /* in place, only one is allocated */
    void *gpu_scalar;
    void *gathered; /* by tutti_allgather_alloc */
};

static void side_allocate(op_case *self, case_side which)
{
    side *s = &self->sides[which];
    uint64_t random = random_fork(self->spec.seed, (uint64_t)self->rank * SIDE_COUNT + which);
    s->home = &self->buffers[which];
    s->start = MARGIN_BYTES + (self->spec.misaligned ? random_below(&random, MARGIN_BYTES) : 0);
    s->home->bytes = s->start + s->layout.extent * self->element_bytes +
                     (self->memory->ends_at_guard ? 0 : MARGIN_BYTES);
    s->home->base = self->memory->allocate(self->memory, s->home->bytes);
    s->home->image = malloc(s->home->bytes);
    CHECK(s->home->image);
}

/* The side with one part lies at this rank's part of the other. */
static void sides_allocate_in_place(op_case *self)
{
    const bool *per_rank = self->traits->per_rank;
    case_side outer = per_rank[SIDE_IN] ? SIDE_IN : SIDE_OUT;
    side_allocate(self, outer);
    side *inner = &self->sides[!outer];
    inner->home = self->sides[outer].home;
    inner->start = self->sides[outer].start;
    if (per_rank[SIDE_IN] != per_rank[SIDE_OUT])
        inner->start += self->sides[outer].layout.offsets[self->rank] * self->element_bytes;
}

static uint64_t scalar_of(const op_case *self, int rank)
{
    tutti_dtype type = self->spec.type;
    int whole = rank + 2 + (int)(self->spec.seed % 5);
    if (!type_is_float(type))
        return (uint64_t)whole;
    return reference_encode(type, self->spec.data == DATA_EXACT ? whole : whole / -3.0);
}

/* How many ranks, from rank 0 on, have their inputs in this rank's result. */
static int reduced_ranks(const op_case *self)
{
    case_kind kind = self->spec.kind;
    return kind == CASE_SCAN ? self->rank + 1 : kind == CASE_EXSCAN ? self->rank : self->size;
}

op_case *case_prepare(tutti_comm *comm, const case_spec *spec, const test_memory *memory)
{
    op_case *self = malloc(sizeof *self);
    CHECK(self);
    *self = (op_case){.comm = comm,
                      .memory = memory,
                      .spec = *spec,
                      .traits = case_traits_of(spec->kind),
                      .rank = tutti_rank(comm),
                      .size = tutti_size(comm),
                      .element_bytes = facts_of(spec->type)->size};
    self->spec.premul = self->traits->reduces ? spec->premul : PREMUL_NONE;
    self->spec.op = self->spec.premul ? TUTTI_SUM : spec->op;
    self->spec.in_place &= spec->kind < CASE_SHIFT;
    self->spec.gaps &= spec->kind != CASE_ALLGATHER_ALLOC;
    for (case_side s = 0; s < SIDE_COUNT; s++) {
        case_layout_of(&self->sides[s].layout, &self->spec, s, self->rank, self->size);
        self->sides[s].used = !self->traits->root_only[s] || self->rank == spec->root;
        if (!self->spec.in_place)
            side_allocate(self, s);
    }
    self->sides[SIDE_OUT].used &= reduced_ranks(self) > 0;
    if (self->spec.in_place)
        sides_allocate_in_place(self);
    if (self->spec.premul == PREMUL_GPU_SCALAR) {
        uint64_t scalar = scalar_of(self, self->rank);
        self->gpu_scalar = memory->allocate(memory, sizeof scalar);
        memory->upload(memory, self->gpu_scalar, &scalar, sizeof scalar);
    }
    case_refill(self, spec->seed);
    return self;
}

#define ALL_RANKS_REDUCED (-1)

/* Element `index` of part `part` of a rank's input. */
static uint64_t element_of(const op_case *self, int rank, int part, size_t index)
{
    const case_spec *spec = &self->spec;
    index += (size_t)part * PERIOD;
    if (rank != ALL_RANKS_REDUCED)
        return data_element(spec->data, spec->type, self->data_seed, rank, index);
    uint64_t inputs[CASE_MAX_RANKS];
    uint64_t scalars[CASE_MAX_RANKS];
    for (int r = 0; r < self->size; r++) {
        inputs[r] = data_element(spec->data, spec->type, self->data_seed, r, index);
        scalars[r] = spec->premul ? scalar_of(self, r) : 0;
    }
    return reference_reduce(spec->type, spec->op, inputs, spec->premul ? scalars : NULL,
                            reduced_ranks(self));
}

static void image_write_part(op_case *self, const side *s, int part, int of_rank, int of_part)
{
    char *to = s->home->image + s->start + s->layout.offsets[part] * self->element_bytes;
    size_t count = s->layout.counts[part];
    for (size_t i = 0; i < count && i < PERIOD; i++)
        element_set(to, i, self->spec.type, element_of(self, of_rank, of_part, i));
    for (size_t done = PERIOD; done < count; done *= 2)
        memcpy(to + done * self->element_bytes, to,
               (count - done < done ? count - done : done) * self->element_bytes);
}

static int origin_of_output(const op_case *self, int part)
{
    if (self->traits->reduces)
        return ALL_RANKS_REDUCED;
    if (self->spec.kind == CASE_SHIFT)
        return (self->rank + self->size - self->spec.root) % self->size;
    return self->traits->per_rank[SIDE_OUT] ? part : self->spec.root;
}

void case_refill(op_case *self, uint64_t data_seed)
{
    self->data_seed = data_seed;
    for (buffer *b = self->buffers; b < self->buffers + SIDE_COUNT; b++)
        if (b->base)
            memset(b->image, POISON, b->bytes);
    const side *in = &self->sides[SIDE_IN];
    for (int part = 0; in->used && part < in->layout.parts; part++)
        image_write_part(self, in, part, self->rank, part);
    for (buffer *b = self->buffers; b < self->buffers + SIDE_COUNT; b++)
        if (b->base)
            self->memory->upload(self->memory, b->base, b->image, b->bytes);

    const side *out = &self->sides[SIDE_OUT];
    int own_part = self->traits->per_rank[SIDE_IN] ? self->rank : 0;
    for (int part = 0; out->used && part < out->layout.parts; part++)
        image_write_part(self, out, part, origin_of_output(self, part), own_part);
}

/* Half of all cases pass NULL for a buffer that is empty or that this rank does not use. */
static void *side_pointer(const op_case *self, case_side which)
{
    const side *s = &self->sides[which];
    bool needed = s->used && s->layout.extent > 0;
    return needed || self->spec.seed % 2 ? s->home->base + s->start : NULL;
}

tutti_tensor case_tensor(const op_case *self)
{
    return (tutti_tensor){side_pointer(self, SIDE_IN), side_pointer(self, SIDE_OUT),
                          self->spec.count, self->spec.type};
}

static tutti_status issue_shift(const op_case *self, const void *in, void *out)
{
    const case_spec *spec = &self->spec;
    void *stream = self->memory->stream;
    int next = (self->rank + spec->root) % self->size;
    CHECK_OK(tutti_group_begin());
    tutti_status status = tutti_send(self->comm, in, spec->count, spec->type, next, stream);
    if (status == TUTTI_OK)
        status =
            tutti_recv(self->comm, out, spec->count, spec->type, origin_of_output(self, 0), stream);
    tutti_status ended = tutti_group_end();
    return status == TUTTI_OK ? ended : status;
}

static tutti_status issue_allgather_alloc(op_case *self, const void *in)
{
    const case_layout *expected = &self->sides[SIDE_OUT].layout;
    size_t counts[CASE_MAX_RANKS];
    memset(counts, POISON, sizeof counts);
    tutti_status status =
        tutti_allgather_alloc(self->comm, in, expected->counts[self->rank], &self->gathered, counts,
                              self->spec.type, self->memory->stream);
    if (status == TUTTI_OK) {
        CHECK(memcmp(counts, expected->counts, (size_t)self->size * sizeof *counts) == 0);
        CHECK((self->gathered != NULL) == (expected->extent > 0));
    }
    return status;
}

static tutti_status issue_with(op_case *self, tutti_op op)
{
    tutti_comm *comm = self->comm;
    const void *in = side_pointer(self, SIDE_IN);
    void *out = side_pointer(self, SIDE_OUT);
    size_t count = self->spec.count;
    tutti_dtype type = self->spec.type;
    int root = self->spec.root;
    void *stream = self->memory->stream;
    case_layout ins = self->sides[SIDE_IN].layout; /* copies: the call must not keep them */
    case_layout outs = self->sides[SIDE_OUT].layout;
    const size_t *in_offsets = self->spec.gaps ? ins.offsets : NULL;
    const size_t *out_offsets = self->spec.gaps ? outs.offsets : NULL;
    bool is_root = self->rank == root;
    switch (self->spec.kind) {
    case CASE_ALLREDUCE:
        return tutti_allreduce(comm, in, out, count, type, op, stream);
    case CASE_REDUCE:
        return tutti_reduce(comm, in, out, count, type, op, root, stream);
    case CASE_REDUCE_SCATTER:
        return tutti_reduce_scatter(comm, in, out, count, type, op, stream);
    case CASE_REDUCE_SCATTERV:
        return tutti_reduce_scatterv(comm, in, out, ins.counts, in_offsets, type, op, stream);
    case CASE_ALLGATHER:
        return tutti_allgather(comm, in, out, count, type, stream);
    case CASE_ALLGATHERV:
        return tutti_allgatherv(comm, in, out, outs.counts, out_offsets, type, stream);
    case CASE_ALLTOALL:
        return tutti_alltoall(comm, in, out, count, type, stream);
    case CASE_ALLTOALLV:
        return tutti_alltoallv(comm, in, ins.counts, in_offsets, out, outs.counts, out_offsets,
                               type, stream);
    case CASE_BROADCAST:
        return tutti_broadcast(comm, in, out, count, type, root, stream);
    case CASE_GATHER:
        return tutti_gather(comm, in, out, count, type, root, stream);
    case CASE_SCATTER:
        return tutti_scatter(comm, in, out, count, type, root, stream);
    case CASE_GATHERV:
        return tutti_gatherv(comm, in, ins.counts[0], out, is_root ? outs.counts : NULL,
                             out_offsets, type, root, stream);
    case CASE_SCATTERV:
        return tutti_scatterv(comm, in, is_root ? ins.counts : NULL, in_offsets, out,
                              outs.counts[0], type, root, stream);
    case CASE_SCAN:
        return tutti_scan(comm, in, out, count, type, op, stream);
    case CASE_EXSCAN:
        return tutti_exscan(comm, in, out, count, type, op, stream);
    case CASE_BARRIER:
        return tutti_barrier(comm, stream);
    case CASE_SHIFT:
        return issue_shift(self, in, out);
    default:
        return issue_allgather_alloc(self, in);
    }
}

tutti_status case_issue(op_case *self)
{
    if (!self->spec.premul)
        return issue_with(self, self->spec.op);
    uint64_t scalar = scalar_of(self, self->rank);
    tutti_op op;
    CHECK_OK(tutti_op_create_premul_sum(&op, self->gpu_scalar ? self->gpu_scalar : &scalar,
                                        self->spec.type,
                                        self->gpu_scalar ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST));
    tutti_status status = issue_with(self, op);
    CHECK_OK(tutti_op_destroy(op));
    return status;
}

static void describe(const op_case *self)
{
    const case_spec *spec = &self->spec;
    fprintf(stderr, "rank %d of %d: %s of %zu %s, %s, root %d%s%s%s, %s memory, seed %" PRIu64 "\n",
            self->rank, self->size, self->traits->name, spec->count, facts_of(spec->type)->name,
            spec->premul ? "pre-multiplied" : tutti_op_name(spec->op), spec->root,
            spec->in_place ? ", in place" : "", spec->misaligned ? ", misaligned" : "",
            spec->gaps ? ", gaps" : "", self->memory->name, spec->seed);
}

static void side_verify(const op_case *self, case_side which, const char *found)
{
    const side *s = &self->sides[which];
    const char *wanted = s->home->image;
    if (memcmp(found, wanted, s->home->bytes) == 0)
        return;
    size_t at = 0;
    while (found[at] == wanted[at])
        at++;
    describe(self);
    ptrdiff_t byte = (ptrdiff_t)at - (ptrdiff_t)s->start;
    FAIL("byte %td (element %td of %zu) of `%s` is 0x%02x, not 0x%02x", byte,
         byte / (ptrdiff_t)self->element_bytes, s->layout.extent, which == SIDE_IN ? "in" : "out",
         (unsigned char)found[at], (unsigned char)wanted[at]);
}

void case_verify(op_case *self)
{
    const test_memory *memory = self->memory;
    for (case_side which = 0; which < SIDE_COUNT; which++) {
        const buffer *b = &self->buffers[which];
        if (!b->base)
            continue;
        char *found = malloc(b->bytes);
        CHECK(found);
        memory->download(memory, found, b->base, b->bytes);
        const side *s = &self->sides[which];
        if (which == SIDE_OUT && self->gathered)
            memory->download(memory, found + s->start, self->gathered,
                             s->layout.extent * self->element_bytes);
        side_verify(self, which, found);
        free(found);
    }
    CHECK_OK(tutti_free(self->gathered));
    self->gathered = NULL;
}

void case_free(op_case *self)
{
    for (buffer *b = self->buffers; b < self->buffers + SIDE_COUNT; b++) {
        if (b->base)
            self->memory->release(self->memory, b->base, b->bytes);
        free(b->image);
    }
    if (self->gpu_scalar)
        self->memory->release(self->memory, self->gpu_scalar, sizeof(uint64_t));
    free(self);
}

void case_finish(op_case *self)
{
    case_verify(self);
    case_free(self);
}

op_case *case_start(tutti_comm *comm, const case_spec *spec, const test_memory *memory)
{
    op_case *self = case_prepare(comm, spec, memory);
    tutti_status status = case_issue(self);
    if (status != TUTTI_OK)
        describe(self);
    CHECK_OK(status);
    return self;
}

void case_run(tutti_comm *comm, const case_spec *spec, const test_memory *memory)
{
    case_finish(case_start(comm, spec, memory));
}

void case_run_group(tutti_comm *comm, const case_spec *specs, size_t count,
                    const test_memory *memory)
{
    op_case *started[count];
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < count; i++)
        started[i] = case_start(comm, &specs[i], memory);
    CHECK_OK(tutti_group_end());
    for (size_t i = 0; i < count; i++)
        case_finish(started[i]);
}
