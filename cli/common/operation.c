#include "common/operation.h"

#include "common/fail.h"
#include "common/parse.h"

static tutti_status allreduce(const call *c)
{
    return tutti_allreduce(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
}

static tutti_status reduce(const call *c)
{
    return tutti_reduce(c->comm, c->in, c->out, c->count, c->type, c->op, 0, c->stream);
}

static tutti_status reduce_scatter(const call *c)
{
    return tutti_reduce_scatter(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
}

static tutti_status scan(const call *c)
{
    return tutti_scan(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
}

static tutti_status exscan(const call *c)
{
    return tutti_exscan(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
}

static tutti_status allgather(const call *c)
{
    return tutti_allgather(c->comm, c->in, c->out, c->count, c->type, c->stream);
}

static tutti_status alltoall(const call *c)
{
    return tutti_alltoall(c->comm, c->in, c->out, c->count, c->type, c->stream);
}

static tutti_status broadcast(const call *c)
{
    return tutti_broadcast(c->comm, c->in, c->out, c->count, c->type, 0, c->stream);
}

static tutti_status gather(const call *c)
{
    return tutti_gather(c->comm, c->in, c->out, c->count, c->type, 0, c->stream);
}

static tutti_status scatter(const call *c)
{
    return tutti_scatter(c->comm, c->in, c->out, c->count, c->type, 0, c->stream);
}

static tutti_status allgatherv(const call *c)
{
    return tutti_allgatherv(c->comm, c->in, c->out, c->counts, NULL, c->type, c->stream);
}

static tutti_status reduce_scatterv(const call *c)
{
    return tutti_reduce_scatterv(c->comm, c->in, c->out, c->counts, NULL, c->type, c->op,
                                 c->stream);
}

static tutti_status alltoallv(const call *c)
{
    return tutti_alltoallv(c->comm, c->in, c->counts, NULL, c->out, c->counts, NULL, c->type,
                           c->stream);
}

static tutti_status gatherv(const call *c)
{
    return tutti_gatherv(c->comm, c->in, c->count, c->out, c->counts, NULL, c->type, 0, c->stream);
}

static tutti_status scatterv(const call *c)
{
    return tutti_scatterv(c->comm, c->in, c->counts, NULL, c->out, c->count, c->type, 0, c->stream);
}

static tutti_status pass_around_ring(const call *c)
{
    int next = (c->rank + c->distance) % c->ranks;
    int previous = (c->rank + c->ranks - c->distance) % c->ranks;
    require_ok(tutti_group_begin());
    require_ok(tutti_send(c->comm, c->in, c->count, c->type, next, c->stream));
    require_ok(tutti_recv(c->comm, c->out, c->count, c->type, previous, c->stream));
    return tutti_group_end();
}

static tutti_status barrier(const call *c)
{
    return tutti_barrier(c->comm, c->stream);
}

static const operation operations[] = {
    {"allreduce", allreduce, FROM_ALL_REDUCED, 0, 2},
    {"reduce", reduce, FROM_ALL_REDUCED, ONLY_ROOT_RECEIVES, 0},
    {"reduce_scatter", reduce_scatter, FROM_ALL_REDUCED, PER_RANK_IN, 1},
    {"scan", scan, FROM_ALL_REDUCED, UP_TO_OWN_RANK, 0},
    {"exscan", exscan, FROM_ALL_REDUCED, BELOW_OWN_RANK, 0},
    {"allgather", allgather, FROM_EACH, PER_RANK_OUT, 1},
    {"alltoall", alltoall, FROM_EACH, PER_RANK_IN | PER_RANK_OUT, 1},
    {"broadcast", broadcast, FROM_ROOT, 0, 0},
    {"gather", gather, FROM_EACH, PER_RANK_OUT | ONLY_ROOT_RECEIVES, 1},
    {"scatter", scatter, FROM_ROOT, PER_RANK_IN, 1},
    {"allgatherv", allgatherv, FROM_EACH, PER_RANK_OUT, 1},
    {"reduce_scatterv", reduce_scatterv, FROM_ALL_REDUCED, PER_RANK_IN, 1},
    {"alltoallv", alltoallv, FROM_EACH, PER_RANK_IN | PER_RANK_OUT, 1},
    {"gatherv", gatherv, FROM_EACH, PER_RANK_OUT | ONLY_ROOT_RECEIVES, 1},
    {"scatterv", scatterv, FROM_ROOT, PER_RANK_IN, 1},
    {"sendrecv", pass_around_ring, FROM_PREVIOUS, 0, 0},
    {"barrier", barrier, NO_DATA, 0, 0},
};

const char *operation_name(int index)
{
    return (size_t)index < COUNT_OF(operations) ? operations[index].name : NULL;
}

const operation *operation_parse(const char *name)
{
    return &operations[parse_choice("the operation", name, operation_name)];
}

void operation_take(const char *word, const operation **taken)
{
    if (*taken)
        FAIL_USAGE("unexpected \"%s\" after the operation %s", word, (*taken)->name);
    *taken = operation_parse(word);
}

double operation_bus_factor(const operation *self, int ranks)
{
    return self->passes ? (double)self->passes * (ranks - 1) / ranks : 1;
}
