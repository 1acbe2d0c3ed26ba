/* The local calls of an accumulator. Its collectives are issued like any other. */
#include "core.h"

PyTypeObject *accumulator_type;

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    Py_ssize_t count;
    int dtype, op, on_gpu;
    if (!PyArg_ParseTuple(arguments, "niip", &count, &dtype, &op, &on_gpu))
        return NULL;
    accumulator *self = (accumulator *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    tutti_status status =
        tutti_accumulator_create(&self->native, (size_t)count, (tutti_dtype)dtype, (tutti_op)op,
                                 on_gpu ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST);
    if (status == TUTTI_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return result_of(status, NULL, 0);
}

static PyObject *begin(PyObject *object, PyObject *arguments)
{
    PyObject *comm;
    const size_t *terms;
    Py_ssize_t bytes;
    handle *owner =
        PyArg_ParseTuple(arguments, "Oy#", &comm, &terms, &bytes) ? handle_of(comm) : NULL;
    unlocked_wait wait = {&owner, 1, true};
    if (!owner || !wait_begin(&wait))
        return NULL;
    return wait_end(&wait,
                    tutti_accumulator_begin(((accumulator *)object)->native, owner->comm, terms));
}

/* The handle is that of `begin`, which must stay open meanwhile. */
static PyObject *add(PyObject *object, PyObject *arguments)
{
    PyObject *comm;
    const view *term;
    handle *owner =
        PyArg_ParseTuple(arguments, "OO!", &comm, view_type, &term) ? handle_of(comm) : NULL;
    unlocked_wait wait = {&owner, 1, true};
    if (!owner || !wait_begin(&wait))
        return NULL;
    return wait_end(&wait, tutti_accumulator_add(((accumulator *)object)->native, term->address,
                                                 (void *)(intptr_t)term->stream));
}

/* Freeing GPU memory waits for the kernels that use it. */
static void destroy(PyObject *object)
{
    PyThreadState *thread = PyEval_SaveThread();
    tutti_accumulator_destroy(((accumulator *)object)->native);
    PyEval_RestoreThread(thread);
    free_object(object);
}

static PyMethodDef methods[] = {{"begin", begin, METH_VARARGS}, {"add", add, METH_VARARGS}, {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};

PyType_Spec accumulator_spec = {"tutti._core.Accumulator", sizeof(accumulator), 0,
                                Py_TPFLAGS_DEFAULT, slots};
