#include "doctor/self_test.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/fail.h"
#include "common/timing.h"
#include "doctor/table.h"

#define COLUMNS "name ranks result seconds"
#define LONG_COUNT 262147 /* no block size divides it */

typedef struct {
    const char *name;
    int ranks;
    const char *transport;
    const char *tls;
    const char *memory;
} test_case;

static void add_row(const char *name, int ranks, bool passed, double seconds)
{
    table_text("%s", name);
    table_number(ranks, 0);
    table_text("%s", passed ? "ok" : "failed");
    table_number(seconds, 2);
}

/* Runs `tutti bench`, which checks its results. A separate job keeps a crash out of this
 * process. */
static _Noreturn void exec_job(const test_case *self, int error_file)
{
    char ranks[16];
    snprintf(ranks, sizeof ranks, "%d", self->ranks);
    dup2(error_file, STDERR_FILENO);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    setenv("TUTTI_TRANSPORT", self->transport, 1);
    setenv("TUTTI_TLS", self->tls, 1);
    setenv("TUTTI_LOG", "off", 1);
    unsetenv("TUTTI_TRACE");
    char *program = realpath("/proc/self/exe", NULL);
    if (program)
        execl(program, program, "run", "-n", ranks, program, "bench", "--sizes", "8,4M", "--time",
              "1ms", "--memory", self->memory, (char *)NULL);
    FAIL_RUN("cannot run this program again: %s", strerror(errno));
}

static void run_job(const test_case *self)
{
    int64_t start = clock_now();
    int error_file = memfd_create("complaints", MFD_CLOEXEC);
    pid_t child = error_file < 0 ? -1 : fork();
    if (child == 0)
        exec_job(self, error_file);
    int status = -1;
    char cause[DIAGNOSTIC_BYTES] = "";
    if (child < 0 || waitpid(child, &status, 0) != child ||
        pread(error_file, cause, sizeof cause - 1, 0) < 0)
        snprintf(cause, sizeof cause, "%s", strerror(errno));
    if (error_file >= 0)
        close(error_file);
    add_row(self->name, self->ranks, status == 0, seconds_since(start));
    if (status != 0)
        diagnostics_add(DIAGNOSTIC_PROBLEM, "the %s test failed: %.*s", self->name,
                        (int)strcspn(cause, "\n"), cause);
}

void self_test_machine(const machine *here)
{
    table_begin("tests", COLUMNS);
    run_job(&(test_case){"shm", 2, "shm", "0", "host"});
    run_job(&(test_case){"tcp", 2, "tcp", "0", "host"});
    run_job(&(test_case){"tls", 2, "tcp", "1", "host"});
    if (here->usable_gpus > 0)
        run_job(&(test_case){"gpu", here->gpus > 1 ? here->gpus : 2, "auto", "0", "gpu"});
    table_end();
}

static tutti_status sum_and_compare(tutti_comm *comm, uint64_t *values, size_t count, int *wrong)
{
    uint64_t ranks = (uint64_t)tutti_size(comm);
    for (size_t i = 0; i < count; i++)
        values[i] = (i + 1) * ((uint64_t)tutti_rank(comm) + 1);
    tutti_status status =
        tutti_allreduce(comm, values, values, count, TUTTI_U64, TUTTI_SUM, TUTTI_HOST);
    for (size_t i = 0; i < count; i++)
        if (values[i] != (i + 1) * (ranks * (ranks + 1) / 2))
            *wrong = tutti_rank(comm);
    return status;
}

bool self_test_job(tutti_comm *comm)
{
    /* Keeps the time that each machine's first rank spent on inspection out of the test's. */
    bool works = tutti_barrier(comm, TUTTI_HOST) == TUTTI_OK;
    int64_t start = clock_now();
    uint64_t *values = allocate(LONG_COUNT, sizeof *values);
    int wrong = -1;
    works = works && sum_and_compare(comm, values, 1, &wrong) == TUTTI_OK &&
            sum_and_compare(comm, values, LONG_COUNT, &wrong) == TUTTI_OK &&
            tutti_allreduce(comm, &wrong, &wrong, 1, TUTTI_I32, TUTTI_MAX, TUTTI_HOST) == TUTTI_OK;
    free(values);
    if (!works)
        diagnostics_add(DIAGNOSTIC_PROBLEM, "the job's test failed: %s", tutti_last_error());
    else if (wrong >= 0)
        diagnostics_add(DIAGNOSTIC_PROBLEM, "rank %d got a wrong sum", wrong);
    table_begin("tests", COLUMNS);
    add_row("job", tutti_size(comm), works && wrong < 0, seconds_since(start));
    table_end();
    return works;
}
