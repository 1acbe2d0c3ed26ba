#include "run/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/fail.h"
#include "common/parse.h"
#include "common/timing.h"
#include "run/children.h"
#include "run/environment.h"
#include "run/events.h"
#include "run/outcome.h"
#include "run/spawn.h"

#define SETTLE_SECONDS 0.05 /* failures this close together count as simultaneous */
#define DIAGNOSIS_SECONDS 2 /* for the other ranks to report their errors */
#define TERM_SECONDS 1

typedef struct {
    pid_t pids[MAX_RANKS];      /* 0 once reaped */
    bool is_joining[MAX_RANKS]; /* it is a replacement that has yet to be admitted */
    int running;                /* without those */
    int replaced;
    launch launch;
    int channel;
    int child_signals;
    int events;
    off_t events_read;
    bool launcher_died; /* the process that the user started */
    outcome outcome;
} supervisor;

static void signal_ranks(const supervisor *self, int number)
{
    for (int rank = 0; rank < self->outcome.job->ranks; rank++)
        if (self->pids[rank] > 0)
            kill(self->pids[rank], number);
}

static void note_admissions(supervisor *self)
{
    for (int rank; (rank = events_next_admission(self->events, &self->events_read)) >= 0;) {
        if (rank < self->outcome.job->ranks && self->is_joining[rank]) {
            self->is_joining[rank] = false;
            self->running++;
            outcome_forget_failures(&self->outcome, rank);
        }
    }
}

/* Once a rank has finished, so is the job about to. */
static void replace(supervisor *self, int rank)
{
    int most = self->outcome.job->replacements;
    if (self->running == 0 || self->outcome.succeeded > 0 || self->outcome.interrupted)
        return;
    if (self->replaced == most) {
        report("not replacing rank %d: the limit of %d has been reached", rank, most);
        return;
    }
    report("starting replacement %d of at most %d, for rank %d", ++self->replaced, most, rank);
    pid_t pid;
    self->is_joining[rank] = spawn_rank(&self->launch, rank, true, &pid) == 0;
    self->pids[rank] = self->is_joining[rank] ? pid : 0;
}

static void end_rank(supervisor *self, int rank, int status)
{
    bool replaces = self->outcome.job->replacements > 0;
    if (replaces)
        note_admissions(self);
    bool was_joining = self->is_joining[rank];
    self->pids[rank] = 0;
    self->is_joining[rank] = false;
    self->running -= !was_joining;
    events_report_end(self->events, rank, status);
    /* A replacement that gives up in good order has not finished the rank's work. */
    if (!was_joining || exit_status_of(status) != 0)
        outcome_add(&self->outcome, rank, status);
    if (replaces && exit_status_of(status) != 0)
        replace(self, rank);
}

static bool reap(supervisor *self, pid_t which)
{
    int status;
    pid_t pid = waitpid(which, &status, WNOHANG);
    for (int rank = 0; pid > 0 && rank < self->outcome.job->ranks; rank++)
        if (self->pids[rank] == pid)
            end_rank(self, rank, status);
    return pid > 0;
}

static void reap_ended(supervisor *self)
{
    /* SIGCHLD names the child that ended first, while waitpid(-1) returns the oldest. */
    struct signalfd_siginfo info;
    if (read(self->child_signals, &info, sizeof info) == sizeof info)
        reap(self, (pid_t)info.ssi_pid);
    while (reap(self, -1))
        continue;
}

static void receive_signal(supervisor *self)
{
    forwarded_signal forwarded;
    self->launcher_died =
        recv(self->channel, &forwarded, sizeof forwarded, MSG_WAITALL) != sizeof forwarded;
    if (self->launcher_died)
        return;
    if (forwarded.number != SIGUSR1 && forwarded.number != SIGUSR2)
        self->outcome.interrupted = true;
    if (!forwarded.from_terminal)
        signal_ranks(self, forwarded.number);
}

static bool is_active(const supervisor *self)
{
    return self->running > 0 && !self->launcher_died;
}

static void handle_events(supervisor *self, int milliseconds)
{
    struct pollfd sources[] = {{self->channel, POLLIN, 0}, {self->child_signals, POLLIN, 0}};
    if (poll(sources, COUNT_OF(sources), milliseconds) <= 0)
        return;
    if (sources[0].revents)
        receive_signal(self);
    if (sources[1].revents)
        reap_ended(self);
}

static void watch_for(supervisor *self, double seconds)
{
    int64_t start = clock_now();
    double left = seconds;
    while (left > 0 && is_active(self)) {
        handle_events(self, (int)(left * 1000) + 1);
        left = seconds - seconds_since(start);
    }
}

static void watch(supervisor *self)
{
    while (is_active(self) && !outcome_has_failure(&self->outcome))
        handle_events(self, -1);
    watch_for(self, SETTLE_SECONDS);
    outcome_settle(&self->outcome);
    while (is_active(self) && self->outcome.job->keep_going)
        handle_events(self, -1);
    watch_for(self, DIAGNOSIS_SECONDS);
    if (is_active(self))
        report("ending the %d %s still running", self->running,
               self->running == 1 ? "rank that is" : "ranks that are");
}

static int open_child_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    int descriptor = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (descriptor < 0)
        FAIL_RUN("cannot watch the ranks: %s", strerror(errno));
    return descriptor;
}

int supervise(const job_spec *job, int channel, const sigset_t *mask)
{
    /* Neither a closed stderr nor a signal meant for the job may end or stop this process. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    children_adopt_orphans();
    supervisor self = {.running = job->ranks,
                       .channel = channel,
                       .child_signals = open_child_signals(),
                       .outcome = {.job = job}};
    environment_set_job(job);
    self.events = events_create();
    spawn_prepare(&self.launch, job, mask);
    int status = 0;
    for (int rank = 0; rank < job->ranks && status == 0; rank++)
        status = spawn_rank(&self.launch, rank, false, &self.pids[rank]);
    if (status != 0) {
        children_end_all(0);
        return status;
    }
    /* The ranks stay in the launcher's process group, and so keep its terminal and job control.
     * Leaving it lets this process outlive a SIGKILL to the whole group. Replacements can enter
     * that group only from the same session. */
    if (job->replacements > 0)
        setpgid(0, 0);
    else
        setsid();
    watch(&self);
    children_end_all(self.launcher_died ? 0 : TERM_SECONDS);
    return outcome_conclude(&self.outcome);
}
