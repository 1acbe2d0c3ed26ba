/* For the PyTorch backend: calls on the host that address its tensors where they lie. */
#include "core.h"

PyObject *plain_bytes(PyObject *Py_UNUSED(module), PyObject *tensor)
{
    host_array array;
    array.buffer.obj = array.storage = NULL;
    bool is_plain = is_plain_tensor(tensor) && read_plain_tensor(tensor, &array) >= 0;
    Py_ssize_t bytes = is_plain ? array.buffer.len : 0;
    PyErr_Clear();
    release_array(&array.buffer, array.storage);
    return PyLong_FromSsize_t(bytes);
}

/* One side of a call: a part for each rank, or this rank's alone, or none. */
typedef struct {
    void *lowest;
    const size_t *counts;
    const size_t *offsets;
} parts;

/* A converter for PyArg_ParseTuple. _core.pyi has the form. */
static int read_parts(PyObject *pair, void *result)
{
    unsigned long lowest;
    const char *table;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(pair, "ky#", &lowest, &table, &bytes))
        return 0;
    const size_t *counts = (const size_t *)table;
    *(parts *)result = (parts){(void *)lowest, counts, counts + (size_t)bytes / sizeof *counts / 2};
    return 1;
}

static tutti_status issue(const call *c, const parts *in, const parts *out)
{
    switch (c->kind) {
    case ALLGATHERV:
        return tutti_allgatherv(c->comm, in->lowest, out->lowest, out->counts, out->offsets,
                                c->type, TUTTI_HOST);
    case REDUCE_SCATTERV:
        return tutti_reduce_scatterv(c->comm, in->lowest, out->lowest, in->counts, in->offsets,
                                     c->type, c->op, TUTTI_HOST);
    case GATHER:
        return tutti_gatherv(c->comm, in->lowest, in->counts[0], out->lowest, out->counts,
                             out->offsets, c->type, c->root, TUTTI_HOST);
    case SCATTER:
        return tutti_scatterv(c->comm, in->lowest, in->counts, in->offsets, out->lowest,
                              out->counts[0], c->type, c->root, TUTTI_HOST);
    default:
        return tutti_alltoallv(c->comm, in->lowest, in->counts, in->offsets, out->lowest,
                               out->counts, out->offsets, c->type, TUTTI_HOST);
    }
}

PyObject *issue_parts(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *object;
    call c;
    parts in, out;
    int type, op;
    const char *type_name;
    if (!PyArg_ParseTuple(arguments, "OiO&O&iyii", &object, &c.kind, read_parts, &in, read_parts,
                          &out, &type, &type_name, &op, &c.root))
        return NULL;
    handle *owner = handle_of(object);
    if (!owner)
        return NULL;
    c.comm = owner->comm;
    c.type = (tutti_dtype)type;
    c.op = (tutti_op)op;
    unlocked_wait wait = {&owner, 1, true};
    if (!wait_begin(&wait)) {
        skip_call(owner, c.kind);
        return NULL;
    }
    describe(c.comm, type_name, NULL, 0);
    return wait_end(&wait, issue(&c, &in, &out));
}
