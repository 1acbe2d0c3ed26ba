#include "run/outcome.h"

#include <string.h>
#include <sys/wait.h>

#include "common/fail.h"
#include "common/timing.h"

int exit_status_of(int status)
{
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void describe(int rank, int status)
{
    if (WIFSIGNALED(status))
        report("rank %d was killed by signal %d (%s)", rank, WTERMSIG(status),
               strsignal(WTERMSIG(status)));
    else
        report("rank %d exited with status %d", rank, WEXITSTATUS(status));
}

/* An error exit or SIGABRT may be a reaction to another rank's death; other signals rarely are. */
static bool crashed(int status)
{
    return WIFSIGNALED(status) && WTERMSIG(status) != SIGABRT;
}

bool outcome_has_failure(const outcome *self)
{
    return self->total.failed + self->total.killed > 0;
}

static void count(failures *counts, int status)
{
    if (counts->failed + counts->killed == 0)
        *counts = (failures){.first_status = status, .first_at = clock_now()};
    ++*(WIFSIGNALED(status) ? &counts->killed : &counts->failed);
}

void outcome_add(outcome *self, int rank, int status)
{
    if (exit_status_of(status) == 0) {
        self->succeeded++;
        return;
    }
    /* A dying rank's peers may notice, and exit, before the kernel has reported its death. */
    bool likelier_cause = !self->settled && crashed(status) && !crashed(self->first_status);
    if (!outcome_has_failure(self) || likelier_cause) {
        self->first_rank = rank;
        self->first_status = status;
    }
    count(&self->total, status);
    count(&self->of_rank[rank], status);
    if (self->job->keep_going)
        describe(rank, status);
}

void outcome_forget_failures(outcome *self, int rank)
{
    self->total.failed -= self->of_rank[rank].failed;
    self->total.killed -= self->of_rank[rank].killed;
    self->of_rank[rank] = (failures){0};
    if (rank != self->first_rank)
        return;
    int64_t earliest = INT64_MAX;
    for (int other = 0; other < self->job->ranks; other++) {
        const failures *theirs = &self->of_rank[other];
        if (theirs->first_at != 0 && theirs->first_at < earliest) {
            earliest = theirs->first_at;
            self->first_rank = other;
            self->first_status = theirs->first_status;
        }
    }
}

void outcome_settle(outcome *self)
{
    if (self->settled || !outcome_has_failure(self))
        return;
    self->settled = true;
    if (!self->job->keep_going)
        describe(self->first_rank, self->first_status);
}

int outcome_conclude(outcome *self)
{
    if (!outcome_has_failure(self))
        return 0;
    outcome_settle(self);
    if (self->job->keep_going && self->succeeded > 0 && self->total.failed == 0 &&
        !self->interrupted) {
        report("the job finished with %d of its %d ranks", self->succeeded, self->job->ranks);
        return 0;
    }
    return exit_status_of(self->first_status);
}
