#include "transport/fabric/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/outcome.h"

#define LIBRARY "libfabric.so.1"
#define OLDEST_VERSION FI_VERSION(1, 9)

tt_libfabric_functions tt_libfabric;

static tt_outcome loading;
static pid_t loader;
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_INITIALIZER;

static tutti_status bind_all(void)
{
    const struct {
        const char *name;
        void *slot;
    } functions[] = {
        {"fi_version", &tt_libfabric.version}, {"fi_getinfo", &tt_libfabric.getinfo},
        {"fi_dupinfo", &tt_libfabric.dupinfo}, {"fi_freeinfo", &tt_libfabric.freeinfo},
        {"fi_fabric", &tt_libfabric.fabric},   {"fi_strerror", &tt_libfabric.strerror}};
    void *library = dlopen(LIBRARY, RTLD_NOW);
    for (size_t i = 0; i < TT_COUNT_OF(functions); i++) {
        void *address = library ? dlsym(library, functions[i].name) : NULL;
        if (!address)
            return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                           "cannot load libfabric (%s); install it, add its folder to "
                           "LD_LIBRARY_PATH, or choose tcp in place of fabric",
                           dlerror());
        memcpy(functions[i].slot, &address, sizeof address);
    }
    uint32_t version = tt_libfabric.version();
    if (version < OLDEST_VERSION)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "libfabric is %u.%u, but must be at least %u.%u",
                       FI_MAJOR(version), FI_MINOR(version), FI_MAJOR(OLDEST_VERSION),
                       FI_MINOR(OLDEST_VERSION));
    return TUTTI_OK;
}

/* The PSM libraries, which libfabric may be linked to, take these signals over as they load. */
static void load(void)
{
    static const int numbers[] = {SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM};
    struct sigaction actions[TT_COUNT_OF(numbers)];
    for (size_t i = 0; i < TT_COUNT_OF(numbers); i++)
        sigaction(numbers[i], NULL, &actions[i]);
    tt_outcome_add(&loading, bind_all());
    for (size_t i = 0; i < TT_COUNT_OF(numbers); i++)
        sigaction(numbers[i], &actions[i], NULL);
    loader = getpid();
}

tutti_status tt_libfabric_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return tt_outcome_end(&loading);
}

bool tt_libfabric_enter(void)
{
    return pthread_rwlock_tryrdlock(&in_use) == 0;
}

void tt_libfabric_leave(void)
{
    pthread_rwlock_unlock(&in_use);
}

/* After this library's other destructors, which still send. A forked child has no other threads. */
__attribute__((destructor(101))) static void block_at_exit(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (loader == getpid())
        pthread_rwlock_timedwrlock(&in_use, &deadline);
}

void tt_libfabric_describe(const char *function, long code)
{
    /* The lower codes are errno's, for some of which there is a remedy. Providers report a lack of
     * descriptors as some other error. */
    errno = errno == EMFILE ? EMFILE : (int)-code;
    if (errno < FI_ERRNO_OFFSET)
        tt_error_set_system("libfabric's %s failed", function);
    else
        tt_error_set("libfabric's %s failed: %s", function, tt_libfabric.strerror((int)-code));
}
