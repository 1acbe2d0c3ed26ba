/* Signals reach the ranks, and no process outlives `tutti run`, however it ends. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>

#include "cli/shell.h"

/* Each rank leaves a grandchild in another session, which ignores SIGTERM. */
static pid_t start_process_tree(const char *then)
{
    shell(0,
          ": >pids; cat >rank.sh <<'END'\n"
          "(setsid sh -c 'trap \"\" TERM; echo $$ >>pids; exec sleep 1000' &)\n"
          "echo $PPID >supervisor; echo $$ >>pids\n"
          "%s\n"
          "END",
          then);
    pid_t launcher = shell_start("tutti run -n 3 sh rank.sh", NULL);
    shell_await("[ $(wc -l <pids) = 6 ]");
    return launcher;
}

/* A killed process stays a zombie until init reaps it. */
#define ALL_GONE                                                                                   \
    "for pid in $(cat pids supervisor); do ! grep -s 'State:.[^Z]' /proc/$pid/status || exit 1; "  \
    "done"

static void test_orphans_after_success(void)
{
    pid_t launcher = start_process_tree("until [ -e go ]; do sleep 0.01; done");
    shell(0, "touch go");
    CHECK(shell_wait(launcher) == 0);
    shell(0, ALL_GONE);
}

static void test_orphans_after_signal(int number, int to_group)
{
    pid_t launcher = start_process_tree("sleep 1000");
    CHECK(kill(to_group ? -launcher : launcher, number) == 0);
    CHECK(shell_wait(launcher) == 128 + number);
    shell_await(ALL_GONE);
}

static void test_orphans_after_supervisor_is_killed(void)
{
    pid_t launcher = start_process_tree("sleep 1000");
    shell(0, "kill -9 $(cat supervisor)");
    CHECK(shell_wait(launcher) == 128 + SIGKILL);
    shell(0, ALL_GONE);
}

/* Each rank logs the signals that it gets, and exits on SIGUSR2. */
static pid_t start_listeners(const char *terminal)
{
    shell(0, ": >log; cat >listen.sh <<'END'\n"
             "for name in HUP INT QUIT TERM USR1; do trap \"echo $name >>log\" $name; done\n"
             "trap 'exit 0' USR2\n"
             "read line && echo \"$line\" >>log\n"
             "echo ready >>log\n"
             "while :; do sleep 0.01 & wait; done\n"
             "END");
    return shell_start("tutti run -n 2 sh listen.sh", terminal);
}

static void await_from_both(const char *word)
{
    char condition[64];
    snprintf(condition, sizeof condition, "[ $(grep -c %s log) = 2 ]", word);
    shell_await(condition);
}

static void finish_listeners(pid_t launcher)
{
    CHECK(kill(launcher, SIGUSR2) == 0);
    CHECK(shell_wait(launcher) == 0);
}

static void test_signals_are_forwarded(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1};
    static const char *const names[] = {"HUP", "INT", "QUIT", "TERM", "USR1"};
    pid_t launcher = start_listeners(NULL);
    await_from_both("ready");
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        CHECK(kill(launcher, numbers[i]) == 0);
        await_from_both(names[i]);
    }
    finish_listeners(launcher);
}

static void test_terminal(void)
{
    int keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    CHECK(keyboard >= 0 && unlockpt(keyboard) == 0);
    pid_t launcher = start_listeners(ptsname(keyboard));
    shell_await("grep ready log");
    CHECK(write(keyboard, "typed\n", 6) == 6);
    await_from_both("ready");
    CHECK(write(keyboard, "\003", 1) == 1);
    await_from_both("INT");
    finish_listeners(launcher);
    const char *log = shell(0, "cat log");
    CHECK(occurrences(log, "typed") == 1 && occurrences(log, "INT") == 2);
    close(keyboard);
}

int main(void)
{
    test_orphans_after_success();
    test_orphans_after_signal(SIGTERM, 0);
    test_orphans_after_signal(SIGKILL, 0);
    test_orphans_after_signal(SIGKILL, 1);
    test_orphans_after_supervisor_is_killed();
    test_signals_are_forwarded();
    test_terminal();
    return 0;
}
