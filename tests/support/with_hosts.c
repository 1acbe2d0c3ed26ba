/* with_hosts COUNT MEGABITS COMMAND...
 * Runs a command beside the hosts of hosts.h, with their links limited unless MEGABITS is 0. It
 * starts a program on host 2 with `nsenter --net=$HOST_2 PROGRAM`. */
#include <stdlib.h>
#include <sys/wait.h>

#include "support/check.h"
#include "support/hosts.h"

int main(int argc, char **argv)
{
    if (argc < 4)
        FAIL("usage: with_hosts COUNT MEGABITS COMMAND...");
    int count = (int)strtol(argv[1], NULL, 10);
    int megabits = (int)strtol(argv[2], NULL, 10);
    hosts_create(count);
    for (int host = 0; host < count; host++) {
        char name[24];
        snprintf(name, sizeof name, "HOST_%d", host);
        CHECK(setenv(name, hosts_path(host), 1) == 0);
        if (megabits > 0)
            hosts_limit(host, megabits);
    }
    /* This process keeps the hosts alive. */
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        execvp(argv[3], argv + 3);
        FAIL("cannot run %s", argv[3]);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
