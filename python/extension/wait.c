/* Waits without the GIL, and lets Ctrl-C end them.
 *
 * Python acts on a signal only once the main thread is back from C. So while SIGINT means
 * KeyboardInterrupt, a hook passes it on to Python and wakes a thread, which aborts the
 * communicators that the main thread still waits on a moment later. */
#include "core.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

/* Delays the abort, so that a call which is about to finish leaves its communicator usable. */
#define GRACE_MICROSECONDS 100000
/* Checking the hook is a system call, so calls within this time of the last check skip it. */
#define HOOK_CHECK_NANOSECONDS 100000

static PyObject *get_signal;      /* _signal.getsignal */
static PyObject *default_handler; /* the one that raises KeyboardInterrupt */
static PyObject *sigint;
static int64_t assume_hook_until;
static pthread_t main_thread;
static bool has_watcher;
pid_t process_id;
static void (*_Atomic python_handler)(int);

/* Sequentially consistent, since neither the hook nor a wait's start may miss the other. */
static atomic_uint interrupts;
static sem_t wakeup; /* wakes the watcher */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unlocked_wait *main_wait;
static bool check_scheduled;

static void hook(int number)
{
    int saved = errno;
    python_handler(number);
    interrupts++;
    sem_post(&wakeup);
    errno = saved;
}

static void put_hook_into(struct sigaction *action)
{
    action->sa_handler = hook;
    sigaction(SIGINT, action, NULL);
}

/* Returns whether the main thread is still in a wait that was interrupted. */
static bool check_main_wait(void)
{
    pthread_mutex_lock(&lock);
    check_scheduled = false;
    struct sigaction action;
    if (main_wait && main_wait->assumes_hook && sigaction(SIGINT, NULL, &action) == 0 &&
        action.sa_handler == python_handler)
        put_hook_into(&action);
    bool stuck = main_wait && main_wait->interrupts != interrupts;
    for (size_t i = 0; stuck && i < main_wait->count; i++) {
        /* Acquire: an init stores the handle, with release, at some point of its wait. */
        tutti_comm *comm = __atomic_load_n(&main_wait->handles[i]->comm, __ATOMIC_ACQUIRE);
        if (comm)
            tutti_abort(comm);
    }
    pthread_mutex_unlock(&lock);
    return stuck;
}

static void *watch(void *unused)
{
    for (;;) {
        if (sem_wait(&wakeup) != 0)
            continue;
        do
            usleep(GRACE_MICROSECONDS);
        while (check_main_wait());
    }
    return unused;
}

static bool start_watcher(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        raise_error(TUTTI_ERR_SYSTEM, "cannot start the thread that serves Ctrl-C: %s",
                    strerror(error));
        return false;
    }
    pthread_detach(thread);
    return has_watcher = true;
}

static bool means_keyboard_interrupt(void)
{
    PyObject *handler = PyObject_CallFunctionObjArgs(get_signal, sigint, NULL);
    Py_XDECREF(handler);
    return handler == default_handler;
}

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Runs before every wait, since signal.signal removes the hook even when it restores the default
 * handler, as notebooks and asyncio do. If a wait skips the check, the watcher makes it later. */
static bool install_hook(unlocked_wait *wait)
{
    int64_t now = nanoseconds();
    wait->assumes_hook = now < assume_hook_until && means_keyboard_interrupt();
    if (wait->assumes_hook || PyErr_Occurred())
        return wait->assumes_hook;
    struct sigaction action;
    sigaction(SIGINT, NULL, &action);
    if (action.sa_handler != hook) {
        if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
            action.sa_flags & SA_SIGINFO)
            return true;
        if (!means_keyboard_interrupt())
            return !PyErr_Occurred();
        /* Another library's handler may chain to this hook, so calling it could recurse. */
        if (python_handler && python_handler != action.sa_handler)
            return true;
        python_handler = action.sa_handler;
        put_hook_into(&action);
    }
    if (!has_watcher && !start_watcher())
        return false;
    assume_hook_until = now + HOOK_CHECK_NANOSECONDS;
    return true;
}

static void set_main_wait(unlocked_wait *wait)
{
    pthread_mutex_lock(&lock);
    main_wait = wait;
    if (wait && wait->assumes_hook && !check_scheduled) {
        check_scheduled = true;
        sem_post(&wakeup);
    }
    pthread_mutex_unlock(&lock);
}

static bool check_handles(const unlocked_wait *wait)
{
    for (size_t i = 0; wait->issues && i < wait->count; i++) {
        if (wait->handles[i]->issuing) {
            raise_error(TUTTI_ERR_ARGUMENT, "another thread is in a call on this communicator");
            return false;
        }
    }
    return true;
}

static void claim_handles(const unlocked_wait *wait, int change)
{
    for (size_t i = 0; i < wait->count; i++) {
        wait->handles[i]->waits += change;
        if (wait->issues)
            wait->handles[i]->issuing = change > 0;
    }
}

static void flush_skips(const unlocked_wait *wait)
{
    for (size_t i = 0; wait->issues && i < wait->count; i++)
        for (handle *owner = wait->handles[i]; owner->deferred_skips > 0; owner->deferred_skips--)
            tutti_skip(owner->comm, NULL);
}

static bool start_watching(unlocked_wait *wait)
{
    if (!install_hook(wait))
        return false;
    wait->interrupts = interrupts;
    if (PyErr_CheckSignals() < 0)
        return false;
    wait->outer = main_wait;
    set_main_wait(wait);
    if (wait->interrupts != interrupts)
        sem_post(&wakeup);
    return true;
}

bool is_main_thread(void)
{
    return pthread_equal(pthread_self(), main_thread);
}

bool wait_begin(unlocked_wait *wait)
{
    if (!check_handles(wait))
        return false;
    /* Before any signal handler runs, which could close them. */
    claim_handles(wait, 1);
    wait->watched = is_main_thread();
    if (wait->watched && !start_watching(wait)) {
        flush_skips(wait);
        claim_handles(wait, -1);
        return false;
    }
    wait->thread = PyEval_SaveThread();
    return true;
}

PyObject *wait_end(unlocked_wait *wait, tutti_status status)
{
    if (wait->watched)
        set_main_wait(wait->outer);
    PyEval_RestoreThread(wait->thread);
    /* An exception from a callback, or KeyboardInterrupt, says more than the status it led to. */
    bool raised = status > TUTTI_IN_PROGRESS && (PyErr_Occurred() || PyErr_CheckSignals() < 0);
    PyObject *result = raised ? NULL : result_of(status, wait->handles, wait->count);
    /* Only now, since a skip may replace the last error. */
    flush_skips(wait);
    claim_handles(wait, -1);
    return result;
}

static void reset_in_child(void)
{
    main_thread = pthread_self();
    process_id = getpid();
    has_watcher = check_scheduled = false;
    assume_hook_until = 0;
    main_wait = NULL;
    pthread_mutex_init(&lock, NULL);
    sem_init(&wakeup, 0, 0);
}

/* The importing thread need not be the main one. */
static int find_main_thread(void)
{
    PyObject *function = imported("threading", "main_thread");
    PyObject *thread = function ? PyObject_CallNoArgs(function) : NULL;
    PyObject *identity = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (identity)
        main_thread = (pthread_t)PyLong_AsUnsignedLong(identity);
    Py_XDECREF(function);
    Py_XDECREF(thread);
    Py_XDECREF(identity);
    return PyErr_Occurred() ? -1 : 0;
}

int wait_setup(void)
{
    sem_init(&wakeup, 0, 0);
    process_id = getpid();
    pthread_atfork(NULL, NULL, reset_in_child);
    /* The signal module's own getsignal takes a microsecond to look for an enum. */
    get_signal = imported("_signal", "getsignal");
    default_handler = get_signal ? imported("signal", "default_int_handler") : NULL;
    sigint = default_handler ? PyLong_FromLong(SIGINT) : NULL;
    return sigint ? find_main_thread() : -1;
}
