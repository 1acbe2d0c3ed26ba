#include "race_operations.h"

#include <string.h>

#include "common/cuda.h"
#include "common/fail.h"

/* An all-to-all as PyTorch makes it. */
static tutti_status send_to_all(const call *c)
{
    size_t part = c->count * tutti_dtype_size(c->type);
    require_ok(tutti_group_begin());
    for (int peer = 0; peer < c->ranks; peer++) {
        size_t at = (size_t)peer * part;
        require_ok(tutti_send(c->comm, (char *)c->in + at, c->count, c->type, peer, c->stream));
        require_ok(tutti_recv(c->comm, (char *)c->out + at, c->count, c->type, peer, c->stream));
    }
    return tutti_group_end();
}

operation race_operation_parse(const char *name)
{
    if (strcmp(name, "sends") == 0)
        return (operation){"sends", send_to_all, FROM_EACH, PER_RANK_IN | PER_RANK_OUT, 1};
    if (strcmp(name, "next") != 0)
        return *operation_parse(name);
    operation next = *operation_parse("sendrecv");
    next.name = "next";
    return next;
}

static tutti_status copy_input(const call *c)
{
    cuda_copy_async(c->out, c->in, c->count * tutti_dtype_size(c->type), c->stream);
    return TUTTI_OK;
}

issue_fn *race_operation_as_copy(const operation *what)
{
    if (strcmp(what->name, "allreduce") != 0)
        FAIL_USAGE("%s is not raced against a copy", what->name);
    return copy_input;
}
