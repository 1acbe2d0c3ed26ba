/* Finds a PyTorch tensor's memory for the fast path, with the checks of _Torch.view in _arrays.py.
 */
#include "core.h"

enum { IS_CPU, IS_NEG, IS_CONJ, UNTYPED_STORAGE, DATA_PTR, NBYTES, NAME_COUNT };

static PyObject *tensor_type;
static PyObject *to_dlpack;
static PyObject *names[NAME_COUNT];

/* Uses PyTorch only if the program has already imported it. */
static void find_torch(void)
{
    static const char *const texts[NAME_COUNT] = {"is_cpu",          "is_neg",   "is_conj",
                                                  "untyped_storage", "data_ptr", "nbytes"};
    if (!PyDict_GetItemString(PyImport_GetModuleDict(), "torch.utils.dlpack"))
        return;
    bool found = (to_dlpack = imported("torch.utils.dlpack", "to_dlpack")) != NULL;
    for (int i = 0; found && i < NAME_COUNT; i++)
        found = (names[i] = PyUnicode_InternFromString(texts[i])) != NULL;
    tensor_type = found ? imported("torch", "Tensor") : NULL;
}

bool is_plain_tensor(PyObject *object)
{
    if (!tensor_type)
        find_torch();
    return (PyObject *)Py_TYPE(object) == tensor_type;
}

static PyObject *call_method(PyObject *object, int name)
{
    return PyObject_CallMethodObjArgs(object, names[name], NULL);
}

/* Takes over the reference to `value`, which may be NULL. */
static bool is(PyObject *value, const PyObject *expected)
{
    Py_XDECREF(value);
    return value == expected;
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
static bool lies_in_storage(PyObject *tensor, const Py_buffer *buffer)
{
    PyObject *storage = call_method(tensor, UNTYPED_STORAGE);
    size_t start = storage ? number_from(storage, DATA_PTR) : 0;
    size_t bytes = start ? number_from(storage, NBYTES) : 0;
    Py_XDECREF(storage);
    size_t address = (size_t)buffer->buf;
    return bytes > 0 && address >= start && address + (size_t)buffer->len <= start + bytes;
}

int tensor_get_buffer(PyObject *tensor, Py_buffer *buffer, PyObject **owner)
{
    if (!is(PyObject_GetAttr(tensor, names[IS_CPU]), Py_True) ||
        !is(call_method(tensor, IS_NEG), Py_False) || !is(call_method(tensor, IS_CONJ), Py_False))
        return -1;
    *owner = PyObject_CallFunctionObjArgs(to_dlpack, tensor, NULL);
    int element = *owner ? read_host_capsule(*owner, buffer) : -1;
    if (element < 0 || !lies_in_storage(tensor, buffer))
        return -1;
    buffer->obj = Py_NewRef(tensor);
    return element;
}
