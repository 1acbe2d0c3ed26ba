#include "bench/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "common/size.h"

#define WIDTH 40

/* The cursor goes back to the start, so that an error's message replaces the line. */
static void show(const char *line)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "%-*s\r", WIDTH, line);
}

void progress_show(int done, int total, size_t next_bytes)
{
    char bar[] = "................";
    for (int i = 0; i < done * (int)(sizeof bar - 1) / total; i++)
        bar[i] = '#';
    exact_size size = size_in_units(next_bytes);
    char line[WIDTH + 1];
    if (snprintf(line, sizeof line, "[%s] %d/%d %zu %s", bar, done + 1, total, size.number,
                 size.unit) > 0)
        show(line);
}

void progress_clear(void)
{
    show("");
}
