/* Starts the benchmark's ranks, as processes or as threads. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "bench/memory.h"
#include "bench/sweep.h"
#include "commands.h"
#include "common/binding.h"
#include "common/cuda.h"
#include "common/fail.h"
#include "common/launched.h"
#include "common/pattern.h"
#include "common/plot.h"
#include "run/job.h"

#define DEFAULT_RANKS 2

typedef struct {
    const bench_options *options;
    cpu_list cpus;
    tutti_id id;
} thread_job;

typedef struct {
    const thread_job *job;
    int rank;
    pthread_t thread;
} rank_thread;

/* Checks that need the job's size, which under a launcher is known only after init. */
static void check_job(const bench_options *options, const tutti_comm *comm)
{
    if (options->op == TUTTI_PROD && !is_integer_type(options->type) &&
        tutti_size(comm) > PATTERN_PERIOD)
        FAIL_USAGE("a float product can be checked for at most %d ranks", PATTERN_PERIOD);
    memory_check_fits(options, tutti_local_rank(comm) + 1);
    if (options->plot && tutti_rank(comm) == 0)
        plot_check_writable(options->plot);
}

/* `id` is NULL under a launcher, where tutti_init finds the id and the rank. */
static void run_rank(const bench_options *options, const tutti_id *id, int local_rank)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    if (options->memory == MEMORY_GPU)
        config.device = cuda_select(local_rank);
    tutti_comm *comm;
    require_ok(id ? tutti_init_rank(&comm, id, local_rank, options->ranks, &config)
                  : tutti_init(&comm, &config));
    if (!id)
        check_job(options, comm);
    sweep_sizes(options, comm);
    require_ok(tutti_destroy(comm));
}

static void *run_rank_thread(void *argument)
{
    const rank_thread *self = argument;
    binding_apply(&self->job->cpus, self->rank, self->job->options->ranks);
    run_rank(self->job->options, &self->job->id, self->rank);
    return NULL;
}

static void run_threads(const bench_options *options)
{
    thread_job all = {.options = options};
    binding_read_cpus(&all.cpus);
    require_ok(tutti_id_create(&all.id));
    rank_thread *threads = allocate((size_t)options->ranks, sizeof *threads);
    for (int rank = 0; rank < options->ranks; rank++) {
        threads[rank] = (rank_thread){.job = &all, .rank = rank};
        int code = pthread_create(&threads[rank].thread, NULL, run_rank_thread, &threads[rank]);
        if (code != 0)
            FAIL_RUN("cannot start rank %d: %s", rank, strerror(code));
    }
    for (int rank = 0; rank < options->ranks; rank++)
        pthread_join(threads[rank].thread, NULL);
    free(threads);
}

/* Runs this same command line as a job. */
static int run_processes(int ranks, int argc, char **argv)
{
    char **words = allocate((size_t)argc + 2, sizeof *words);
    words[0] = realpath("/proc/self/exe", NULL);
    if (!words[0])
        FAIL_RUN("cannot find this program through /proc/self/exe: %s", strerror(errno));
    memcpy(words + 1, argv, (size_t)argc * sizeof *argv);
    int status = job_run(&(job_spec){.command = words, .ranks = ranks, .bind = true});
    free(words[0]);
    free(words);
    return status;
}

static memory_choice resolve_memory(memory_choice choice)
{
    if (choice == MEMORY_HOST)
        return choice;
    /* Threads on one GPU wait for each other's kernels, so each stream needs a hardware queue. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (tutti_gpu_support() == TUTTI_OK)
        return MEMORY_GPU;
    if (choice == MEMORY_GPU)
        FAIL_RUN("cannot use GPU memory: %s", tutti_last_error());
    return MEMORY_HOST;
}

/* A one-rank job of another launcher is usually an interactive shell, as from srun --pty. */
static bool is_launched(const bench_options *options)
{
    int size;
    const char *launcher = tutti_launcher(&size, NULL);
    if (!launcher || (size == 1 && strcmp(launcher, "tutti run") != 0))
        return false;
    if (options->threads)
        FAIL_USAGE("--threads starts its own ranks, so it cannot be used under %s", launcher);
    if (options->ranks && size > 0 && options->ranks != size)
        FAIL_USAGE("-n is %d, but this is one of %d ranks started by %s; leave -n out",
                   options->ranks, size, launcher);
    return true;
}

int bench_command(int argc, char **argv)
{
    bench_options options;
    bench_options_parse(argc, argv, &options);
    if (is_launched(&options)) {
        options.memory = resolve_memory(options.memory);
        run_rank(&options, NULL, launched_rank());
        return 0;
    }
    if (options.ranks == 0)
        options.ranks = DEFAULT_RANKS;
    memory_check_fits(&options, options.ranks);
    if (options.plot)
        plot_check_writable(options.plot);
    if (!options.threads)
        return run_processes(options.ranks, argc, argv);
    options.memory = resolve_memory(options.memory);
    run_threads(&options);
    return 0;
}
