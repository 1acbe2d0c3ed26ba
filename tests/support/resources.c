#include "support/resources.h"

#include <dirent.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/check.h"
#include "support/ranks.h"

int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return 0;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    closedir(listing);
    return count;
}

int count_lines_with(const char *path, const char *word)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, file);)
        count += strstr(line, word) != NULL;
    fclose(file);
    return count;
}

resources resources_count(void)
{
    resources now = {.descriptors = count_entries("/proc/self/fd"),
                     .mappings = count_lines_with("/proc/self/maps", "memfd:tutti")};
    glob_t names;
    CHECK(now.descriptors > 0 && glob("/proc/self/task/*/comm", 0, NULL, &names) == 0);
    for (size_t i = 0; i < names.gl_pathc; i++)
        now.threads += count_lines_with(names.gl_pathv[i], "tutti-");
    globfree(&names);
    return now;
}

static void print_descriptors(void)
{
    glob_t names;
    CHECK(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &names) == 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char target[256] = "";
        if (readlink(names.gl_pathv[i], target, sizeof target - 1) > 0)
            fprintf(stderr, "%s is %s\n", names.gl_pathv[i], target);
    }
    globfree(&names);
}

bool resources_return_to(resources before)
{
    resources now;
    for (int look = 0; look < 1000; look++) {
        now = resources_count();
        if (memcmp(&now, &before, sizeof now) == 0)
            return true;
        sleep_microseconds(2000);
    }
    fprintf(stderr, "left behind: %d descriptors, %d threads, %d mappings\n",
            now.descriptors - before.descriptors, now.threads - before.threads,
            now.mappings - before.mappings);
    print_descriptors();
    return false;
}
