/* A job that hangs shows where each thread of each rank is, the library's own included. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "support/check.h"
#include "support/ranks.h"

/* The watchdog's signal comes early, so that the test need not outwait a slow start. */
__attribute__((noinline)) static void hang_for_good(const rank_context *self)
{
    pid_t watchdog = getppid();
    ranks_barrier(self);
    if (self->rank == 0)
        CHECK(kill(watchdog, SIGQUIT) == 0);
    for (;;)
        pause();
}

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

int main(void)
{
    int log = memfd_create("log", 0);
    CHECK(log >= 0 && fcntl(log, F_SETFL, O_APPEND) == 0);
    pid_t test = fork();
    CHECK(test >= 0);
    if (test == 0) {
        CHECK(dup2(log, STDERR_FILENO) >= 0);
        ranks_run(2, AS_PROCESSES, hang_for_good, NULL);
        return 0;
    }
    int status;
    static char text[1 << 16];
    CHECK(waitpid(test, &status, 0) == test && pread(log, text, sizeof text - 1, 0) > 0);
    fputs(text, stderr);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 1);
    CHECK(occurrences(text, " hang_for_good (") == 2);
    /* One in each rank, and one in the process that holds the id. */
    CHECK(occurrences(text, ": tutti-control\n") == 3);
    CHECK(occurrences(text, "does not answer") == 0);
    return 0;
}
