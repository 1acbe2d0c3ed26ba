/* The fast path: a fixed-size call on plain NumPy arrays or PyTorch tensors on the CPU, without
 * any Python code. It never reports a bad argument: anything unusual falls back to _operations.py,
 * which has the checks and messages. */
#include "core.h"

enum { HANDLE, KIND, DATA, OUT, STREAM, OP, ROOT, ARGUMENT_COUNT };
/* The fields of _elements.Element. */
enum { ELEMENT_NATIVE = 1, ELEMENT_OPS = 3, ELEMENT_COMPARED };

static PyObject *ndarray;
static PyObject *empty; /* numpy.empty */
static PyObject *elements;
static PyObject *this_thread;
static PyObject *group_name;
static PyObject *dtype_name;
static PyObject *new_empty_name;

typedef struct {
    host_array data;
    host_array out;
    bool flat; /* each array counts as having one axis */
    int element;
    const char *type_name; /* as the ranks compare it */
    call call;
} fast_call;

typedef struct {
    int axes;
    Py_ssize_t lengths[MAX_AXES + 1];
} shape;

bool find_package(void)
{
    if (this_thread)
        return true;
    return (elements = imported("tutti._elements", "ELEMENTS")) &&
           (group_name = PyUnicode_InternFromString("group")) &&
           (dtype_name = PyUnicode_InternFromString("dtype")) &&
           (new_empty_name = PyUnicode_InternFromString("new_empty")) &&
           (this_thread = imported("tutti._groups", "this_thread"));
}

/* Uses NumPy only if the program has already imported it. */
static bool is_ndarray(PyObject *object)
{
    PyObject *numpy = ndarray ? NULL : PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
    if (numpy && !((empty = PyObject_GetAttrString(numpy, "empty")) &&
                   (ndarray = PyObject_GetAttrString(numpy, "ndarray"))))
        PyErr_Clear(); /* it is still being imported */
    return (PyObject *)Py_TYPE(object) == ndarray;
}

static bool is_in_group(void)
{
    PyObject *group = PyObject_GetAttr(this_thread, group_name);
    Py_XDECREF(group);
    return group != Py_None;
}

/* Gives the array's element, or -1. */
static int take(PyObject *object, host_array *array, bool written, bool flat)
{
    Py_buffer *buffer = &array->buffer;
    int element = -1;
    if (is_ndarray(object)) {
        int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (written ? PyBUF_WRITABLE : 0);
        element = PyObject_GetBuffer(object, buffer, flags) < 0 ? -1 : element_of(buffer);
    } else if (is_plain_tensor(object)) {
        element = read_plain_tensor(object, array);
    }
    if (element >= 0 && flat) {
        array->lengths[0] = buffer->len / buffer->itemsize;
        buffer->shape = array->lengths;
        buffer->ndim = 1;
    }
    return element;
}

/* Gives the bytes that the call counts, or -1 if the first axis does not divide. */
static Py_ssize_t find_result(int kind, const Py_buffer *data, int ranks, shape *result)
{
    bool stacks = kind == ALLGATHER || kind == GATHER;
    result->axes = data->ndim + stacks;
    result->lengths[0] = ranks;
    for (int axis = 0; axis < data->ndim; axis++)
        result->lengths[axis + stacks] = data->shape[axis];
    if (kind != ALLTOALL && kind != REDUCE_SCATTER && kind != SCATTER)
        return data->len;
    if (data->ndim == 0 || data->shape[0] % ranks != 0)
        return -1;
    if (kind != ALLTOALL)
        result->lengths[0] /= ranks;
    return data->len / ranks;
}

static bool has_lengths(const Py_buffer *buffer, const Py_ssize_t *lengths, int axes)
{
    bool equal = buffer->ndim == axes;
    for (int axis = 0; equal && axis < axes; axis++)
        equal = buffer->shape[axis] == lengths[axis];
    return equal;
}

/* A result that stacks or divides may also have its first two axes joined. */
static bool fits(const Py_buffer *out, int kind, shape *result)
{
    if (has_lengths(out, result->lengths, result->axes))
        return true;
    bool stacks = kind == ALLGATHER || kind == GATHER;
    bool divides = kind == REDUCE_SCATTER || kind == SCATTER;
    if (stacks && result->axes > 1)
        result->lengths[1] *= result->lengths[0];
    else if (!divides || result->lengths[0] != 1)
        return false;
    return has_lengths(out, result->lengths + 1, result->axes - 1);
}

static PyObject *new_array(PyObject *like, const shape *result)
{
    PyObject *lengths = PyTuple_New(result->axes);
    for (int axis = 0; lengths && axis < result->axes; axis++) {
        PyObject *length = PyLong_FromSsize_t(result->lengths[axis]);
        if (!length || PyTuple_SetItem(lengths, axis, length) < 0)
            Py_CLEAR(lengths);
    }
    PyObject *array = NULL;
    if (lengths && is_ndarray(like)) {
        PyObject *dtype = PyObject_GetAttr(like, dtype_name);
        array = dtype ? PyObject_CallFunctionObjArgs(empty, lengths, dtype, NULL) : NULL;
        Py_XDECREF(dtype);
    } else if (lengths) {
        array = PyObject_CallMethodObjArgs(like, new_empty_name, lengths, NULL);
    }
    Py_XDECREF(lengths);
    return array;
}

static bool take_out(fast_call *a, PyObject *data, PyObject *out, shape *result)
{
    if (out != Py_None)
        return take(out, &a->out, true, a->flat) == a->element &&
               fits(&a->out.buffer, a->call.kind, result);
    /* PyTorch takes far longer to parse a shape than to copy one. */
    bool alike =
        a->data.storage && !a->flat && has_lengths(&a->data.buffer, result->lengths, result->axes);
    PyObject *array = alike ? tensor_like(data) : new_array(data, result);
    bool taken =
        array && (a->data.storage ? take(array, &a->out, true, false) == a->element
                                  : PyObject_GetBuffer(array, &a->out.buffer, PyBUF_CONTIG) == 0);
    Py_XDECREF(array);
    return taken;
}

static PyObject *field_of(int element, int field)
{
    return PyTuple_GetItem(PyList_GetItem(elements, element), field);
}

tutti_dtype native_type(int element)
{
    return (tutti_dtype)PyLong_AsLong(field_of(element, ELEMENT_NATIVE));
}

const char *compared_name(int element)
{
    return PyBytes_AsString(field_of(element, ELEMENT_COMPARED));
}

static bool set_arithmetic(fast_call *a, PyObject *op, Py_ssize_t bytes)
{
    PyObject *code = PyDict_GetItem(field_of(a->element, ELEMENT_OPS), op);
    if (!code)
        return false;
    a->type_name = compared_name(a->element);
    a->call.op = (tutti_op)PyLong_AsLong(code);
    a->call.type = native_type(a->element);
    a->call.count = (size_t)bytes / tutti_dtype_size(a->call.type);
    return true;
}

static bool gets_result(int kind, int rank, int root)
{
    if (kind == REDUCE || kind == GATHER)
        return rank == root;
    return kind == EXSCAN ? rank > 0 : kind != SEND;
}

static bool prepare(fast_call *a, const handle *owner, PyObject *const *arguments)
{
    long root = PyLong_AsLong(arguments[ROOT]);
    int kind = (int)PyLong_AsLong(arguments[KIND]);
    int ranks = tutti_size(owner->comm);
    if (root < 0 || root >= ranks)
        return false;
    a->call = (call){.comm = owner->comm, .kind = kind, .root = (int)root, .stream = TUTTI_HOST};
    bool is_root = tutti_rank(owner->comm) == root;
    bool has_result = gets_result(kind, tutti_rank(owner->comm), (int)root);
    bool has_data = kind != RECV && (kind != SCATTER || is_root || arguments[OUT] == Py_None);
    PyObject *data = arguments[has_data ? DATA : OUT];
    bool in_place = has_result && data == arguments[OUT];
    if ((a->element = take(data, &a->data, in_place, a->flat)) < 0)
        return false;
    if (a->data.buffer.ndim > MAX_AXES)
        return false;
    a->call.in = a->call.out = a->data.buffer.buf;
    if (!has_data)
        return set_arithmetic(a, arguments[OP], a->data.buffer.len);

    shape result;
    Py_ssize_t bytes = find_result(kind, &a->data.buffer, ranks, &result);
    if (bytes < 0 || !set_arithmetic(a, arguments[OP], bytes))
        return false;
    if (in_place)
        return fits(&a->data.buffer, kind, &result);
    if (has_result && !take_out(a, data, arguments[OUT], &result))
        return false;
    a->call.out = has_result ? a->out.buffer.buf : NULL;
    return true;
}

/* A scatter's ranks compare only the shape of one share, ignoring leading axes of length 1. */
static void describe_array(const fast_call *a)
{
    bool scatters = a->call.kind == SCATTER;
    const Py_buffer *array = scatters && a->out.buffer.obj ? &a->out.buffer : &a->data.buffer;
    const size_t *lengths = (const size_t *)array->shape;
    size_t axes = (size_t)array->ndim;
    for (; scatters && axes > 0 && *lengths == 1; axes--)
        lengths++;
    describe(a->call.comm, a->type_name, lengths, axes);
}

static PyObject *run(fast_call *a, handle *owner)
{
    unlocked_wait wait = {&owner, 1, true};
    if (!wait_begin(&wait)) {
        skip_call(owner, a->call.kind);
        return NULL;
    }
    describe_array(a);
    PyObject *none = wait_end(&wait, issue_call(&a->call));
    Py_XDECREF(none);
    return none ? Py_NewRef(a->out.buffer.obj ? a->out.buffer.obj : a->data.buffer.obj) : NULL;
}

static PyObject *try_call(PyObject *const *arguments, Py_ssize_t count, bool flat)
{
    if (count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_TypeError, "fast_path takes %d arguments", ARGUMENT_COUNT);
    handle *owner = handle_of(arguments[HANDLE]);
    if (!owner)
        return NULL;
    fast_call a;
    a.data.buffer.obj = a.out.buffer.obj = a.data.storage = a.out.storage = NULL;
    a.flat = flat;
    /* Making an array may let another thread run, which must not close the handle. */
    owner->waits++;
    bool accepted = arguments[STREAM] == Py_None && find_package() && !is_in_group() &&
                    prepare(&a, owner, arguments);
    owner->waits--;
    if (!accepted)
        PyErr_Clear();
    PyObject *result = accepted ? run(&a, owner) : Py_NewRef(Py_None);
    release_array(&a.data.buffer, a.data.storage);
    release_array(&a.out.buffer, a.out.storage);
    return result;
}

PyObject *fast_path(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    return try_call(arguments, count, false);
}

PyObject *flat_fast_path(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    return try_call(arguments, count, true);
}
