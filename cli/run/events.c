#include "run/events.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/fail.h"

int events_create(void)
{
    int unnamed = memfd_create("job-events", MFD_CLOEXEC);
    /* If the user has closed stderr, messages must not end up in the file. */
    int file = unnamed < 0 ? -1 : fcntl(unnamed, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    /* A path, since wrappers such as Python's subprocess close inherited descriptors. */
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), file);
    if (file < 0 || fcntl(file, F_SETFL, O_APPEND) != 0 || setenv("TUTTI_EVENTS", path, 1) != 0)
        FAIL_RUN("cannot watch the ranks: %s", strerror(errno));
    close(unnamed);
    dprintf(file, "%s\n", getenv("TUTTI_ID"));
    return file;
}

void events_report_end(int file, int rank, int status)
{
    if (WIFSIGNALED(status))
        dprintf(file, "killed %d %d\n", rank, WTERMSIG(status));
    else
        dprintf(file, "exited %d %d\n", rank, WEXITSTATUS(status));
}

int events_next_admission(int file, off_t *offset)
{
    static const char word[] = "admitted ";
    char text[16384]; /* longer than any line */
    for (;;) {
        ssize_t length = pread(file, text, sizeof text, *offset);
        const char *end = length > 0 ? memchr(text, '\n', (size_t)length) : NULL;
        if (!end)
            return -1;
        *offset += end + 1 - text;
        if (strncmp(text, word, strlen(word)) == 0)
            return (int)strtol(text + strlen(word), NULL, 10);
    }
}
