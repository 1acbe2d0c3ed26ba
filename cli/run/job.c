/* The launcher is two processes, so that either can end the job if the other is killed. This one,
 * which the user started, only forwards signals to its child, the supervisor. */
#include "run/job.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/fail.h"
#include "run/children.h"
#include "run/outcome.h"
#include "run/supervisor.h"

static sigset_t awaited_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

/* Returns the supervisor's wait status. */
static int relay_signals(pid_t supervisor, int channel, const sigset_t *awaited)
{
    int status = 0;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(awaited, &info);
        if (number < 0 || number == SIGCHLD)
            continue;
        bool from_terminal = info.si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
        forwarded_signal forwarded = {(unsigned char)number, from_terminal};
        send(channel, &forwarded, sizeof forwarded, MSG_NOSIGNAL);
    }
    return status;
}

int job_run(const job_spec *job)
{
    sigset_t awaited = awaited_signals();
    sigset_t original;
    /* If SIGCHLD were inherited as ignored, children would vanish without a status. */
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &original);
    children_adopt_orphans();
    int channel[2];
    pid_t supervisor = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) == 0)
        supervisor = fork();
    if (supervisor < 0)
        FAIL_RUN("cannot start the job: %s", strerror(errno));
    close(channel[supervisor == 0 ? 0 : 1]);
    if (supervisor == 0)
        exit_now(supervise(job, channel[1], &original));
    int status = relay_signals(supervisor, channel[0], &awaited);
    close(channel[0]);
    if (WIFSIGNALED(status)) {
        children_end_all(0);
        report("the job's supervisor was killed by signal %d", WTERMSIG(status));
    }
    return exit_status_of(status);
}
