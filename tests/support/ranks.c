#include "support/ranks.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "support/check.h"

#define POLL_MICROSECONDS 1000
#define LONGEST_POLL_MICROSECONDS 20000
#define KEPT_ALLOCATION_BYTES (30 << 20)

/* In memory that the children share. */
struct rank_job {
    rank_options options;
    rank_body *body;
    tutti_id id;
    pthread_barrier_t barrier;
    alignas(64) char shared[RANKS_SHARED_BYTES];
};

void sleep_microseconds(long microseconds)
{
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (nanosleep(&left, &left) != 0)
        CHECK(errno == EINTR);
}

void ranks_barrier(const rank_context *self)
{
    pthread_barrier_wait(&self->job->barrier);
}

static rank_context context_of(rank_job *job, int rank)
{
    return (rank_context){.rank = rank,
                          .size = job->options.size,
                          .mode = job->options.mode,
                          .id = &job->id,
                          .argument = job->options.argument,
                          .shared = job->shared,
                          .job = job};
}

static void *rank_main(void *context)
{
    rank_context *self = context;
    const rank_options *options = &self->job->options;
    if (!options->no_comm)
        CHECK_OK(tutti_init_rank(&self->comm, self->id, self->rank, self->size, options->config));
    self->job->body(self);
    CHECK_OK(tutti_destroy(self->comm));
    return NULL;
}

static void run_threads(rank_job *job)
{
    int size = job->options.size;
    struct {
        pthread_t thread;
        rank_context context;
    } *ranks = calloc((size_t)size, sizeof *ranks);
    CHECK(ranks);
    for (int rank = 0; rank < size; rank++) {
        ranks[rank].context = context_of(job, rank);
        CHECK(pthread_create(&ranks[rank].thread, NULL, rank_main, &ranks[rank].context) == 0);
    }
    for (int rank = 0; rank < size; rank++)
        CHECK(pthread_join(ranks[rank].thread, NULL) == 0);
    free(ranks);
}

/* TEST_MACHINES has a letter for each rank's machine, and repeats. */
static const char *machine_letters(void)
{
    const char *letters = getenv("TEST_MACHINES");
    return letters && *letters ? letters : NULL;
}

bool ranks_share_memory(const rank_context *self, int a, int b)
{
    const char *transport = getenv("TUTTI_TRANSPORT");
    const char *letters = self->mode == AS_PROCESSES ? machine_letters() : NULL;
    if (transport && (strcmp(transport, "tcp") == 0 || strcmp(transport, "fabric") == 0))
        return a == b;
    return !letters || letters[(size_t)a % strlen(letters)] == letters[(size_t)b % strlen(letters)];
}

bool ranks_use_network(void)
{
    return machine_letters() || !ranks_share_memory(&(rank_context){0}, 0, 1);
}

/* libfabric takes a third of a second to load and start, so a sweep's many ranks inherit it. The
 * transport's own tests start it cold. */
__attribute__((constructor)) static void start_libfabric_once(void)
{
    const char *transport = getenv("TUTTI_TRANSPORT");
    if (!transport || strcmp(transport, "fabric") != 0)
        return;
    /* Or the PSM libraries would take over signals. */
    CHECK(setenv("IPATH_NO_BACKTRACE", "1", 1) == 0 && setenv("HFI_NO_BACKTRACE", "1", 1) == 0);
    void *library = dlopen("libfabric.so.1", RTLD_NOW);
    CHECK(library);
    int (*list_parameters)(void **, int *) = dlsym(library, "fi_getparams");
    static void *parameters;
    CHECK(list_parameters(&parameters, &(int){0}) == 0);
}

void rank_take_machine(int rank)
{
    const char *letters = machine_letters();
    if (letters)
        CHECK(setenv("TUTTI_MACHINE", (char[]){letters[(size_t)rank % strlen(letters)], 0}, 1) ==
              0);
}

pid_t id_holder_start(tutti_id *id)
{
    int ends[2];
    CHECK(pipe(ends) == 0);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        CHECK_OK(tutti_id_create(id));
        CHECK(write(ends[1], id, sizeof *id) == sizeof *id);
        for (;;)
            pause();
    }
    CHECK(close(ends[1]) == 0 && read(ends[0], id, sizeof *id) == sizeof *id &&
          close(ends[0]) == 0);
    return pid;
}

void id_holder_stop(pid_t holder)
{
    int status;
    CHECK(kill(holder, SIGKILL) == 0 && waitpid(holder, &status, 0) == holder);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static pid_t child_start(rank_job *job, int child)
{
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid > 0)
        return pid;
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    /* Tests allocate for every call: keep freed pages rather than fault them in again. */
    mallopt(M_MMAP_THRESHOLD, KEPT_ALLOCATION_BYTES);
    mallopt(M_TRIM_THRESHOLD, 8 * KEPT_ALLOCATION_BYTES);
    rank_context self = context_of(job, child);
    if (self.mode == AS_THREADS) {
        run_threads(job);
    } else {
        rank_take_machine(child);
        rank_main(&self);
    }
    exit(0); /* not _exit: sanitizers report from exit handlers */
}

static bool ended_as_planned(const rank_options *options, int child, int status)
{
    if (options->killed_ranks >> child & 1)
        return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

/* A child's id is cleared when it is reaped, so no other process can come to have it. */
static void children_kill(const pid_t *children, int count)
{
    for (int child = 0; child < count; child++) {
        if (children[child] > 0) {
            kill(children[child], SIGKILL);
            waitpid(children[child], NULL, 0);
        }
    }
}

static void children_await(const rank_options *options, pid_t *children, int count)
{
    const char *mode = options->mode == AS_THREADS ? "threads" : "processes";
    int seconds = options->watchdog_seconds ? options->watchdog_seconds : RANKS_WATCHDOG_SECONDS;
    time_t deadline = time(NULL) + seconds;
    long pause = POLL_MICROSECONDS;
    for (int running = count; running > 0; sleep_microseconds(pause)) {
        pause += pause < LONGEST_POLL_MICROSECONDS ? pause / 50 : 0;
        for (int child = 0; child < count; child++) {
            int status = 0;
            if (children[child] == 0 || waitpid(children[child], &status, WNOHANG) <= 0)
                continue;
            children[child] = 0;
            running--;
            if (!ended_as_planned(options, child, status)) {
                children_kill(children, count);
                FAIL("%d ranks as %s: process %d ended with wait status 0x%x", options->size, mode,
                     child, (unsigned)status);
            }
        }
        if (time(NULL) > deadline) {
            fprintf(stderr, "%d ranks as %s: still running after %d s\n", options->size, mode,
                    seconds);
            raise(SIGQUIT); /* prints all stacks, and fails: see timeout.c */
            _exit(1);
        }
    }
}

static rank_job *job_create(const rank_options *options, rank_body *body)
{
    rank_job *job =
        mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(job != MAP_FAILED);
    job->options = *options;
    job->body = body;
    pthread_barrierattr_t attributes;
    CHECK(pthread_barrierattr_init(&attributes) == 0);
    CHECK(pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) == 0);
    CHECK(pthread_barrier_init(&job->barrier, &attributes, (unsigned)options->size) == 0);
    return job;
}

void ranks_run_with(const rank_options *options, rank_body *body)
{
    rank_job *job = job_create(options, body);
    int count = options->mode == AS_THREADS ? 1 : options->size;
    pid_t children[RANKS_LIMIT];
    CHECK(count <= RANKS_LIMIT);
    CHECK(fflush(NULL) == 0);
    pid_t holder = id_holder_start(&job->id);
    for (int child = 0; child < count; child++)
        children[child] = child_start(job, child);
    children_await(options, children, count);
    id_holder_stop(holder);
    CHECK(munmap(job, sizeof *job) == 0);
}

void ranks_run(int size, rank_mode mode, rank_body *body, const void *argument)
{
    ranks_run_with(&(rank_options){.size = size, .mode = mode, .argument = argument}, body);
}

void ranks_run_both(int size, rank_body *body, const void *argument)
{
    ranks_run(size, AS_THREADS, body, argument);
    ranks_run(size, AS_PROCESSES, body, argument);
}
