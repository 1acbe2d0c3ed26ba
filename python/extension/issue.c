/* Issues operations, alone or as a group. _core.pyi describes a call's fields. */
#include "core.h"

enum { HANDLE, KIND, IN, OUT, COUNT, TYPE, OP, ROOT, STREAM, TABLE, DESCRIPTIONS, FIELD_COUNT };

#define OPERATION(name, operation) operation,
static const char *const operations[] = {KINDS(OPERATION)};

typedef struct {
    PyObject_HEAD tutti_request *request; /* NULL once it has been waited for */
    PyObject *calls;                      /* keeps their handles and arrays alive */
    handle **handles;
    size_t count;
    tutti_status status;
    pid_t process; /* a forked child lacks the thread that would end it */
} request;

int issue_add_kinds(PyObject *module)
{
#define ADD_FAILS(name, operation) PyModule_AddIntMacro(module, name) < 0 ||
    return KINDS(ADD_FAILS) false ? -1 : 0;
}

void describe(tutti_comm *comm, const char *type, const size_t *shape, size_t dimensions)
{
    tutti_describe(comm, *type ? type : NULL, shape, (int)dimensions);
}

static const void *const *own_terms(const call *c)
{
    return (const void *const *)((const size_t *)c->table + tutti_size(c->comm));
}

tutti_status issue_call(const call *c)
{
    for (size_t at = 0; at < c->description_bytes;) {
        const description *next = (const description *)(c->descriptions + at);
        describe(c->comm, next->type, next->shape, next->dimensions);
        at += sizeof *next + next->dimensions * sizeof *next->shape;
    }
    const size_t *counts = c->table;
    switch (c->kind) {
    case ALLREDUCE:
        return tutti_allreduce(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
    case REDUCE:
        return tutti_reduce(c->comm, c->in, c->out, c->count, c->type, c->op, c->root, c->stream);
    case REDUCE_SCATTER:
        return tutti_reduce_scatter(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
    case SCAN:
        return tutti_scan(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
    case EXSCAN:
        return tutti_exscan(c->comm, c->in, c->out, c->count, c->type, c->op, c->stream);
    case ALLGATHER:
        return tutti_allgather(c->comm, c->in, c->out, c->count, c->type, c->stream);
    case ALLTOALL:
        return tutti_alltoall(c->comm, c->in, c->out, c->count, c->type, c->stream);
    case BROADCAST:
        return tutti_broadcast(c->comm, c->in, c->out, c->count, c->type, c->root, c->stream);
    case GATHER:
        return tutti_gather(c->comm, c->in, c->out, c->count, c->type, c->root, c->stream);
    case SCATTER:
        return tutti_scatter(c->comm, c->in, c->out, c->count, c->type, c->root, c->stream);
    case ALLGATHERV:
        return tutti_allgatherv(c->comm, c->in, c->out, counts, NULL, c->type, c->stream);
    case GATHERV:
        return tutti_gatherv(c->comm, c->in, c->count, c->out, counts, NULL, c->type, c->root,
                             c->stream);
    case SCATTERV:
        return tutti_scatterv(c->comm, c->in, counts, NULL, c->out, c->count, c->type, c->root,
                              c->stream);
    case REDUCE_SCATTERV:
        return tutti_reduce_scatterv(c->comm, c->in, c->out, counts, NULL, c->type, c->op,
                                     c->stream);
    case ALLTOALLV:
        return tutti_alltoallv(c->comm, c->in, counts, NULL, c->out, counts + tutti_size(c->comm),
                               NULL, c->type, c->stream);
    case ALLREDUCE_LIST:
        return tutti_allreduce_list(c->comm, c->table, c->count, c->op, c->stream);
    case ALLREDUCE_TERMS:
        return tutti_allreduce_terms(c->comm, own_terms(c), counts, c->out, c->count, c->type,
                                     c->op, c->stream);
    case REDUCE_SCATTER_TERMS:
        return tutti_reduce_scatter_terms(c->comm, own_terms(c), counts, c->out, c->count, c->type,
                                          c->op, c->stream);
    case ACCUMULATOR_ALLREDUCE:
        return tutti_accumulator_allreduce((tutti_accumulator *)c->in, c->out, c->stream);
    case ACCUMULATOR_REDUCE_SCATTER:
        return tutti_accumulator_reduce_scatter((tutti_accumulator *)c->in, c->out, c->stream);
    case SEND:
        return tutti_send(c->comm, c->in, c->count, c->type, c->root, c->stream);
    case RECV:
        return tutti_recv(c->comm, c->out, c->count, c->type, c->root, c->stream);
    case SKIP:
        return tutti_skip(c->comm, operations[c->count]);
    default:
        return tutti_barrier(c->comm, c->stream);
    }
}

void skip_call(handle *owner, int kind)
{
    if (kind == SEND || kind == RECV || !owner->comm)
        return;
    if (owner->issuing) {
        owner->deferred_skips++;
        return;
    }
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    /* tutti_skip blocks if a non-blocking init is still running. */
    unlocked_wait wait = {&owner, 1, true};
    if (wait_begin(&wait))
        Py_XDECREF(wait_end(&wait, tutti_skip(owner->comm, operations[kind])));
    else
        tutti_skip(owner->comm, operations[kind]);
    if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Restore(type, error, trace);
        return;
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(trace);
}

static void skip_tuple(PyObject *tuple)
{
    long kind = PyLong_AsLong(PyTuple_GetItem(tuple, KIND));
    if (kind == SKIP)
        kind = PyLong_AsLong(PyTuple_GetItem(tuple, COUNT));
    skip_call((handle *)PyTuple_GetItem(tuple, HANDLE), (int)kind);
}

PyObject *skip_calls(PyObject *module, PyObject *tuples)
{
    (void)module;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuples); i++)
        skip_tuple(PyTuple_GetItem(tuples, i));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* Of a view or an accumulator. Anything else is only there to be kept alive. */
static void *address_of(PyObject *object)
{
    if (Py_TYPE(object) == accumulator_type)
        return ((accumulator *)object)->native;
    return Py_TYPE(object) == view_type ? ((view *)object)->address : NULL;
}

/* Gives the call's handle, or NULL with an exception. */
static handle *parse(PyObject *tuple, call *c)
{
    PyObject *fields[FIELD_COUNT];
    for (int i = 0; i < FIELD_COUNT; i++)
        if (!(fields[i] = PyTuple_GetItem(tuple, i)))
            return NULL;
    long long numbers[FIELD_COUNT];
    for (int i = KIND; i <= STREAM; i = i == KIND ? COUNT : i + 1)
        if ((numbers[i] = PyLong_AsLongLong(fields[i])) == -1 && PyErr_Occurred())
            return NULL;
    if (numbers[ROOT] != (int)numbers[ROOT])
        return (handle *)raise_error(TUTTI_ERR_ARGUMENT, "%lld is not a rank", numbers[ROOT]);
    handle *owner = handle_of(fields[HANDLE]);
    if (!owner)
        return NULL;
    owner->unchecked |= numbers[KIND] != SKIP && (void *)(intptr_t)numbers[STREAM] != TUTTI_HOST;
    *c = (call){owner->comm,
                (int)numbers[KIND],
                address_of(fields[IN]),
                address_of(fields[OUT]),
                (size_t)numbers[COUNT],
                (tutti_dtype)numbers[TYPE],
                (tutti_op)numbers[OP],
                (int)numbers[ROOT],
                (void *)(intptr_t)numbers[STREAM],
                PyBytes_AsString(fields[TABLE]),
                PyBytes_AsString(fields[DESCRIPTIONS]),
                (size_t)PyBytes_Size(fields[DESCRIPTIONS])};
    return c->table && c->descriptions ? owner : NULL;
}

PyObject *issue_one(PyObject *module, PyObject *tuple)
{
    (void)module;
    call c;
    handle *owner = parse(tuple, &c);
    unlocked_wait wait = {&owner, 1, true};
    if (owner && wait_begin(&wait))
        return wait_end(&wait, issue_call(&c));
    skip_tuple(tuple);
    return NULL;
}

/* As in C, a refused call is left out and the rest run. The last failure is returned, to match
 * tutti_last_error. */
static tutti_status run_group(const call *calls, size_t count, tutti_request **started)
{
    tutti_status status = tutti_group_begin();
    if (status != TUTTI_OK)
        return status;
    for (size_t i = 0; i < count; i++) {
        tutti_status issued = issue_call(&calls[i]);
        status = issued == TUTTI_OK ? status : issued;
    }
    tutti_status ended =
        started && status == TUTTI_OK ? tutti_group_end_async(started) : tutti_group_end();
    return ended == TUTTI_OK ? status : ended;
}

static bool parse_all(request *self, call *calls)
{
    if (!self->handles || !calls)
        return PyErr_NoMemory() != NULL;
    for (size_t i = 0; i < self->count; i++)
        if (!(self->handles[i] = parse(PyTuple_GetItem(self->calls, (Py_ssize_t)i), &calls[i])))
            return false;
    return true;
}

static PyObject *start(request *self, call *calls, bool in_background)
{
    unlocked_wait wait = {self->handles, self->count, true};
    if (!parse_all(self, calls) || !wait_begin(&wait))
        return skip_calls(NULL, self->calls);
    return wait_end(&wait, run_group(calls, self->count, in_background ? &self->request : NULL));
}

PyObject *issue_group(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *tuples;
    int in_background;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyTuple_Type, &tuples, &in_background))
        return NULL;
    request *self = (request *)PyType_GenericAlloc(request_type, 0);
    if (!self)
        return NULL;
    self->calls = Py_NewRef(tuples);
    self->process = process_id;
    self->count = (size_t)PyTuple_Size(tuples);
    self->handles = PyMem_Calloc(self->count, sizeof(handle *));
    call *calls = PyMem_Calloc(self->count, sizeof *calls);
    PyObject *none = start(self, calls, in_background);
    PyMem_Free(calls);
    if (!none)
        Py_CLEAR(self);
    Py_XDECREF(none);
    return (PyObject *)self;
}

static PyObject *request_test(PyObject *object, PyObject *Py_UNUSED(none))
{
    request *self = (request *)object;
    return PyBool_FromLong(!self->request || tutti_test(self->request) != TUTTI_IN_PROGRESS);
}

static PyObject *request_wait(PyObject *object, PyObject *Py_UNUSED(none))
{
    request *self = (request *)object;
    tutti_request *running = self->request;
    if (!running)
        return self->status == TUTTI_OK ? Py_NewRef(Py_None)
                                        : raise_error(self->status, "the group was interrupted");
    self->request = NULL;
    unlocked_wait wait = {self->handles, self->count, false};
    if (wait_begin(&wait))
        return wait_end(&wait, self->status = tutti_wait(running));
    self->request = running;
    return NULL;
}

/* The arrays must outlive their use by the library, so an unfinished request is aborted. */
static void request_free(PyObject *object)
{
    request *self = (request *)object;
    if (self->request && self->process == process_id) {
        bool running = tutti_test(self->request) == TUTTI_IN_PROGRESS;
        for (size_t i = 0; running && i < self->count; i++)
            if (self->handles[i]->comm)
                tutti_abort(self->handles[i]->comm);
        tutti_wait(self->request);
    }
    PyMem_Free(self->handles);
    Py_XDECREF(self->calls);
    free_object(object);
}

static PyMethodDef methods[] = {
    {"test", request_test, METH_NOARGS}, {"wait", request_wait, METH_NOARGS}, {NULL}};

static PyType_Slot slots[] = {{Py_tp_dealloc, request_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec request_spec = {"tutti._core.Request", sizeof(request), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
