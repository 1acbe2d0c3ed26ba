#include "base/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

/* Each counts itself for less than its whole life. Relaxed: a lone count. */
static _Atomic int library_threads;

static void forget_threads(void)
{
    atomic_store_explicit(&library_threads, 0, memory_order_relaxed);
}

TT_AT_FORK(NULL, NULL, forget_threads)

typedef struct {
    void *(*run)(void *);
    void *argument;
} thread_start;

static void *run_counted(void *context)
{
    thread_start start = *(thread_start *)context;
    free(context);
    atomic_fetch_add_explicit(&library_threads, 1, memory_order_relaxed);
    void *result = start.run(start.argument);
    atomic_fetch_sub_explicit(&library_threads, 1, memory_order_relaxed);
    return result;
}

int tt_program_threads(void)
{
    enum { THREADS_FIELD = 20 };
    int before = atomic_load_explicit(&library_threads, memory_order_relaxed);
    char stat[1024];
    const char *field = tt_file_read(stat, sizeof stat, "/proc/self/stat")
                            ? tt_proc_stat_field(stat, THREADS_FIELD)
                            : NULL;
    int after = atomic_load_explicit(&library_threads, memory_order_relaxed);
    return field ? (int)strtol(field, NULL, 10) - TT_MIN(before, after) : -1;
}

tutti_status tt_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                             void *argument)
{
    thread_start *start = malloc(sizeof *start);
    if (!start)
        return TT_FAIL_SYSTEM("cannot start the %s thread", name);
    *start = (thread_start){run, argument};
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, run_counted, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0) {
        free(start);
        errno = code;
        return TT_FAIL_SYSTEM("cannot start the %s thread", name);
    }
    pthread_setname_np(*thread, name);
    return TUTTI_OK;
}

uint64_t tt_thread_id(void)
{
    static _Atomic uint64_t threads;
    static _Thread_local uint64_t id;
    /* Relaxed: it need only be unique. */
    if (id == 0)
        id = 1 + atomic_fetch_add_explicit(&threads, 1, memory_order_relaxed);
    return id;
}

tutti_status tt_random_fill(void *bytes, size_t count)
{
    return getentropy(bytes, count) == 0 ? TUTTI_OK : TT_FAIL_SYSTEM("cannot get random bytes");
}

bool tt_file_read(char *text, size_t capacity, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    ssize_t length = read(file, text, capacity - 1);
    close(file);
    text[TT_MAX(length, 0)] = '\0';
    return length > 0;
}

long tt_file_read_number(const char *folder, const char *file)
{
    char text[32];
    return tt_file_read(text, sizeof text, "%s/%s", folder, file) ? strtol(text, NULL, 10) : -1;
}

const char *tt_proc_stat_field(const char *text, int field)
{
    /* The second field is the program's name, which may hold anything. */
    const char *at = strrchr(text, ')');
    for (int passed = 2; at && passed < field; passed++)
        at = strchr(at + 1, ' ');
    return at ? at + 1 : NULL;
}

bool tt_file_may_reach(uint64_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur)
        return true;
    errno = EFBIG;
    return false;
}

int tt_descriptor_set_aside(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return moved;
}

tutti_status tt_memory_file_create(size_t bytes, int *descriptor)
{
    if (!tt_file_may_reach(bytes))
        return TT_FAIL_SYSTEM("cannot create %zu bytes of shared memory", bytes);
    int file = memfd_create("tutti", MFD_CLOEXEC);
    if (file >= 0 && ftruncate(file, (off_t)bytes) == 0) {
        *descriptor = file;
        return TUTTI_OK;
    }
    tutti_status status = TT_FAIL_SYSTEM("cannot create %zu bytes of shared memory", bytes);
    if (file >= 0)
        close(file);
    return status;
}

tutti_status tt_memory_file_map(int descriptor, void **base, size_t *bytes)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return TT_FAIL_SYSTEM("cannot inspect shared memory");
    *bytes = (size_t)info.st_size;
    void *mapped = mmap(NULL, *bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapped == MAP_FAILED)
        return TT_FAIL_SYSTEM("cannot map %zu bytes of shared memory", *bytes);
    *base = mapped;
    return TUTTI_OK;
}

bool tt_symbols_bind(void *library, const tt_symbol *symbols, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *address = library ? dlsym(library, symbols[i].name) : NULL;
        if (!address)
            return false;
        memcpy(symbols[i].pointer, &address, sizeof address);
    }
    return true;
}

void tt_condition_init(tt_condition *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition->base, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool tt_condition_wait_until(tt_condition *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    struct timespec until = {deadline / TT_SECOND, deadline % TT_SECOND};
    return pthread_cond_timedwait(&condition->base, mutex, &until) != ETIMEDOUT;
}
