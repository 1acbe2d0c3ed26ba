#include "run/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/fail.h"
#include "cuda_loader.h"

#define DROP_IN_FOLDER "../lib/tutti" /* relative to this program's folder */
#define MAX_GPUS 255                  /* the count is returned as an exit status */

static void export_text(const char *name, const char *value)
{
    if (setenv(name, value, 1) != 0)
        FAIL_RUN("cannot set the ranks' environment: %s", strerror(errno));
}

static bool set_number(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    return setenv(name, text, 1) == 0;
}

static void export_number(const char *name, int value)
{
    if (!set_number(name, value))
        FAIL_RUN("cannot set the ranks' environment: %s", strerror(errno));
}

static void export_id(void)
{
    tutti_id id;
    char text[2 * sizeof id.bytes + 1];
    require_ok(tutti_id_create(&id));
    for (size_t i = 0; i < sizeof id.bytes; i++)
        snprintf(text + 2 * i, 3, "%02x", id.bytes[i]);
    export_text("TUTTI_ID", text);
}

/* The socket stays bound, so that no other job is given the port. It never listens, so rank 0's
 * store can still bind the port with SO_REUSEADDR. Tutti itself does not need the port. */
static void export_free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t length = sizeof address;
    int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (holder >= 0 && setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(holder, (struct sockaddr *)&address, length) == 0 &&
        getsockname(holder, (struct sockaddr *)&address, &length) == 0)
        export_number("MASTER_PORT", ntohs(address.sin_port));
    else
        unsetenv("MASTER_PORT");
}

static void export_torchrun(int ranks)
{
    export_number("WORLD_SIZE", ranks);
    export_number("LOCAL_WORLD_SIZE", ranks);
    export_number("ROLE_WORLD_SIZE", ranks);
    export_number("GROUP_WORLD_SIZE", 1);
    export_number("GROUP_RANK", 0);
    export_text("ROLE_NAME", "default");
    export_text("MASTER_ADDR", "127.0.0.1");
    export_free_port();
    /* Frameworks that find a run's id do not start processes of their own. */
    export_number("TORCHELASTIC_RUN_ID", getpid());
    export_number("TORCHELASTIC_RESTART_COUNT", 0);
    export_number("TORCHELASTIC_MAX_RESTARTS", 0);
    export_text("TORCHELASTIC_USE_AGENT_STORE", "False");
    export_text("GLOO_SOCKET_IFNAME", "lo");
}

/* Finds a file or folder of a drop-in, for a variable that lists paths. */
static void find_drop_in(const char *option, const char *name, char path[PATH_MAX])
{
    char program[PATH_MAX];
    char folder[PATH_MAX + sizeof DROP_IN_FOLDER];
    if (!realpath("/proc/self/exe", program))
        FAIL_RUN("cannot find this program's folder: %s", strerror(errno));
    *strrchr(program, '/') = '\0';
    snprintf(folder, sizeof folder, "%s/" DROP_IN_FOLDER, program);
    int descriptor = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 || faccessat(descriptor, name, R_OK, 0) != 0 || !realpath(folder, program))
        FAIL_RUN("%s needs %s/%s: %s", option, folder, name, strerror(errno));
    /* Such a list cannot quote, so a path with special characters goes through /proc/PID/fd. */
    if (strpbrk(program, " :$") || snprintf(path, PATH_MAX, "%s/%s", program, name) >= PATH_MAX)
        snprintf(path, PATH_MAX, "/proc/%d/fd/%d/%s", getpid(), descriptor, name);
}

/* The user's entries stay in front: a sanitizer's runtime and a profiler must precede libnccl. */
static void append_drop_in(const char *variable, const char *option, const char *name)
{
    char path[PATH_MAX];
    find_drop_in(option, name, path);
    const char *others = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%s%s", others ? others : "", others && *others ? ":" : "", path) < 0)
        FAIL_RUN("out of memory");
    export_text(variable, list);
    free(list);
}

/* The variable is the whole request. The folder lets a Python without Tutti say what it lacks. */
static void replace_gloo(void)
{
    export_text("GLOO_DEVICE_TRANSPORT", "tutti");
    append_drop_in("PYTHONPATH", "--gloo", "gloo");
}

void environment_set_job(const job_spec *job)
{
    /* The whole job is on this machine, so it listens on loopback only. */
    export_text("TUTTI_IFACE", "lo");
    export_id();
    unsetenv("TUTTI_JOIN");
    export_number("TUTTI_SIZE", job->ranks);
    export_torchrun(job->ranks);
    if (job->nccl)
        append_drop_in("LD_PRELOAD", "--nccl", "libnccl.so.2");
    if (job->gloo)
        replace_gloo();
}

void environment_limit_threads(void)
{
    if (!getenv("OMP_NUM_THREADS"))
        export_text("OMP_NUM_THREADS", "1");
}

/* Scripts select a GPU by LOCAL_RANK, so it wraps around if there are more ranks than GPUs.
 * CUDA_VISIBLE_DEVICES cannot do that, as it may not list a GPU twice. */
bool environment_set_rank(int rank, int gpus, bool joins)
{
    if (joins && !set_number("TUTTI_JOIN", 1))
        return false;
    return set_number("TUTTI_RANK", rank) && set_number("RANK", rank) &&
           set_number("ROLE_RANK", rank) && set_number("LOCAL_RANK", gpus > 0 ? rank % gpus : rank);
}

/* In a child process, since initializing the driver starts threads. */
int environment_count_gpus(void)
{
    pid_t child = fork();
    if (child == 0) {
        int count = cuda_device_count();
        _exit(count < MAX_GPUS ? count : MAX_GPUS);
    }
    int status;
    bool answered = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    return answered ? WEXITSTATUS(status) : 0;
}
