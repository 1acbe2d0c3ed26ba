#include "run/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/fail.h"
#include "run/environment.h"

/* A shell's statuses for the same failures. */
#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

/* Returns only if it failed, with errno set. */
static void exec_rank(const launch *spec, int rank, bool joins)
{
    /* The last resort, for when both of the launcher's processes are killed at once. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != spec->parent)
        _exit(1);
    if (joins)
        setpgid(0, spec->group);
    if (spec->job->bind)
        binding_apply(&spec->cpus, rank, spec->job->ranks);
    if (rank > 0) {
        /* open takes the lowest free descriptor. */
        close(STDIN_FILENO);
        if (open("/dev/null", O_RDONLY) != STDIN_FILENO)
            return;
    }
    sigprocmask(SIG_SETMASK, spec->mask, NULL);
    if (environment_set_rank(rank, spec->gpus, joins))
        execvp(spec->job->command[0], spec->job->command);
}

/* A hint for a common mistake, or NULL if strerror says it best. */
static const char *likely_mistake(const char *program, int code)
{
    struct stat file;
    bool exists = stat(program, &file) == 0;
    const char *ending = strrchr(program, '.');
    if (exists && S_ISDIR(file.st_mode))
        return "it is a folder";
    if (exists && ending && strcmp(ending, ".py") == 0 && access(program, X_OK) != 0)
        return "put python3 before it";
    if (code != ENOENT)
        return NULL;
    if (exists)
        return strchr(program, '/') ? "its interpreter or loader is missing"
                                    : "it is not in PATH; put ./ before it";
    if (program[strcspn(program, "=/ ")] == '=')
        return "to set a variable, put it before tutti run";
    return strchr(program, ' ')
               ? "there is no such file; leave out any quotes around the whole command"
               : NULL;
}

static int explain_exec_failure(const char *program, int code)
{
    const char *mistake = likely_mistake(program, code);
    report("cannot run \"%s\": %s", program, mistake ? mistake : strerror(code));
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

int spawn_rank(const launch *spec, int rank, bool joins, pid_t *pid)
{
    /* A successful exec closes the pipe; a failed one sends its errno through it. */
    int error_pipe[2];
    *pid = pipe2(error_pipe, O_CLOEXEC) == 0 ? fork() : -1;
    if (*pid < 0) {
        report("cannot start rank %d: %s; see the limits in ulimit -a", rank, strerror(errno));
        return 1;
    }
    if (*pid == 0) {
        exec_rank(spec, rank, joins);
        _exit(write(error_pipe[1], &errno, sizeof errno) > 0 ? EXIT_NOT_FOUND : 1);
    }
    close(error_pipe[1]);
    int code;
    bool failed = read(error_pipe[0], &code, sizeof code) == sizeof code;
    close(error_pipe[0]);
    return failed ? explain_exec_failure(spec->job->command[0], code) : 0;
}

void spawn_prepare(launch *spec, const job_spec *job, const sigset_t *mask)
{
    *spec = (launch){.job = job, .mask = mask, .parent = getpid(), .group = getpgrp()};
    /* A job on cores needs distinct local ranks, by which its libraries choose who writes files. */
    bool on_cores = job->gloo && !job->nccl;
    spec->gpus = job->ranks > 1 && !on_cores ? environment_count_gpus() : 0;
    binding_read_cpus(&spec->cpus);
    if (job->gloo && job->ranks > 1 && (!job->bind || job->ranks > spec->cpus.count))
        environment_limit_threads();
}
