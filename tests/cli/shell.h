/* Runs commands as a user would. They start in a scratch folder, with the built programs in PATH,
 * and with $BUILD and $SOURCE naming the two trees. */
#ifndef TESTS_CLI_SHELL_H
#define TESTS_CLI_SHELL_H

#include <sys/types.h>

#include "support/check.h"

/* Runs a command, fails unless it exits with `status`, and returns its stdout and stderr. The text
 * lasts until the next call. */
__attribute__((format(printf, 2, 3))) const char *shell(int status, const char *format, ...);

/* Fails unless the command exits with `status` and its output contains `part`. */
void shell_expect(int status, const char *part, const char *command);

/* Starts a command in a new session, and `exec`s it, so that the pid is the program's own. If
 * `terminal` is not NULL, that device is the session's terminal. */
pid_t shell_start(const char *command, const char *terminal);

/* The exit status, or 128 plus the signal. */
int shell_wait(pid_t pid);

/* Repeats a command until it succeeds; fails after a minute. */
void shell_await(const char *condition);

/* SKIP, but with the scratch folder removed. */
_Noreturn void shell_skip(const char *why);

/* For tests that build a program of their own. */
void shell_skip_if_sanitized(void);

int occurrences(const char *text, const char *part);

/* The number that follows `label`. */
double number_after(const char *text, const char *label);

/* Checks a training run's output: a falling loss, and equal checksums from `ranks` ranks. */
void check_training(const char *text, int ranks);

#endif
