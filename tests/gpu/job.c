#include "gpu/job.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define MAX_THREADS 16
#define WATCHDOG_SECONDS 40

struct cuda_driver cuda;

typedef struct {
    const placement *place;
    gpu_body *body;
} job;

typedef struct {
    gpu_rank self;
    gpu_body *body;
    pthread_t thread;
} rank_thread;

bool gpu_is_simulated(void)
{
    return getenv("TESTS_GPU_SIMULATED") != NULL;
}

void gpu_require_traced_kernels(void)
{
    if (!gpu_is_simulated())
        SKIP("only the simulator can trace what kernels read and write");
#ifndef HAVE_TRACED_KERNELS
    SKIP("tracing kernels needs a build with gcc, and without ThreadSanitizer");
#endif
}

size_t gpu_scale(size_t real, size_t simulated)
{
    return gpu_is_simulated() ? simulated : real;
}

static bool spans_machines(const placement *place)
{
    const char *transport = place->transport ? place->transport : getenv("TUTTI_TRANSPORT");
    return place->machines ||
           (transport && (strcmp(transport, "tcp") == 0 || strcmp(transport, "fabric") == 0));
}

bool gpu_is_proxied(const placement *place)
{
    return spans_machines(place) || place->host_ranks ||
           (place->path && strcmp(place->path, "proxy") == 0);
}

op_case *gpu_prepare(gpu_rank *self, case_spec spec)
{
    if (gpu_is_host_rank(self) && spec.premul)
        spec.premul = PREMUL_HOST_SCALAR;
    return case_prepare(self->comm, &spec, &self->memory);
}

void gpu_run_case(gpu_rank *self, case_spec spec)
{
    op_case *test = gpu_prepare(self, spec);
    CHECK_OK(case_issue(test));
    case_finish(test);
}

static void load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(library);
#define FIND(name, ...) CHECK((*(void **)&cuda.name = dlsym(library, #name)));
    TEST_CUDA_FUNCTIONS(FIND)
    CUDA(cuInit, 0);
}

/* In a child, since a process that has started CUDA cannot fork ranks. The simulator's count
 * depends on its topology. */
static int count_gpus(void)
{
    static int count;
    if (count && !gpu_is_simulated())
        return count;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        if (tutti_gpu_support() != TUTTI_OK)
            SKIP(tutti_last_error());
        load_driver();
        CUDA(cuDeviceGetCount, &count);
        _exit(count);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    if (WEXITSTATUS(status) == 77)
        _exit(77);
    return count = WEXITSTATUS(status);
}

void gpu_select(int gpu)
{
    void *context;
    CUDA(cuDevicePrimaryCtxRetain, &context, gpu);
    CUDA(cuCtxSetCurrent, context);
}

static void select_gpu(const placement *place, int rank)
{
    gpu_select(place->gpus ? place->gpus[rank] - '0' : 0);
}

void gpu_barrier(const gpu_rank *self)
{
    pthread_barrier_wait(self->barrier);
}

bool gpu_find_proxy_file(const char *name, char path[GPU_THREAD_PATH_BYTES])
{
    glob_t names;
    bool found = false;
    CHECK(glob("/proc/self/task/*/comm", 0, NULL, &names) == 0);
    for (size_t i = 0; i < names.gl_pathc && !found; i++) {
        char thread[32] = "";
        FILE *file = fopen(names.gl_pathv[i], "r");
        found = file && fgets(thread, sizeof thread, file) && strcmp(thread, "tutti-proxy\n") == 0;
        CHECK(!file || fclose(file) == 0);
        snprintf(path, GPU_THREAD_PATH_BYTES, "%s/%s", dirname(names.gl_pathv[i]), name);
    }
    globfree(&names);
    return found;
}

/* ---- Ranks ---- */

static void *rank_main(void *argument)
{
    rank_thread *thread = argument;
    gpu_rank *self = &thread->self;
    const placement *place = self->place;
    tutti_config config = TUTTI_CONFIG_INIT;
    config.max_blocks = self->rank % 2 ? place->max_blocks : 0;
    config.timeout = place->timeout;
    config.peer_timeout = place->peer_timeout;
    if (!place->late_device)
        select_gpu(place, self->rank);
    if (!place->no_comm)
        CHECK_OK(tutti_init_rank(&self->comm, self->id, self->rank, self->size, &config));
    select_gpu(place, self->rank);
    if (place->streams == OWN_STREAMS)
        self->stream = gpu_new_stream();
    gpu_arena_open(self);
    gpu_barrier(self);
    thread->body(self);
    CHECK_OK(tutti_destroy(self->comm));
    gpu_arena_close(self);
    return NULL;
}

static void host_rank_main(const rank_context *process)
{
    const job *work = process->argument;
    const placement *place = work->place;
    gpu_rank self = {process->rank,
                     process->size,
                     place,
                     process->id,
                     NULL,
                     TUTTI_HOST,
                     .barrier = process->shared};
    CHECK(place->threads == 1);
    CHECK(!place->hides_gpus || setenv("CUDA_VISIBLE_DEVICES", "", 1) == 0);
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = place->timeout;
    config.peer_timeout = place->peer_timeout;
    CHECK_OK(tutti_init_rank(&self.comm, self.id, self.rank, self.size, &config));
    gpu_arena_open(&self);
    gpu_barrier(&self);
    work->body(&self);
    CHECK_OK(tutti_destroy(self.comm));
    gpu_arena_close(&self);
}

static void make_barrier(const rank_context *process, int ranks)
{
    pthread_barrierattr_t attributes;
    CHECK(pthread_barrierattr_init(&attributes) == 0);
    CHECK(pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) == 0);
    if (process->rank == 0)
        CHECK(pthread_barrier_init(process->shared, &attributes, (unsigned)ranks) == 0);
    ranks_barrier(process);
}

static void process_main(const rank_context *process)
{
    const job *work = process->argument;
    const placement *place = work->place;
    int size = place->processes * place->threads;
    make_barrier(process, size);
    if (place->transport)
        CHECK(setenv("TUTTI_TRANSPORT", place->transport, 1) == 0);
    if (place->machines)
        CHECK(setenv("TUTTI_MACHINE", (char[]){place->machines[process->rank], 0}, 1) == 0);
    /* rxm would clear 85 MiB for each communicator. */
    if (place->fabric)
        CHECK(setenv("TUTTI_NETWORK", "fabric", 1) == 0 && setenv("FI_PROVIDER", "tcp", 1) == 0 &&
              setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", 1) == 0);
    if (place->host_ranks >> process->rank & 1) {
        host_rank_main(process);
        return;
    }
    load_driver();
    void *stream = place->streams == PER_THREAD_STREAMS ? TT_CUDA_PER_THREAD_STREAM : NULL;
    if (place->streams == SHARED_STREAM) {
        select_gpu(place, process->rank * place->threads);
        stream = gpu_new_stream();
    }
    rank_thread threads[MAX_THREADS];
    CHECK(place->threads <= MAX_THREADS);
    for (int i = 0; i < place->threads; i++) {
        threads[i] = (rank_thread){{.rank = process->rank * place->threads + i,
                                    .size = size,
                                    .place = place,
                                    .id = process->id,
                                    .stream = stream,
                                    .barrier = process->shared},
                                   work->body};
        CHECK(pthread_create(&threads[i].thread, NULL, rank_main, &threads[i]) == 0);
    }
    for (int i = 0; i < place->threads; i++)
        CHECK(pthread_join(threads[i].thread, NULL) == 0);
}

static void set_variable(const char *name, const char *value)
{
    CHECK((value ? setenv(name, value, 1) : unsetenv(name)) == 0);
}

void gpu_run(const placement *place, gpu_body *body)
{
    set_variable("TESTS_GPU_TOPOLOGY", place->topology);
    int gpus = count_gpus();
    const char *only = getenv("TESTS_GPU_ONLY");
    if (only && !strstr(place->name, only))
        return;
    for (const char *gpu = place->gpus; gpu && *gpu; gpu++) {
        if (*gpu - '0' >= gpus) {
            fprintf(stderr, "left out, as it needs more GPUs: %s\n", place->name);
            return;
        }
    }
    bool proxied = gpu_is_proxied(place);
#ifndef HAVE_FABRIC
    if (place->fabric) {
        fprintf(stderr, "left out, as this build has no libfabric: %s\n", place->name);
        return;
    }
#endif
    fprintf(stderr, "%s\n", place->name);
    set_variable("TUTTI_GPU_PATH", place->path);
    set_variable("TUTTI_ALGO", place->algorithm);
    set_variable("TESTS_GPU_TRAFFIC", place->counts_traffic ? "1" : NULL);
    set_variable("TESTS_GPU_SMS", place->sms);
    set_variable("TESTS_GPU_ALLOCATION_WAITS", place->allocation_waits ? "1" : NULL);
    set_variable("TUTTI_LOG", place->logs ? "info" : "off");
    /* Threads whose kernels wait for each other need a hardware queue each. */
    bool needs_queues = place->path || proxied;
    set_variable("CUDA_DEVICE_MAX_CONNECTIONS", place->one_queue ? "1"
                                                : needs_queues   ? "32"
                                                                 : NULL);
    rank_options options = {.size = place->processes,
                            .mode = AS_PROCESSES,
                            .argument = &(job){place, body},
                            .no_comm = true,
                            .killed_ranks = place->killed_ranks,
                            .watchdog_seconds = (int)gpu_scale(WATCHDOG_SECONDS, 0)};
    ranks_run_with(&options, process_main);
}

char *gpu_run_for_log(const placement *place, gpu_body *body)
{
    int log = memfd_create("log", 0);
    CHECK(log >= 0 && fcntl(log, F_SETFL, O_APPEND) == 0);
    /* In a child, so that a failure's message is not lost. */
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(dup2(log, STDERR_FILENO) >= 0);
        gpu_run(place, body);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    size_t bytes = (size_t)lseek(log, 0, SEEK_END);
    char *text = calloc(bytes + 1, 1);
    CHECK(text && pread(log, text, bytes, 0) == (ssize_t)bytes && close(log) == 0);
    if (status != 0)
        FAIL("%s", text);
    return text;
}

void gpu_run_each(const placement *places, size_t count, gpu_body *body)
{
    for (size_t i = 0; i < count; i++)
        gpu_run(&places[i], body);
}

void gpu_run_fresh_comms(gpu_rank *self, gpu_body *const *bodies, size_t count)
{
    tutti_comm *whole = self->comm;
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(tutti_split(whole, 0, 0, &self->comm, NULL));
        bodies[i](self);
        CHECK_OK(tutti_destroy(self->comm));
        gpu_barrier(self);
        self->arena_used = self->arena_buffers = 0;
    }
    self->comm = whole;
}

/* The loader frees an ended thread's variables of the simulated driver under a lock that
 * ThreadSanitizer cannot see. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "race:_dl_deallocate_tls\n";
}
