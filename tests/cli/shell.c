#include "cli/shell.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "common/timing.h"

static char scratch[] = BUILD_DIR "/tests/cli/scratch XXXXXX";

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

/* A failed test ends with _exit, and so leaves its files to be looked at. */
static void leave_scratch(void)
{
    CHECK(nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0);
}

__attribute__((constructor)) static void enter_scratch(void)
{
    char *path;
    CHECK(asprintf(&path, "%s/bin:%s", BUILD_DIR, getenv("PATH")) > 0);
    CHECK(setenv("PATH", path, 1) == 0);
    free(path);
    CHECK(setenv("BUILD", BUILD_DIR, 1) == 0 && setenv("SOURCE", SOURCE_DIR, 1) == 0);
    CHECK(mkdtemp(scratch) && chdir(scratch) == 0 && atexit(leave_scratch) == 0);
}

static _Noreturn void exec_shell(const char *command, int input, int output)
{
    /* A test that was started in the background, or under nohup, inherits some as ignored. */
    for (int number = SIGHUP; number <= SIGTERM; number++)
        signal(number, SIG_DFL);
    CHECK(dup2(input, 0) == 0 && dup2(output, 1) == 1 && dup2(output, 2) == 2);
    execl("/bin/sh", "sh", "-c", command, NULL);
    FAIL("cannot run /bin/sh");
}

int shell_wait(pid_t pid)
{
    int status;
    CHECK(waitpid(pid, &status, 0) == pid);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static char output[1 << 20];

static int capture(const char *command)
{
    int ends[2];
    CHECK(pipe2(ends, O_CLOEXEC) == 0);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0)
        exec_shell(command, open("/dev/null", O_RDONLY | O_CLOEXEC), ends[1]);
    close(ends[1]);
    size_t used = 0;
    for (ssize_t got; (got = read(ends[0], output + used, sizeof output - 1 - used)) > 0;)
        used += (size_t)got;
    output[used] = '\0';
    close(ends[0]);
    return shell_wait(pid);
}

const char *shell(int status, const char *format, ...)
{
    char command[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    int actual = capture(command);
    if (actual != status)
        FAIL("`%s` exited with %d, not %d, after printing:\n%s", command, actual, status, output);
    return output;
}

void shell_expect(int status, const char *part, const char *command)
{
    if (!strstr(shell(status, "%s", command), part))
        FAIL("`%s` did not print \"%s\", but:\n%s", command, part, output);
}

pid_t shell_start(const char *command, const char *terminal)
{
    char line[4096];
    snprintf(line, sizeof line, "exec %s", command);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        setsid();
        int device = open(terminal ? terminal : "/dev/null", O_RDWR | O_CLOEXEC);
        exec_shell(line, device, terminal ? device : STDERR_FILENO);
    }
    return pid;
}

void shell_await(const char *condition)
{
    for (int64_t start = clock_now(); capture(condition) != 0; usleep(20000))
        if (seconds_since(start) > 60)
            FAIL("`%s` never succeeded; it printed:\n%s", condition, output);
}

void shell_skip(const char *why)
{
    leave_scratch();
    SKIP(why);
}

void shell_skip_if_sanitized(void)
{
    if (*SANITIZERS)
        shell_skip("a plain program cannot link to a sanitized library");
}

int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

double number_after(const char *text, const char *label)
{
    CHECK_CONTAINS(text, label);
    return strtod(strstr(text, label) + strlen(label), NULL);
}

void check_training(const char *text, int ranks)
{
    /* An untrained model guesses among 256 bytes: ln 256 is 5.55. */
    CHECK(number_after(text, "step   1  loss") > 5.4);
    CHECK(number_after(text, "step 400  loss") < 2.5);
    CHECK_CONTAINS(text, "rank 0: weight checksum ");
    char checksum[sizeof "weight checksum 0123456789abcdef"];
    snprintf(checksum, sizeof checksum, "%s", strstr(text, "weight checksum "));
    CHECK(occurrences(text, checksum) == ranks && occurrences(text, "weight checksum") == ranks);
}
