/* Creating, querying and closing communicators. A handle exists before its init, so that the init
 * can be aborted. */
#include "core.h"

/* In a format for PyArg_ParseTuple, and then among its arguments. */
#define CONFIG "(iiddpy)"
#define CONFIG_FIELDS(config)                                                                      \
    &(config).device, &(config).max_blocks, &(config).timeout, &(config).peer_timeout,             \
        &(config).nonblocking, &(config).name

#define ISSUING(...)                                                                               \
    {                                                                                              \
        (handle *[]){__VA_ARGS__}, sizeof((handle *[]){__VA_ARGS__}) / sizeof(handle *), true      \
    }

/* Acquire: another thread's init stores it, with release and without the GIL. */
static tutti_comm *comm_of(const handle *self)
{
    return __atomic_load_n(&self->comm, __ATOMIC_ACQUIRE);
}

handle *handle_of(PyObject *object)
{
    if (Py_TYPE(object) != handle_type)
        return (handle *)PyErr_Format(PyExc_TypeError, "%R is not a communicator", object);
    if (!comm_of((handle *)object))
        return (handle *)raise_error(TUTTI_ERR_ARGUMENT, "the communicator is closed");
    return (handle *)object;
}

static PyObject *init(PyObject *object, PyObject *arguments)
{
    handle *self = (handle *)object;
    tutti_config config = TUTTI_CONFIG_INIT;
    unlocked_wait wait = ISSUING(self);
    if (!PyArg_ParseTuple(arguments, CONFIG, CONFIG_FIELDS(config)) || !wait_begin(&wait))
        return NULL;
    return wait_end(&wait, tutti_init(&self->comm, &config));
}

static bool check_id(Py_ssize_t bytes)
{
    if (bytes != sizeof(tutti_id))
        raise_error(TUTTI_ERR_ARGUMENT, "an id has %zu bytes, but this one has %zd",
                    sizeof(tutti_id), bytes);
    return bytes == sizeof(tutti_id);
}

static PyObject *init_rank(PyObject *object, PyObject *arguments)
{
    handle *self = (handle *)object;
    tutti_config config = TUTTI_CONFIG_INIT;
    const char *id;
    Py_ssize_t bytes;
    int rank, size;
    if (!PyArg_ParseTuple(arguments, "y#ii" CONFIG, &id, &bytes, &rank, &size,
                          CONFIG_FIELDS(config)))
        return NULL;
    unlocked_wait wait = ISSUING(self);
    if (!check_id(bytes) || !wait_begin(&wait))
        return NULL;
    return wait_end(&wait, tutti_init_rank(&self->comm, (const tutti_id *)id, rank, size, &config));
}

static PyObject *join(PyObject *object, PyObject *arguments)
{
    handle *self = (handle *)object;
    tutti_config config = TUTTI_CONFIG_INIT;
    const char *id;
    Py_ssize_t bytes;
    unlocked_wait wait = ISSUING(self);
    if (!PyArg_ParseTuple(arguments, "z#" CONFIG, &id, &bytes, CONFIG_FIELDS(config)) ||
        (id && !check_id(bytes)) || !wait_begin(&wait))
        return NULL;
    return wait_end(&wait, tutti_join(&self->comm, (const tutti_id *)id, &config));
}

typedef struct {
    unlocked_wait *wait;
    PyObject *function; /* from this rank's bytes to those of all ranks, joined */
    size_t size;
} allgather_callback;

static const char *call_allgather(void *context, const void *in, void *out, size_t bytes)
{
    const allgather_callback *callback = context;
    PyEval_RestoreThread(callback->wait->thread);
    PyObject *all = PyErr_Occurred()
                        ? NULL
                        : PyObject_CallFunction(callback->function, "y#", in, (Py_ssize_t)bytes);
    bool complete = all && PyBytes_Size(all) == (Py_ssize_t)(callback->size * bytes);
    if (complete)
        memcpy(out, PyBytes_AsString(all), callback->size * bytes);
    Py_XDECREF(all);
    callback->wait->thread = PyEval_SaveThread();
    return complete ? NULL : "it did not return what each rank gave it";
}

static PyObject *init_with(PyObject *object, PyObject *arguments)
{
    handle *self = (handle *)object;
    tutti_config config = TUTTI_CONFIG_INIT;
    unlocked_wait wait = ISSUING(self);
    allgather_callback callback = {&wait};
    int rank, size;
    if (!PyArg_ParseTuple(arguments, "Oii" CONFIG, &callback.function, &rank, &size,
                          CONFIG_FIELDS(config)) ||
        !wait_begin(&wait))
        return NULL;
    callback.size = (size_t)size;
    return wait_end(&wait,
                    tutti_init_with(&self->comm, call_allgather, &callback, rank, size, &config));
}

static PyObject *split(PyObject *object, PyObject *arguments)
{
    handle *part = NULL;
    int color, key;
    tutti_config config = TUTTI_CONFIG_INIT;
    bool inherits = PyTuple_Size(arguments) == 3;
    handle *self = handle_of(object);
    if (!self)
        return NULL;
    bool parsed = PyArg_ParseTuple(arguments, "O!ii|" CONFIG, handle_type, &part, &color, &key,
                                   CONFIG_FIELDS(config));
    unlocked_wait wait = ISSUING(self, part);
    if (!parsed || !wait_begin(&wait)) {
        skip_call(self, ALLGATHER); /* a split begins with an all-gather */
        return NULL;
    }
    return wait_end(&wait,
                    tutti_split(self->comm, color, key, &part->comm, inherits ? NULL : &config));
}

static PyObject *shrink(PyObject *object, PyObject *arguments)
{
    handle *survivors;
    const int *exclude;
    Py_ssize_t bytes;
    handle *self = handle_of(object);
    if (!self || !PyArg_ParseTuple(arguments, "O!y#", handle_type, &survivors, &exclude, &bytes))
        return NULL;
    unlocked_wait wait = ISSUING(self, survivors);
    if (!wait_begin(&wait))
        return NULL;
    self->unchecked = false;
    int count = (int)((size_t)bytes / sizeof *exclude);
    return wait_end(&wait, tutti_shrink(self->comm, exclude, count, &survivors->comm));
}

/* Most calls admit nobody, so the new handle is made only afterwards. */
static PyObject *grow(PyObject *object, PyObject *limit)
{
    handle *self = handle_of(object);
    if (!self)
        return NULL;
    long max_size = PyLong_AsLong(limit);
    unlocked_wait wait = ISSUING(self);
    if (PyErr_Occurred() || !wait_begin(&wait)) {
        skip_call(self, BARRIER);
        return NULL;
    }
    tutti_comm *comm;
    PyObject *none =
        wait_end(&wait, tutti_grow(self->comm, max_size < INT_MAX ? (int)max_size : 0, &comm));
    if (!comm)
        return none;
    Py_DECREF(none);
    self->unchecked = false;
    handle *grown = (handle *)PyObject_CallNoArgs((PyObject *)handle_type);
    if (grown)
        grown->comm = comm;
    else
        tutti_destroy(comm);
    return (PyObject *)grown;
}

static PyObject *job_id(PyObject *object, PyObject *Py_UNUSED(none))
{
    handle *self = handle_of(object);
    unlocked_wait wait = {&self, 1};
    if (!self || !wait_begin(&wait))
        return NULL;
    tutti_id id;
    PyObject *none = wait_end(&wait, tutti_job_id(self->comm, &id));
    Py_XDECREF(none);
    return none ? PyBytes_FromStringAndSize((char *)id.bytes, sizeof id) : NULL;
}

static PyObject *sync_work(PyObject *object, PyObject *Py_UNUSED(none))
{
    handle *self = handle_of(object);
    unlocked_wait wait = ISSUING(self);
    if (!self || !wait_begin(&wait))
        return NULL;
    PyObject *none = wait_end(&wait, tutti_sync(self->comm));
    self->unchecked = false;
    return none;
}

static PyObject *set_suspended(PyObject *object, PyObject *suspends)
{
    handle *self = handle_of(object);
    if (!self)
        return NULL;
    unlocked_wait wait = ISSUING(self);
    if (!wait_begin(&wait)) {
        skip_call(self, BARRIER); /* both begin with a barrier */
        return NULL;
    }
    return wait_end(&wait, (suspends == Py_True ? tutti_suspend : tutti_resume)(self->comm));
}

static PyObject *memory_stats(PyObject *object, PyObject *on_gpu)
{
    const handle *self = handle_of(object);
    if (!self)
        return NULL;
    tutti_memory_usage usage = {sizeof usage};
    tutti_status status = tutti_memory_stats(
        self->comm, on_gpu == Py_True ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST, &usage);
    if (status != TUTTI_OK)
        return result_of(status, NULL, 0);
    return Py_BuildValue("KKKN", (unsigned long long)usage.held,
                         (unsigned long long)usage.releasable, (unsigned long long)usage.released,
                         PyBool_FromLong(usage.suspended));
}

static PyObject *finish_tagged(PyObject *object, PyObject *Py_UNUSED(none))
{
    handle *self = handle_of(object);
    unlocked_wait wait = ISSUING(self);
    return self && wait_begin(&wait) ? wait_end(&wait, tutti_finish_tagged(self->comm)) : NULL;
}

static PyObject *poll_work(PyObject *object, PyObject *Py_UNUSED(none))
{
    handle *self = handle_of(object);
    if (!self)
        return NULL;
    tutti_status status = tutti_poll(self->comm);
    return status > TUTTI_IN_PROGRESS ? result_of(status, &self, 1)
                                      : PyBool_FromLong(status == TUTTI_OK);
}

/* Keeps the GIL, so that no other thread can close the handle meanwhile. */
static PyObject *abort_work(PyObject *object, PyObject *Py_UNUSED(none))
{
    ((handle *)object)->unchecked = false;
    tutti_comm *comm = comm_of((handle *)object);
    return result_of(comm ? tutti_abort(comm) : TUTTI_OK, NULL, 0);
}

static tutti_status destroy(handle *self)
{
    tutti_comm *comm = self->comm;
    self->comm = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    tutti_status status = tutti_destroy(comm);
    PyEval_RestoreThread(thread);
    return status;
}

static PyObject *close_handle(PyObject *object, PyObject *Py_UNUSED(none))
{
    handle *self = (handle *)object;
    if (self->waits > 0)
        return raise_error(TUTTI_ERR_ARGUMENT,
                           "another thread is in a call on this communicator; abort it, and close "
                           "it once that call has returned");
    return result_of(destroy(self), NULL, 0);
}

static void handle_free(PyObject *object)
{
    destroy((handle *)object);
    Py_XDECREF(((handle *)object)->global_ranks);
    free_object(object);
}

static PyObject *is_open(PyObject *object, PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(comm_of((handle *)object) != NULL);
}

static PyObject *is_unchecked(PyObject *object, PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(((handle *)object)->unchecked);
}

static PyObject *place(PyObject *object, PyObject *Py_UNUSED(none))
{
    const handle *self = handle_of(object);
    return self ? Py_BuildValue("iiiK", tutti_rank(self->comm), tutti_size(self->comm),
                                tutti_local_rank(self->comm),
                                (unsigned long long)tutti_parent_calls(self->comm))
                : NULL;
}

static PyObject *get_timeout(PyObject *object, PyObject *Py_UNUSED(none))
{
    const handle *self = handle_of(object);
    return self ? PyFloat_FromDouble(tutti_timeout(self->comm)) : NULL;
}

static PyObject *set_timeout(PyObject *object, PyObject *value)
{
    double seconds = PyFloat_AsDouble(value);
    const handle *self = PyErr_Occurred() ? NULL : handle_of(object);
    return self ? result_of(tutti_set_timeout(self->comm, seconds), NULL, 0) : NULL;
}

static PyObject *get_name(PyObject *object, PyObject *Py_UNUSED(none))
{
    const handle *self = handle_of(object);
    if (!self)
        return NULL;
    char name[TUTTI_MAX_NAME + 1];
    tutti_name(self->comm, name, sizeof name);
    return PyUnicode_FromString(name);
}

static PyObject *set_name(PyObject *object, PyObject *arguments)
{
    const char *name;
    const handle *self = PyArg_ParseTuple(arguments, "y", &name) ? handle_of(object) : NULL;
    return self ? result_of(tutti_set_name(self->comm, name), NULL, 0) : NULL;
}

static PyObject *set_global_ranks(PyObject *object, PyObject *ranks)
{
    handle *self = (handle *)object;
    PyObject *tuple = PySequence_Tuple(ranks);
    if (!tuple)
        return NULL;
    Py_XDECREF(self->global_ranks);
    self->global_ranks = tuple;
    Py_RETURN_NONE;
}

static const tutti_comm *comm_and_rank(PyObject *object, PyObject *arguments, int *rank)
{
    const handle *self = PyArg_ParseTuple(arguments, "i", rank) ? handle_of(object) : NULL;
    return self ? self->comm : NULL;
}

static PyObject *parent_rank(PyObject *object, PyObject *arguments)
{
    int rank;
    const tutti_comm *comm = comm_and_rank(object, arguments, &rank);
    return comm ? PyLong_FromLong(tutti_parent_rank(comm, rank)) : NULL;
}

static PyObject *device_uuid(PyObject *object, PyObject *arguments)
{
    int rank;
    const tutti_comm *comm = comm_and_rank(object, arguments, &rank);
    if (!comm)
        return NULL;
    unsigned char uuid[16];
    tutti_status status = tutti_device_uuid(comm, rank, uuid);
    return status == TUTTI_OK ? PyBytes_FromStringAndSize((char *)uuid, sizeof uuid)
                              : result_of(status, NULL, 0);
}

static PyObject *recent_calls(PyObject *object, PyObject *arguments)
{
    int rank;
    const tutti_comm *comm = comm_and_rank(object, arguments, &rank);
    size_t capacity = 0;
    char *text = NULL;
    /* The rank may make more calls between the two queries, so the text may grow. */
    for (size_t length;
         comm && (length = tutti_recent_calls(comm, rank, text, capacity)) >= capacity;) {
        PyMem_Free(text);
        capacity = 2 * length + 1;
        text = PyMem_Calloc(capacity, 1);
        if (!text)
            return PyErr_NoMemory();
    }
    PyObject *result = text ? PyUnicode_FromString(text) : NULL;
    PyMem_Free(text);
    return result;
}

static PyMethodDef methods[] = {
    {"init", init, METH_VARARGS},
    {"init_rank", init_rank, METH_VARARGS},
    {"init_with", init_with, METH_VARARGS},
    {"join", join, METH_VARARGS},
    {"grow", grow, METH_O},
    {"job_id", job_id, METH_NOARGS},
    {"split", split, METH_VARARGS},
    {"shrink", shrink, METH_VARARGS},
    {"sync", sync_work, METH_NOARGS},
    {"set_suspended", set_suspended, METH_O},
    {"memory_stats", memory_stats, METH_O},
    {"finish_tagged", finish_tagged, METH_NOARGS},
    {"poll", poll_work, METH_NOARGS},
    {"abort", abort_work, METH_NOARGS},
    {"close", close_handle, METH_NOARGS},
    {"is_open", is_open, METH_NOARGS},
    {"is_unchecked", is_unchecked, METH_NOARGS},
    {"place", place, METH_NOARGS},
    {"timeout", get_timeout, METH_NOARGS},
    {"set_timeout", set_timeout, METH_O},
    {"name", get_name, METH_NOARGS},
    {"set_name", set_name, METH_VARARGS},
    {"set_global_ranks", set_global_ranks, METH_O},
    {"parent_rank", parent_rank, METH_VARARGS},
    {"device_uuid", device_uuid, METH_VARARGS},
    {"recent_calls", recent_calls, METH_VARARGS},
    {NULL},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, handle_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec handle_spec = {"tutti._core.Handle", sizeof(handle), 0, Py_TPFLAGS_DEFAULT, slots};
