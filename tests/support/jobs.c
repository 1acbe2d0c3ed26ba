#include "support/jobs.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#define WATCHDOG_SECONDS 90
#define FLAGS 8

/* In the job's shared memory. Sequentially consistent: nothing here is hot. */
typedef struct {
    _Atomic pid_t pids[RANKS_LIMIT];
    _Atomic int flags[FLAGS];
} shared_state;

typedef struct {
    pid_t pid;
    const char *name;
    rank_body *body;
    job_options options;
} running_job;

static running_job running[MAX_JOBS_AT_ONCE];
static int at_once = 4;
static int running_count;

static shared_state *state_of(const rank_context *self)
{
    return self->shared;
}

static void run_rank(const rank_context *self)
{
    state_of(self)->pids[self->rank] = getpid();
    ((const running_job *)self->argument)->body(self);
}

static void finish_one(void)
{
    int status;
    pid_t pid = wait(&status);
    running_job *ended = running;
    while (ended < running + running_count && ended->pid != pid)
        ended++;
    CHECK(ended < running + running_count);
    if (status != 0)
        FAIL("%s failed, with %d ranks and argument %ld", ended->name, ended->options.size,
             ended->options.argument);
    *ended = running[--running_count];
}

void job_start(const char *name, rank_body *body, job_options options)
{
    if (running_count == at_once)
        finish_one();
    running_job *started = &running[running_count++];
    *started = (running_job){0, name, body, options};
    CHECK(fflush(NULL) == 0);
    started->pid = fork();
    CHECK(started->pid >= 0);
    if (started->pid > 0)
        return;
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    CHECK(setenv("TUTTI_LOG", "off", 0) == 0);
    int seconds = options.watchdog_seconds ? options.watchdog_seconds : WATCHDOG_SECONDS;
    ranks_run_with(&(rank_options){.size = options.size,
                                   .mode = options.as_threads ? AS_THREADS : AS_PROCESSES,
                                   .argument = started,
                                   .no_comm = options.no_comm,
                                   .killed_ranks = options.killed,
                                   .watchdog_seconds = seconds},
                   run_rank);
    _exit(0);
}

void jobs_set_limit(int count)
{
    at_once = count;
}

void jobs_wait(void)
{
    while (running_count > 0)
        finish_one();
}

long job_argument(const rank_context *self)
{
    return ((const running_job *)self->argument)->options.argument;
}

void *job_shared(const rank_context *self)
{
    return state_of(self) + 1;
}

void job_raise_flag(const rank_context *self, int flag)
{
    state_of(self)->flags[flag]++;
}

int job_flag(const rank_context *self, int flag)
{
    return state_of(self)->flags[flag];
}

void job_wait_flag(const rank_context *self, int flag, int count)
{
    while (job_flag(self, flag) < count)
        sleep_ms(2);
}

pid_t job_pid(const rank_context *self, int rank)
{
    while (state_of(self)->pids[rank] == 0)
        sleep_ms(1);
    return state_of(self)->pids[rank];
}

void job_signal_rank(const rank_context *self, int rank, int signal)
{
    CHECK(kill(job_pid(self, rank), signal) == 0);
}

static bool is_stopped(pid_t pid)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "r");
    CHECK(file && fgets(text, sizeof text, file));
    fclose(file);
    return strstr(text, ") T ") != NULL;
}

void job_wait_stopped(const rank_context *self, int rank)
{
    while (!is_stopped(job_pid(self, rank)))
        sleep_ms(2);
}

void job_stop_rank(const rank_context *self, int rank)
{
    job_signal_rank(self, rank, SIGSTOP);
    job_wait_stopped(self, rank);
}

void signal_self_after(int signal, long microseconds)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    struct itimerspec when = {
        .it_value = {microseconds / 1000000, microseconds % 1000000 * 1000 + 1}};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &when, NULL) == 0);
}

void sleep_ms(long milliseconds)
{
    sleep_microseconds(1000 * milliseconds);
}

double seconds_now(void)
{
    struct timespec now;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void set_setting(const char *name, const char *value)
{
    CHECK((value ? setenv(name, value, 1) : unsetenv(name)) == 0);
}

static int real_stderr;
static int captured;

void log_capture(void)
{
    real_stderr = dup(STDERR_FILENO);
    captured = memfd_create("log", MFD_CLOEXEC);
    CHECK(real_stderr >= 0 && captured >= 0 && dup2(captured, STDERR_FILENO) >= 0);
}

const char *log_release(void)
{
    static char text[16384];
    CHECK(dup2(real_stderr, STDERR_FILENO) >= 0);
    ssize_t length = pread(captured, text, sizeof text - 1, 0);
    CHECK(length >= 0 && close(captured) == 0 && close(real_stderr) == 0);
    text[length] = '\0';
    return text;
}

/* libfabric never frees its record of a connection that is half made when its endpoint closes. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}
