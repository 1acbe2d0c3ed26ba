/* Finds a PyTorch tensor's memory for the fast path, with the checks of _Torch.view in _arrays.py.
 */
#include "core.h"

enum { IS_NEG, IS_CONJ, UNTYPED_STORAGE, DATA_PTR, NBYTES, METHOD_COUNT };

static PyObject *tensor_type;
static PyObject *parameter_type;
static PyObject *empty_like;
static const dlpack_exchange_api *exchange_api;
static PyObject *methods[METHOD_COUNT]; /* unbound, which saves a look-up in each call */

static bool find_methods(PyObject *tensor, PyObject *storage)
{
    static const char *const names[METHOD_COUNT] = {"is_neg", "is_conj", "untyped_storage",
                                                    "data_ptr", "nbytes"};
    for (int i = 0; i < METHOD_COUNT; i++)
        if (!(methods[i] = PyObject_GetAttrString(i < DATA_PTR ? tensor : storage, names[i])))
            return false;
    return true;
}

/* The table lives as long as the process. */
static bool find_exchange_api(PyObject *tensor)
{
    PyObject *capsule = PyObject_GetAttrString(tensor, "__dlpack_c_exchange_api__");
    exchange_api = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    return exchange_api && exchange_api->major == 1 && exchange_api->export_borrowed;
}

/* Uses PyTorch only if the program has already imported it. */
static void find_torch(void)
{
    if (!PyDict_GetItemString(PyImport_GetModuleDict(), "torch.nn.parameter"))
        return;
    PyObject *tensor = imported("torch", "Tensor");
    PyObject *storage = tensor ? imported("torch", "UntypedStorage") : NULL;
    if (storage && find_exchange_api(tensor) && find_methods(tensor, storage) &&
        (empty_like = imported("torch", "empty_like")) &&
        (parameter_type = imported("torch.nn.parameter", "Parameter")))
        tensor_type = Py_NewRef(tensor);
    Py_XDECREF(tensor);
    Py_XDECREF(storage);
}

bool is_plain_tensor(PyObject *object)
{
    if (!tensor_type)
        find_torch();
    PyObject *type = (PyObject *)Py_TYPE(object);
    return type == tensor_type || type == parameter_type;
}

static PyObject *call_method(PyObject *object, int method)
{
    return PyObject_CallFunctionObjArgs(methods[method], object, NULL);
}

static bool is_false(PyObject *tensor, int method)
{
    PyObject *value = call_method(tensor, method);
    Py_XDECREF(value);
    return value == Py_False;
}

/* 0 after an error. */
static size_t number_from(PyObject *storage, int method)
{
    PyObject *number = call_method(storage, method);
    size_t value = number ? PyLong_AsSize_t(number) : 0;
    Py_XDECREF(number);
    return PyErr_Occurred() ? 0 : value;
}

/* PyTorch exports a tensor without asking whether its storage has been resized. */
static bool lies_in(PyObject *storage, const Py_buffer *buffer)
{
    size_t start = number_from(storage, DATA_PTR);
    size_t bytes = start ? number_from(storage, NBYTES) : 0;
    size_t address = (size_t)buffer->buf;
    return bytes > 0 && address >= start && address + (size_t)buffer->len <= start + bytes;
}

int read_plain_tensor(PyObject *tensor, host_array *array)
{
    dlpack_tensor exported;
    if (exchange_api->export_borrowed(tensor, &exported) != 0 ||
        exported.device_kind != DLPACK_HOST || exported.dimensions > MAX_AXES)
        return -1;
    Py_buffer *buffer = &array->buffer;
    int element = read_host_tensor(&exported, buffer);
    if (element < 0)
        return -1;
    /* The calls below may let another thread run, which could reshape the tensor. */
    for (int axis = 0; axis < buffer->ndim; axis++)
        array->lengths[axis] = buffer->shape[axis];
    buffer->shape = array->lengths;
    buffer->obj = Py_NewRef(tensor);
    bool usable = is_false(tensor, IS_NEG) &&
                  (exported.family != DLPACK_COMPLEX || is_false(tensor, IS_CONJ)) &&
                  (array->storage = call_method(tensor, UNTYPED_STORAGE)) &&
                  lies_in(array->storage, buffer);
    return usable ? element : -1;
}

PyObject *tensor_like(PyObject *tensor)
{
    return PyObject_CallFunctionObjArgs(empty_like, tensor, NULL);
}
