/* The `allreduce` method of the PyTorch backend, for a blocking dist.all_reduce of a plain tensor
 * on the CPU. tutti/torch/_fast_path.py says why, and describes the fields. */
#include "core.h"

#include <structmember.h>

enum { GENERAL, HANDLE, CALLER, ENDED, JOBS, OVERDUE, ACQUIRE, RELEASE, PROFILER, OPS, FIELDS };

typedef struct {
    PyObject_HEAD PyObject *fields[FIELDS];
    pid_t process;
    unsigned long long calls;
} backend_allreduce;

static PyObject *async_name;
static PyObject *op_name;
static PyObject *profiling_name;
static PyObject *zero; /* as the kind ALLREDUCE, and as its root */

_Static_assert(ALLREDUCE == 0, "see `zero`");

static bool is_direct(const backend_allreduce *self)
{
    PyFrameObject *frame = PyEval_GetFrame();
    PyObject *code = frame ? (PyObject *)PyFrame_GetCode(frame) : NULL;
    Py_XDECREF(code);
    return code == self->fields[CALLER];
}

static bool is_free(const backend_allreduce *self)
{
    PyObject *const *fields = self->fields;
    return self->process == process_id && ((handle *)fields[HANDLE])->comm &&
           PyObject_Size(fields[JOBS]) == 0 && PyDict_Size(fields[OVERDUE]) == 0 &&
           PyDict_GetItem(fields[PROFILER], profiling_name) == Py_False;
}

/* The operator's name if the call blocks, or else NULL. */
static PyObject *blocking_op(const backend_allreduce *self, PyObject *options)
{
    PyObject *is_async = PyObject_GetAttr(options, async_name);
    PyObject *op = is_async == Py_False ? PyObject_GetAttr(options, op_name) : NULL;
    PyObject *hash = op ? PyLong_FromSsize_t(PyObject_Hash(op)) : NULL;
    PyObject *name = hash ? PyDict_GetItem(self->fields[OPS], hash) : NULL;
    Py_XDECREF(is_async);
    Py_XDECREF(op);
    Py_XDECREF(hash);
    return name;
}

/* As flat_fast_path, in its turn among the group's calls. */
static PyObject *run_in_turn(const backend_allreduce *self, PyObject *tensor, PyObject *op)
{
    PyObject *acquired = PyObject_CallFunctionObjArgs(self->fields[ACQUIRE], Py_False, NULL);
    if (acquired != Py_True)
        return acquired ? (Py_DECREF(acquired), Py_NewRef(Py_None)) : NULL;
    Py_DECREF(acquired);
    PyObject *arguments[] = {self->fields[HANDLE], zero, tensor, tensor, Py_None, op, zero};
    PyObject *result = flat_fast_path(NULL, arguments, sizeof arguments / sizeof(PyObject *));
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    Py_XDECREF(PyObject_CallNoArgs(self->fields[RELEASE]));
    PyErr_Restore(type, error, trace);
    return result;
}

static PyObject *call_method(PyObject *object, PyObject *arguments, PyObject *keywords)
{
    backend_allreduce *self = (backend_allreduce *)object;
    PyObject *op =
        is_direct(self) && is_free(self) ? blocking_op(self, PyTuple_GetItem(arguments, 1)) : NULL;
    PyObject *result = op ? run_in_turn(self, PyList_GetItem(PyTuple_GetItem(arguments, 0), 0), op)
                          : Py_NewRef(Py_None);
    Py_XDECREF(result);
    if (result == Py_None)
        return PyErr_Occurred() ? NULL : PyObject_Call(self->fields[GENERAL], arguments, keywords);
    self->calls++;
    return result ? Py_NewRef(self->fields[ENDED]) : NULL;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    if (!zero && !((async_name = PyUnicode_InternFromString("asyncOp")) &&
                   (op_name = PyUnicode_InternFromString("reduceOp")) &&
                   (profiling_name = PyUnicode_InternFromString("_is_profiler_enabled")) &&
                   (zero = PyLong_FromLong(0))))
        return NULL;
    if (PyTuple_Size(arguments) != FIELDS)
        return PyErr_Format(PyExc_TypeError, "it takes %d arguments", FIELDS);
    backend_allreduce *self = handle_of(PyTuple_GetItem(arguments, HANDLE))
                                  ? (backend_allreduce *)PyType_GenericAlloc(type, 0)
                                  : NULL;
    if (!self)
        return NULL;
    for (int i = 0; i < FIELDS; i++)
        self->fields[i] = Py_NewRef(PyTuple_GetItem(arguments, i));
    self->process = process_id;
    return (PyObject *)self;
}

/* `general` is a method of the backend, which holds this object. Clearing that breaks the cycle. */
static int traverse(PyObject *object, visitproc visit, void *arg)
{
    for (int i = 0; i < FIELDS; i++)
        Py_VISIT(((backend_allreduce *)object)->fields[i]);
    Py_VISIT(Py_TYPE(object));
    return 0;
}

static void destroy(PyObject *object)
{
    PyObject *type = (PyObject *)Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    for (int i = 0; i < FIELDS; i++)
        Py_XDECREF(((backend_allreduce *)object)->fields[i]);
    PyObject_GC_Del(object);
    Py_DECREF(type);
}

static PyMemberDef members[] = {
    {"calls", T_ULONGLONG, offsetof(backend_allreduce, calls), READONLY}, {NULL}};

static PyType_Slot slots[] = {{Py_tp_new, create},        {Py_tp_call, call_method},
                              {Py_tp_traverse, traverse}, {Py_tp_dealloc, destroy},
                              {Py_tp_members, members},   {0}};

PyType_Spec backend_allreduce_spec = {"tutti._core.BackendAllreduce", sizeof(backend_allreduce), 0,
                                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
