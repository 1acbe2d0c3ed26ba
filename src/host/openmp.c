#include "host/openmp.h"

#include <dirent.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/system.h"

/* In /proc's stat files: the process has been forked, and runs its parent's program still. */
#define FORKED_FLAG 0x40
#define STATE_FIELD 3
#define FLAGS_FIELD 9
#define SIGHTINGS 2

/* GNU's entry point, which LLVM's and Intel's runtimes have too. Only the main thread uses this. */
static struct {
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
    int (*max_threads)(void);
    int (*thread_number)(void);
    int (*level)(void);
    int sightings; /* of its threads, in a row */
    tt_backoff next_look;
} runtime;

static _Thread_local enum { UNKNOWN, MAIN_THREAD, OTHER_THREAD } caller;

static void forget_in_child(void)
{
    caller = OTHER_THREAD;
}

TT_AT_FORK(NULL, NULL, forget_in_child)

/* A forked process has its parent's runtime, but none of that runtime's threads. */
static bool is_main_thread_of_a_program(void)
{
    char text[256];
    if (syscall(SYS_gettid) != getpid() || !tt_file_read(text, sizeof text, "/proc/self/stat"))
        return false;
    const char *flags = tt_proc_stat_field(text, FLAGS_FIELD);
    return flags && !(strtoul(flags, NULL, 10) & FORKED_FLAG);
}

/* The library's own threads do not count. */
static bool is_running(const char *thread)
{
    char text[256];
    if (!tt_file_read(text, sizeof text, "/proc/self/task/%s/stat", thread))
        return false;
    const char *state = tt_proc_stat_field(text, STATE_FIELD);
    return state && *state == 'R' && !strstr(text, "(tutti-");
}

static int count_running_threads(void)
{
    DIR *folder = opendir("/proc/self/task");
    if (!folder)
        return 0;
    int count = 0;
    for (const struct dirent *thread; (thread = readdir(folder));)
        count += thread->d_name[0] != '.' && is_running(thread->d_name);
    closedir(folder);
    return count;
}

static bool find_runtime(void)
{
    const tt_symbol symbols[] = {{"GOMP_parallel", &runtime.parallel},
                                 {"omp_get_max_threads", &runtime.max_threads},
                                 {"omp_get_thread_num", &runtime.thread_number},
                                 {"omp_get_level", &runtime.level}};
    return runtime.level || tt_symbols_bind(dlopen(NULL, RTLD_LAZY), symbols, TT_COUNT_OF(symbols));
}

static int suitable_threads(int most)
{
    int threads = runtime.level() == 0 ? runtime.max_threads() : 0;
    return threads >= 2 && threads <= most ? threads : 0;
}

/* OpenMP cannot be asked whether its threads exist. But if as many run whenever the main thread is
 * here, they are spinning. */
static void look_for_threads(int most)
{
    int64_t now = tt_now();
    if (tt_backoff_is_active(&runtime.next_look, now))
        return;
    tt_backoff_extend(&runtime.next_look, now);
    int threads = find_runtime() ? suitable_threads(most) : 0;
    bool seen = threads > 0 && count_running_threads() >= threads;
    runtime.sightings = seen ? runtime.sightings + 1 : 0;
    if (seen)
        runtime.next_look = (tt_backoff){now + TT_BACKOFF_FIRST};
}

int tt_openmp_threads(int most)
{
    if (caller == UNKNOWN)
        caller = is_main_thread_of_a_program() ? MAIN_THREAD : OTHER_THREAD;
    if (caller != MAIN_THREAD)
        return 0;
    if (runtime.sightings < SIGHTINGS)
        look_for_threads(most);
    return runtime.sightings == SIGHTINGS ? suitable_threads(most) : 0;
}

typedef struct {
    void (*work)(void *context, int thread);
    void *context;
} region;

static void run_region(void *data)
{
    const region *given = data;
    given->work(given->context, runtime.thread_number());
}

void tt_openmp_run(void (*work)(void *context, int thread), void *context)
{
    /* Always the whole team: for a smaller one, GNU's runtime ends the other threads. */
    runtime.parallel(run_region, &(region){work, context}, 0, 0);
}
