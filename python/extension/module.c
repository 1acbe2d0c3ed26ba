/* The module, its errors, and the functions that need no communicator. */
#include "core.h"

PyTypeObject *view_type;
PyTypeObject *handle_type;
PyTypeObject *request_type;
static PyTypeObject *backend_allreduce_type;
static PyObject *errors; /* the module tutti._errors */

/* Takes over `message` and `ranks`, either of which may be NULL after an exception. */
static PyObject *raise_with_ranks(tutti_status status, PyObject *message, PyObject *ranks,
                                  PyObject *global_ranks)
{
    PyObject *error = message && ranks
                          ? PyObject_CallMethod(errors, "from_status", "iOOO", status, message,
                                                ranks, global_ranks ? global_ranks : Py_None)
                          : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(message);
    Py_XDECREF(ranks);
    return NULL;
}

PyObject *raise_error(tutti_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    return raise_with_ranks(status, message, PyBytes_FromString(""), NULL);
}

/* As the bytes of an array of ints. */
static PyObject *faulty_ranks(const tutti_comm *comm)
{
    int count = tutti_faulty_ranks(comm, NULL, 0);
    PyObject *ranks = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(int));
    if (ranks)
        tutti_faulty_ranks(comm, (int *)PyBytes_AsString(ranks), count);
    return ranks;
}

PyObject *result_of(tutti_status status, handle *const *handles, size_t count)
{
    if (status <= TUTTI_IN_PROGRESS)
        return Py_NewRef(Py_None);
    PyObject *message = PyUnicode_FromFormat("%s", tutti_last_error());
    const handle *failed = NULL;
    bool lasts = status != TUTTI_ERR_ARGUMENT && status != TUTTI_ERR_UNSUPPORTED;
    for (size_t i = 0; lasts && i < count; i++) {
        handles[i]->unchecked = false;
        if (!failed && tutti_faulty_ranks(handles[i]->comm, NULL, 0) > 0)
            failed = handles[i];
    }
    return raise_with_ranks(status, message, faulty_ranks(failed ? failed->comm : NULL),
                            failed ? failed->global_ranks : NULL);
}

PyObject *imported(const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *object = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return object;
}

void free_object(PyObject *self)
{
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* Any of these may wait for the network or for the GPU. */
#define WITHOUT_GIL(status, function_call)                                                         \
    do {                                                                                           \
        PyThreadState *thread = PyEval_SaveThread();                                               \
        (status) = (function_call);                                                                \
        PyEval_RestoreThread(thread);                                                              \
        if ((status) != TUTTI_OK)                                                                  \
            return result_of(status, NULL, 0);                                                     \
    } while (0)

static PyObject *create_id(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    tutti_id id;
    tutti_status status;
    WITHOUT_GIL(status, tutti_id_create(&id));
    return PyBytes_FromStringAndSize((char *)id.bytes, sizeof id.bytes);
}

static PyObject *require_key(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *given;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "y#", &given, &bytes))
        return NULL;
    tutti_id id;
    if (bytes != sizeof id)
        return raise_error(TUTTI_ERR_ARGUMENT, "an id has %zu bytes, but this one has %zd",
                           sizeof id, bytes);
    memcpy(&id, given, sizeof id);
    tutti_status status;
    WITHOUT_GIL(status, tutti_id_require_key(&id));
    return PyBytes_FromStringAndSize((char *)id.bytes, sizeof id.bytes);
}

static PyObject *launcher(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    int size, local_rank;
    const char *name = tutti_launcher(&size, &local_rank);
    return Py_BuildValue("zii", name, size, local_rank);
}

static PyObject *check_gpu(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    tutti_status status;
    WITHOUT_GIL(status, tutti_gpu_support());
    return Py_NewRef(Py_None);
}

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_ssize_t bytes;
    int on_gpu;
    if (!PyArg_ParseTuple(arguments, "np", &bytes, &on_gpu))
        return NULL;
    void *memory;
    tutti_status status;
    WITHOUT_GIL(status,
                tutti_alloc(&memory, (size_t)bytes, on_gpu ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST));
    return PyLong_FromVoidPtr(memory);
}

static PyObject *release(PyObject *address, tutti_status (*function)(void *))
{
    void *memory = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return NULL;
    tutti_status status;
    WITHOUT_GIL(status, function(memory));
    return Py_NewRef(Py_None);
}

static PyObject *free_memory(PyObject *Py_UNUSED(module), PyObject *address)
{
    return release(address, tutti_free);
}

static tutti_status deregister_address(void *memory)
{
    return tutti_deregister(memory);
}

static PyObject *deregister(PyObject *Py_UNUSED(module), PyObject *address)
{
    return release(address, deregister_address);
}

static PyObject *register_view(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const view *memory;
    if (!PyArg_ParseTuple(arguments, "O!", view_type, &memory))
        return NULL;
    tutti_status status;
    WITHOUT_GIL(status, tutti_register(memory->address, (size_t)memory->bytes));
    return Py_NewRef(Py_None);
}

static PyObject *create_premul_sum(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const view *scalar;
    if (!PyArg_ParseTuple(arguments, "O!", view_type, &scalar))
        return NULL;
    tutti_memory where =
        scalar->stream == (intptr_t)TUTTI_HOST ? TUTTI_MEMORY_HOST : TUTTI_MEMORY_GPU;
    tutti_op op;
    tutti_status status =
        tutti_op_create_premul_sum(&op, scalar->address, (tutti_dtype)scalar->element, where);
    return status == TUTTI_OK ? PyLong_FromLong(op) : result_of(status, NULL, 0);
}

static PyObject *destroy_operator(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int op;
    return PyArg_ParseTuple(arguments, "i", &op)
               ? result_of(tutti_op_destroy((tutti_op)op), NULL, 0)
               : NULL;
}

static PyMethodDef functions[] = {
    {"view", (PyCFunction)(void (*)(void))view_create, METH_FASTCALL},
    {"fast_path", (PyCFunction)(void (*)(void))fast_path, METH_FASTCALL},
    {"flat_fast_path", (PyCFunction)(void (*)(void))flat_fast_path, METH_FASTCALL},
    {"transfer", (PyCFunction)(void (*)(void))transfer_view, METH_FASTCALL},
    {"transfer_tensor", (PyCFunction)(void (*)(void))transfer_tensor, METH_FASTCALL},
    {"issue", issue_one, METH_O},
    {"issue_group", issue_group, METH_VARARGS},
    {"plain_bytes", plain_bytes, METH_O},
    {"issue_parts", issue_parts, METH_VARARGS},
    {"skip_calls", skip_calls, METH_O},
    {"create_id", create_id, METH_NOARGS},
    {"require_key", require_key, METH_VARARGS},
    {"launcher", launcher, METH_NOARGS},
    {"check_gpu", check_gpu, METH_NOARGS},
    {"allocate", allocate, METH_VARARGS},
    {"free", free_memory, METH_O},
    {"register", register_view, METH_VARARGS},
    {"deregister", deregister, METH_O},
    {"create_premul_sum", create_premul_sum, METH_VARARGS},
    {"destroy_operator", destroy_operator, METH_VARARGS},
    {NULL},
};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tutti._core", NULL, -1, functions};
    errors = PyImport_ImportModule("tutti._errors");
    PyObject *module = errors ? PyModule_Create(&definition) : NULL;
    if (module && add_type(module, &view_spec, &view_type) &&
        add_type(module, &handle_spec, &handle_type) &&
        add_type(module, &backend_allreduce_spec, &backend_allreduce_type) &&
        add_type(module, &accumulator_spec, &accumulator_type) &&
        add_type(module, &transfer_spec, &transfer_type) &&
        add_type(module, &request_spec, &request_type) && issue_add_kinds(module) == 0 &&
        PyModule_AddIntConstant(module, "MAX_TERMS", TUTTI_MAX_TERMS) == 0 &&
        PyModule_AddIntConstant(module, "VERSION", tutti_version()) == 0 && wait_setup() == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
