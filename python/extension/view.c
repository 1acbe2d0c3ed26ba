/* Finds an array's memory, through the buffer protocol or in a DLPack capsule. */
#include "core.h"

#include <structmember.h>

/* The tutti_dtypes in their order, and then the types that are sent as one of them. */
static const struct {
    int family;
    Py_ssize_t bytes;
} elements[] = {
    {DLPACK_INT, 1},     {DLPACK_UINT, 1},     {DLPACK_INT, 2},   {DLPACK_UINT, 2},
    {DLPACK_INT, 4},     {DLPACK_UINT, 4},     {DLPACK_INT, 8},   {DLPACK_UINT, 8},
    {DLPACK_FLOAT, 2},   {DLPACK_BFLOAT, 2},   {DLPACK_FLOAT, 4}, {DLPACK_FLOAT, 8},
    {DLPACK_E4M3FN, 1},  {DLPACK_E5M2, 1},     {DLPACK_BOOL, 1},  {DLPACK_COMPLEX, 4},
    {DLPACK_COMPLEX, 8}, {DLPACK_COMPLEX, 16},
};

static int find_element(int family, Py_ssize_t bytes)
{
    for (size_t i = 0; i < sizeof elements / sizeof *elements; i++)
        if (elements[i].family == family && elements[i].bytes == bytes)
            return (int)i;
    return -1;
}

/* For a format of the struct module that has one number in this machine's byte order. */
static int family_of(const char *format)
{
    if (*format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>'))
        format++;
    if (format[0] == 'Z')
        return strlen(format) == 2 && strchr("efd", format[1]) ? DLPACK_COMPLEX : -1;
    if (strlen(format) != 1)
        return -1;
    return strchr("efd", *format)       ? DLPACK_FLOAT
           : strchr("bhilqn", *format)  ? DLPACK_INT
           : strchr("BHILQNc", *format) ? DLPACK_UINT
           : strchr("FD", *format)      ? DLPACK_COMPLEX
           : *format == '?'             ? DLPACK_BOOL
                                        : -1;
}

int element_of(const Py_buffer *buffer)
{
    const char *format = buffer->format ? buffer->format : "B";
    /* ctypes gives a union of any size the format of one byte. */
    bool is_union = *format == 'B' && buffer->itemsize != 1;
    return is_union ? -1 : find_element(family_of(format), buffer->itemsize);
}

static bool refuse(const char *format, PyObject *name)
{
    return raise_error(TUTTI_ERR_ARGUMENT, format, name) != NULL;
}

#define READ_ONLY "%S is read-only, so it cannot take a result"
#define STRIDED "%S is not contiguous in C order; pass a contiguous copy"

static bool read_buffer(view *self, PyObject *array, PyObject *name, bool written)
{
    Py_buffer *buffer = &self->buffer;
    if (PyObject_GetBuffer(array, buffer, PyBUF_RECORDS_RO) < 0)
        return false;
    self->element = element_of(buffer);
    self->itemsize = buffer->itemsize;
    if (written && buffer->readonly)
        return refuse(READ_ONLY, name);
    if (!PyBuffer_IsContiguous(buffer, 'C'))
        return refuse(STRIDED, name);
    self->address = buffer->buf;
    self->bytes = buffer->len;
    self->dimensions = buffer->ndim;
    return true;
}

/* The number of elements, or -1 if they are not packed in C order. */
static int64_t packed_count(const dlpack_tensor *tensor)
{
    int64_t count = 1;
    bool packed = true;
    for (int axis = tensor->dimensions - 1; axis >= 0; axis--) {
        packed &= !tensor->strides || tensor->shape[axis] == 1 || tensor->strides[axis] == count;
        count *= tensor->shape[axis];
    }
    return packed || count == 0 ? count : -1;
}

static bool read_tensor(view *self, const dlpack_tensor *tensor, PyObject *name)
{
    int kind = tensor->device_kind;
    bool on_host = kind == DLPACK_HOST || kind == DLPACK_CUDA_PINNED;
    if (!on_host && kind != DLPACK_CUDA && kind != DLPACK_CUDA_MANAGED)
        return refuse("%S is neither in host memory nor on a CUDA device", name);
    int bits = tensor->bits * tensor->lanes;
    if (bits % 8 != 0 || tensor->family == DLPACK_POINTER) {
        raise_error(TUTTI_ERR_ARGUMENT,
                    "%S has an unsupported dtype, of DLPack code %d and %d bits", name,
                    tensor->family, tensor->bits);
        return false;
    }
    self->itemsize = bits / 8;
    self->element = tensor->lanes == 1 ? find_element(tensor->family, self->itemsize) : -1;
    int64_t count = packed_count(tensor);
    if (count < 0)
        return refuse(STRIDED, name);
    if (count > 0 && !tensor->data)
        return refuse("%S has no memory behind it", name);
    self->address = count > 0 ? tensor->data + tensor->byte_offset : NULL;
    self->bytes = count * self->itemsize;
    self->dimensions = tensor->dimensions;
    self->capsule_shape = tensor->shape;
    if (!on_host)
        self->stream = 0;
    return true;
}

int read_host_tensor(const dlpack_tensor *tensor, Py_buffer *buffer)
{
    view memory = {.stream = (intptr_t)TUTTI_HOST};
    if (!read_tensor(&memory, tensor, Py_None) || memory.stream == 0)
        return -1;
    *buffer = (Py_buffer){.buf = memory.address,
                          .len = memory.bytes,
                          .itemsize = memory.itemsize,
                          .ndim = memory.dimensions,
                          .shape = (Py_ssize_t *)memory.capsule_shape};
    return memory.element;
}

/* The capsule is not consumed, so its own destructor releases the array. */
static bool read_capsule(view *self, PyObject *capsule, PyObject *name, bool written)
{
    self->capsule = Py_NewRef(capsule);
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const dlpack_tensor *tensor = PyCapsule_GetPointer(capsule, "dltensor");
        return tensor && read_tensor(self, tensor, name);
    }
    const dlpack_versioned *export = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (export->major != 1)
        return refuse("%S uses a version of DLPack after 1", name);
    if (written && export->flags & (DLPACK_READ_ONLY | DLPACK_COPIED))
        return refuse(READ_ONLY, name);
    return read_tensor(self, &export->tensor, name);
}

PyObject *view_create(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "view takes an array, a name and a flag");
    view *self = (view *)PyType_GenericAlloc(view_type, 0);
    if (!self)
        return NULL;
    self->stream = (intptr_t)TUTTI_HOST;
    bool written = arguments[2] == Py_True;
    if (PyCapsule_CheckExact(arguments[0]) ? read_capsule(self, arguments[0], arguments[1], written)
                                           : read_buffer(self, arguments[0], arguments[1], written))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

void release_array(Py_buffer *buffer, PyObject *owner)
{
    PyObject *type, *error, *trace;
    /* Some capsules' destructors cannot run beside a pending exception. */
    PyErr_Fetch(&type, &error, &trace);
    PyBuffer_Release(buffer);
    Py_XDECREF(owner);
    PyErr_Restore(type, error, trace);
}

static void view_free(PyObject *object)
{
    view *self = (view *)object;
    release_array(&self->buffer, self->capsule);
    Py_XDECREF(self->record_event);
    free_object(object);
}

static PyObject *get_shape(PyObject *object, void *unused)
{
    (void)unused;
    const view *self = (view *)object;
    PyObject *shape = PyTuple_New(self->dimensions);
    for (int axis = 0; shape && axis < self->dimensions; axis++) {
        PyObject *length = PyLong_FromLongLong(self->capsule ? self->capsule_shape[axis]
                                                             : self->buffer.shape[axis]);
        if (!length || PyTuple_SetItem(shape, axis, length) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyMemberDef members[] = {
    {"address", T_ULONG, offsetof(view, address), READONLY},
    {"bytes", T_PYSSIZET, offsetof(view, bytes), READONLY},
    {"itemsize", T_PYSSIZET, offsetof(view, itemsize), READONLY},
    {"element", T_INT, offsetof(view, element)},
    {"stream", T_LONGLONG, offsetof(view, stream)},
    {"needs_wait", T_BOOL, offsetof(view, needs_wait)},
    {"record_event", T_OBJECT, offsetof(view, record_event)},
    {NULL},
};

static PyGetSetDef properties[] = {{"shape", get_shape}, {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, view_free}, {Py_tp_members, members}, {Py_tp_getset, properties}, {0}};

PyType_Spec view_spec = {"tutti._core.View", sizeof(view), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
