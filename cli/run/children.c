#include "run/children.h"

#include <dirent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/fail.h"
#include "common/parse.h"
#include "common/timing.h"

typedef struct {
    pid_t pids[4 * MAX_RANKS];
    size_t count;
} pid_set;

void children_adopt_orphans(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static bool is_child(pid_t pid)
{
    siginfo_t info;
    return pid > 0 && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static bool is_new(pid_set *seen, pid_t pid)
{
    for (size_t i = 0; i < seen->count; i++)
        if (seen->pids[i] == pid)
            return false;
    if (seen->count == COUNT_OF(seen->pids))
        return false;
    seen->pids[seen->count++] = pid;
    return true;
}

/* Signals only children, whose pids cannot be reused until this process reaps them. With `seen`,
 * each gets the signal only once. */
static int signal_children(int number, pid_set *seen)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int reached = 0;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        reached += is_child(pid) && (!seen || is_new(seen, pid)) && kill(pid, number) == 0;
    }
    closedir(processes);
    return reached;
}

/* Reaps those that have ended. */
static bool any_left(void)
{
    pid_t pid;
    do
        pid = waitpid(-1, NULL, WNOHANG);
    while (pid > 0);
    return pid == 0;
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
}

void children_end_all(double grace)
{
    /* Each pass also finds the processes that were orphaned since the last. */
    pid_set warned = {.count = 0};
    for (int64_t start = clock_now(); any_left() && seconds_since(start) < grace; pause_briefly())
        signal_children(SIGTERM, &warned);
    while (any_left() && signal_children(SIGKILL, NULL) > 0)
        pause_briefly();
}
