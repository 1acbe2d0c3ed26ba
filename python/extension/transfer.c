/* A send or a receive with a tag. _core.pyi describes the methods. */
#include "core.h"

#include <stdlib.h>
#include <structmember.h>

typedef struct {
    PyObject_HEAD tutti_request *request; /* freed with the object, so that threads can share it */
    handle *owner;
    PyObject *memory; /* a view, or a tensor's storage */
    void *allocated;
    tutti_envelope envelope;
    pid_t process;
} transfer;

PyTypeObject *transfer_type;

/* A call's arguments. Without a buffer, it is a receive of any size. */
typedef struct {
    handle *owner;
    int kind;
    int peer;
    int tag;
    PyObject *memory;
    void *address;
    Py_ssize_t bytes;
    int element;
} transfer_call;

/* Keeps the GIL: it copies little, and no other thread can close the handle meanwhile. */
static PyObject *start(const transfer_call *c, const char *type_name, const size_t *shape,
                       size_t dimensions)
{
    transfer *self = (transfer *)PyType_GenericAlloc(transfer_type, 0);
    if (!self)
        return NULL;
    self->owner = (handle *)Py_NewRef((PyObject *)c->owner);
    self->memory = Py_XNewRef(c->memory);
    self->process = process_id;
    self->envelope = (tutti_envelope){c->peer, c->tag, 0};
    tutti_comm *comm = c->owner->comm;
    tutti_dtype type = native_type(c->element);
    size_t count = (size_t)c->bytes / tutti_dtype_size(type);
    tutti_describe_tagged(*type_name ? type_name : NULL, shape, (int)dimensions);
    tutti_status status;
    if (c->kind == SEND)
        status = tutti_isend(comm, c->address, count, type, c->peer, c->tag, &self->request);
    else if (c->memory)
        status = tutti_irecv(comm, c->address, count, type, c->peer, c->tag, &self->envelope,
                             &self->request);
    else
        status = tutti_irecv_alloc(comm, &self->allocated, c->peer, c->tag, &self->envelope,
                                   &self->request);
    if (status == TUTTI_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return result_of(status, &c->owner, 1);
}

static bool parse_int(PyObject *object, const char *name, int *value)
{
    int overflow;
    long number = PyLong_AsLongAndOverflow(object, &overflow);
    *value = (int)number;
    if (overflow || *value != number)
        raise_error(TUTTI_ERR_ARGUMENT, "%s is %S, which does not fit 32 bits", name, object);
    return !PyErr_Occurred();
}

enum { HANDLE, KIND, DATA, PEER, TAG, DESCRIPTION };

static bool parse(PyObject *const *arguments, Py_ssize_t count, Py_ssize_t due, transfer_call *c)
{
    if (!find_package())
        return false;
    if (count != due)
        return PyErr_Format(PyExc_TypeError, "it takes %zd arguments", due) != NULL;
    return parse_int(arguments[KIND], "kind", &c->kind) &&
           parse_int(arguments[PEER], "peer", &c->peer) &&
           parse_int(arguments[TAG], "tag", &c->tag);
}

PyObject *transfer_view(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    transfer_call c = {.element = TUTTI_U8};
    if (!parse(arguments, count, DESCRIPTION + 1, &c) || !(c.owner = handle_of(arguments[HANDLE])))
        return NULL;
    if (Py_TYPE(arguments[DATA]) == view_type) {
        const view *memory = (view *)(c.memory = arguments[DATA]);
        c.address = memory->address;
        c.bytes = memory->bytes;
        c.element = memory->element;
    }
    const description *described = (const description *)PyBytes_AsString(arguments[DESCRIPTION]);
    return described ? start(&c, described->type, described->shape, described->dimensions) : NULL;
}

PyObject *transfer_tensor(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    transfer_call c = {0};
    if (!parse(arguments, count, TAG + 1, &c))
        return NULL;
    host_array array;
    array.buffer = (Py_buffer){0};
    array.storage = NULL;
    c.element = is_plain_tensor(arguments[DATA]) ? read_plain_tensor(arguments[DATA], &array) : -1;
    c.memory = array.storage;
    c.address = array.buffer.buf;
    c.bytes = array.buffer.len;
    PyObject *result = NULL;
    if (c.element < 0) {
        PyErr_Clear();
        result = Py_NewRef(Py_None);
    } else if ((c.owner = handle_of(arguments[HANDLE]))) {
        result = start(&c, compared_name(c.element), NULL, 0);
    }
    release_array(&array.buffer, array.storage);
    return result;
}

static PyObject *test(PyObject *object, PyObject *Py_UNUSED(none))
{
    tutti_status status = tutti_test(((transfer *)object)->request);
    return status == TUTTI_ERR_ARGUMENT ? result_of(status, NULL, 0)
                                        : PyBool_FromLong(status != TUTTI_IN_PROGRESS);
}

static PyObject *cancel(PyObject *object, PyObject *Py_UNUSED(none))
{
    return result_of(tutti_cancel(((transfer *)object)->request), NULL, 0);
}

static PyObject *release(PyObject *object, PyObject *Py_UNUSED(none))
{
    transfer *self = (transfer *)object;
    if (tutti_test(self->request) != TUTTI_IN_PROGRESS)
        Py_CLEAR(self->memory);
    Py_RETURN_NONE;
}

/* For the main thread: runs signal handlers, whose exception stops the wait. */
static tutti_wait_advice check(void *context)
{
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    PyObject *function = PyErr_CheckSignals() < 0 ? NULL : imported("tutti._threads", "is_alone");
    PyObject *is_alone = function ? PyObject_CallNoArgs(function) : NULL;
    tutti_wait_advice advice = is_alone == Py_True ? TUTTI_WAIT_ALONE : TUTTI_WAIT_ON;
    Py_XDECREF(function);
    Py_XDECREF(is_alone);
    *thread = PyEval_SaveThread();
    return is_alone ? advice : TUTTI_WAIT_STOP;
}

static PyObject *wait_for(PyObject *object, PyObject *arguments)
{
    transfer *self = (transfer *)object;
    PyThreadState *thread;
    tutti_wait_options options = {sizeof options, .check = is_main_thread() ? check : NULL,
                                  .context = &thread};
    if (!PyArg_ParseTuple(arguments, "|ddp", &options.limit, &options.timeout, &options.background))
        return NULL;
    thread = PyEval_SaveThread();
    tutti_status status = tutti_wait_with(self->request, &options);
    PyEval_RestoreThread(thread);
    if (PyErr_Occurred())
        return NULL;
    if (status <= TUTTI_IN_PROGRESS)
        return PyBool_FromLong(status == TUTTI_OK);
    return result_of(status, &self->owner, 1);
}

static int get_buffer(PyObject *object, Py_buffer *buffer, int flags)
{
    transfer *self = (transfer *)object;
    Py_ssize_t bytes = self->allocated ? (Py_ssize_t)self->envelope.bytes : 0;
    return PyBuffer_FillInfo(buffer, object, bytes ? self->allocated : "", bytes, true, flags);
}

/* The memory must outlive its use by the library, so an unfinished request is aborted. */
static void transfer_free(PyObject *object)
{
    transfer *self = (transfer *)object;
    if (self->request && self->process == process_id) {
        tutti_cancel(self->request);
        if (tutti_test(self->request) == TUTTI_IN_PROGRESS && self->owner->comm)
            tutti_abort(self->owner->comm);
        tutti_wait(self->request);
        free(self->allocated);
    }
    Py_XDECREF(self->memory);
    Py_XDECREF((PyObject *)self->owner);
    free_object(object);
}

static PyMethodDef methods[] = {{"test", test, METH_NOARGS},
                                {"wait", wait_for, METH_VARARGS},
                                {"cancel", cancel, METH_NOARGS},
                                {"release", release, METH_NOARGS},
                                {NULL}};

static PyMemberDef members[] = {{"peer", T_INT, offsetof(transfer, envelope.source), READONLY},
                                {"tag", T_INT, offsetof(transfer, envelope.tag), READONLY},
                                {"bytes", T_PYSSIZET, offsetof(transfer, envelope.bytes), READONLY},
                                {NULL}};

static PyType_Slot slots[] = {{Py_tp_dealloc, transfer_free},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {Py_bf_getbuffer, get_buffer},
                              {0}};

PyType_Spec transfer_spec = {"tutti._core.Transfer", sizeof(transfer), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
