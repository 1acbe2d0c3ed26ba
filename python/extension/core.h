/* tutti._core finds an array's memory, and calls the library without the GIL. The Python modules
 * handle shapes, types and streams. */
#ifndef PYTHON_CORE_H
#define PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <tutti.h>

#include "dlpack.h"

/* ---- view.c ---- */

/* An array's memory, which stays where it is while the view lives. */
typedef struct {
    PyObject_HEAD Py_buffer buffer;
    PyObject *capsule; /* instead of the buffer */
    const int64_t *capsule_shape;
    int dimensions;
    void *address;
    Py_ssize_t bytes;
    Py_ssize_t itemsize;
    int element; /* an index into ELEMENTS of _elements.py; -1 until Python names an opaque type */
    long long stream;
    char needs_wait;
    PyObject *record_event;
} view;

extern PyType_Spec view_spec;
extern PyTypeObject *view_type;
PyObject *view_create(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* The buffer's index into ELEMENTS, or -1 for a type that the library lacks. */
int element_of(const Py_buffer *buffer);

/* Describes packed host memory, and gives its index into ELEMENTS; or -1, perhaps with an
 * exception. The buffer borrows the tensor's shape. */
int read_host_tensor(const dlpack_tensor *tensor, Py_buffer *buffer);

/* Either may be empty. A pending exception stays. */
void release_array(Py_buffer *buffer, PyObject *owner);

/* ---- tensor.c ---- */

enum { MAX_AXES = 64 }; /* NumPy's own limit */

/* An array of the fast path. */
typedef struct {
    Py_buffer buffer;
    PyObject *storage;            /* a tensor's, or NULL */
    Py_ssize_t lengths[MAX_AXES]; /* the buffer's shape, where that is not the array's own */
} host_array;

/* Whether it is a torch.Tensor or a Parameter, and of no other subclass. */
bool is_plain_tensor(PyObject *object);

/* Describes a packed tensor on the CPU, and gives its index into ELEMENTS. Anything unusual gives
 * -1, perhaps with an exception. The array must be released either way. */
int read_plain_tensor(PyObject *tensor, host_array *array);

/* A new tensor with the shape, the dtype and the device of a plain one; or NULL with an exception.
 */
PyObject *tensor_like(PyObject *tensor);

/* ---- handle.c ---- */

typedef struct {
    PyObject_HEAD tutti_comm *comm; /* NULL before init and after close */
    int waits;                      /* how many threads use it without the GIL */
    bool issuing;
    bool unchecked;         /* it has made GPU calls whose outcome has not been reported yet */
    size_t deferred_skips;  /* collectives refused while another thread was issuing */
    PyObject *global_ranks; /* a tuple of each rank's number in PyTorch's job, or NULL */
} handle;

extern PyType_Spec handle_spec;
extern PyTypeObject *handle_type;

/* Raises and gives NULL if the object is no handle, or one that is closed. */
handle *handle_of(PyObject *object);

/* ---- wait.c ---- */

/* A blocking call made without the GIL. Its handles cannot be closed meanwhile, and Ctrl-C aborts
 * them. */
typedef struct wait {
    handle **handles;
    size_t count;
    bool issues; /* no other thread may issue calls on the handles meanwhile */
    bool watched;
    bool assumes_hook;
    unsigned interrupts;
    struct wait *outer;
    PyThreadState *thread;
} unlocked_wait;

int wait_setup(void);
bool is_main_thread(void);
extern pid_t process_id; /* getpid() without the system call */

/* False, with an exception and with the GIL, if the wait must not start. */
bool wait_begin(unlocked_wait *wait);

/* Takes the GIL again. Gives None, or raises what `status` stands for. */
PyObject *wait_end(unlocked_wait *wait, tutti_status status);

/* ---- issue.c ---- */

/* Each with its name for tutti_skip. */
#define KINDS(X)                                                                                   \
    X(ALLREDUCE, "allreduce")                                                                      \
    X(REDUCE, "reduce")                                                                            \
    X(REDUCE_SCATTER, "reduce_scatter")                                                            \
    X(SCAN, "scan")                                                                                \
    X(EXSCAN, "exscan")                                                                            \
    X(ALLGATHER, "allgather")                                                                      \
    X(ALLTOALL, "alltoall")                                                                        \
    X(BROADCAST, "broadcast")                                                                      \
    X(GATHER, "gather")                                                                            \
    X(SCATTER, "scatter")                                                                          \
    X(BARRIER, "barrier")                                                                          \
    X(ALLGATHERV, "allgatherv")                                                                    \
    X(GATHERV, "gatherv")                                                                          \
    X(SCATTERV, "scatterv")                                                                        \
    X(REDUCE_SCATTERV, "reduce_scatterv")                                                          \
    X(ALLTOALLV, "alltoallv")                                                                      \
    X(ALLREDUCE_LIST, "allreduce")                                                                 \
    X(ALLREDUCE_TERMS, "allreduce_terms")                                                          \
    X(REDUCE_SCATTER_TERMS, "reduce_scatter_terms")                                                \
    X(ACCUMULATOR_ALLREDUCE, "allreduce_terms")                                                    \
    X(ACCUMULATOR_REDUCE_SCATTER, "reduce_scatter_terms")                                          \
    X(SEND, "send")                                                                                \
    X(RECV, "recv")                                                                                \
    X(SKIP, NULL)

#define ENUMERATOR(name, operation) name,
enum { KINDS(ENUMERATOR) };

typedef struct {
    tutti_comm *comm;
    int kind;
    const void *in;
    void *out;
    size_t count; /* SKIP: the kind that is skipped */
    tutti_dtype type;
    tutti_op op;
    int root;
    void *stream;
    const void *table;        /* counts; tutti_tensors; or terms, and then addresses */
    const char *descriptions; /* packed `description` structs */
    size_t description_bytes;
} call;

/* What the ranks compare of a call's array, or of each array of a list. */
typedef struct {
    char type[40]; /* empty to match any */
    size_t dimensions;
    size_t shape[];
} description;

/* Ignores errors, since the call that follows returns them too. */
void describe(tutti_comm *comm, const char *type, const size_t *shape, size_t dimensions);

tutti_status issue_call(const call *c);

/* Counts a call that will not reach the library, if it is a collective. A pending exception stays,
 * unless Ctrl-C comes meanwhile. */
void skip_call(handle *owner, int kind);

extern PyType_Spec request_spec;
extern PyTypeObject *request_type;
int issue_add_kinds(PyObject *module);
PyObject *issue_one(PyObject *module, PyObject *tuple);
PyObject *issue_group(PyObject *module, PyObject *arguments);
PyObject *skip_calls(PyObject *module, PyObject *tuples);

/* ---- accumulator.c ---- */

typedef struct {
    PyObject_HEAD tutti_accumulator *native;
} accumulator;

extern PyType_Spec accumulator_spec;
extern PyTypeObject *accumulator_type;

/* ---- parts.c ---- */

PyObject *plain_bytes(PyObject *module, PyObject *tensor);
PyObject *issue_parts(PyObject *module, PyObject *arguments);

/* ---- fast_path.c ---- */

/* Finds what the next functions need of the package, once. False with an exception. */
bool find_package(void);

PyObject *fast_path(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *flat_fast_path(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* Of an index into ELEMENTS. */
tutti_dtype native_type(int element);
const char *compared_name(int element);

/* ---- backend_allreduce.c ---- */

extern PyType_Spec backend_allreduce_spec;

/* ---- transfer.c ---- */

extern PyType_Spec transfer_spec;
extern PyTypeObject *transfer_type;
PyObject *transfer_view(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *transfer_tensor(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* ---- module.c ---- */

/* A module's attribute, or NULL with an exception. */
PyObject *imported(const char *module_name, const char *name);

/* Raises the exception class of `status`, and returns NULL. */
PyObject *raise_error(tutti_status status, const char *format, ...);

/* None for TUTTI_OK and TUTTI_IN_PROGRESS. Otherwise raises this thread's last error, with the
 * ranks at fault from the first of the handles that has some. */
PyObject *result_of(tutti_status status, handle *const *handles, size_t count);

/* The end of every type's deallocator. */
void free_object(PyObject *self);

#endif
