/* Finds stats files among the descriptors in /proc. Processes come and go meanwhile, so whatever
 * cannot be read is skipped. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "stats/file.h"
#include "stats/printable.h"
#include "stats/status.h"

typedef struct {
    tt_stats_fn *found;
    void *context;
    tt_status_process process;
} search;

static bool is_stats_file(int folder, const char *link)
{
    static const char wanted[] = "/memfd:" TT_STATS_FILE_NAME " (deleted)";
    char target[sizeof wanted];
    return readlinkat(folder, link, target, sizeof target) == sizeof wanted - 1 &&
           memcmp(target, wanted, sizeof wanted - 1) == 0;
}

/* The descriptor may have been reused for another file, which opening could disturb. So it is first
 * opened with O_PATH, and checked again. */
static int open_stats_file(int folder, const char *link)
{
    int handle = is_stats_file(folder, link) ? openat(folder, link, O_PATH | O_CLOEXEC) : -1;
    if (handle < 0)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", handle);
    int file = is_stats_file(AT_FDCWD, path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    close(handle);
    return file;
}

/* The line is "pid (name) state ...", and a name may contain anything. */
static bool read_process(int folder, tt_status_process *process)
{
    char line[256] = "";
    int file = openat(folder, "stat", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool has_line = read(file, line, sizeof line - 1) > 0;
    close(file);
    const char *start = strchr(line, '(');
    const char *end = strrchr(line, ')');
    if (!has_line || !start || !end || end[1] != ' ')
        return false;
    snprintf(process->program, sizeof process->program, "%.*s", (int)(end - start - 1), start + 1);
    tt_make_printable(process->program);
    process->stopped = end[2] == 'T' || end[2] == 't';
    return true;
}

static tutti_status read_stats(const search *self, int file, off_t offset)
{
    size_t bytes = sizeof(tt_stats);
    const tt_stats *stats = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, offset);
    if (stats == MAP_FAILED)
        return TT_FAIL_SYSTEM("cannot map the status of process %d", self->process.pid);
    tutti_status status = TUTTI_OK;
    /* Acquire: pairs with tt_stats_file_add. */
    if (atomic_load_explicit(&stats->magic, memory_order_acquire) == TT_STATS_MAGIC)
        status = self->found(self->context, &self->process, stats);
    munmap((void *)stats, bytes);
    return status;
}

static tutti_status read_stats_file(const search *self, int file)
{
    struct stat info;
    int seals = fcntl(file, F_GET_SEALS);
    if (fstat(file, &info) != 0 || seals < 0 || !(seals & F_SEAL_SHRINK))
        return TUTTI_OK;
    off_t page = sysconf(_SC_PAGESIZE);
    for (off_t offset = 0; (offset = lseek(file, offset, SEEK_DATA)) >= 0;) {
        struct {
            uint64_t magic, layout;
        } head = {0};
        offset -= offset % page;
        bool is_stats =
            pread(file, &head, sizeof head, offset) == sizeof head && head.magic == TT_STATS_MAGIC;
        if (is_stats && head.layout != TT_STATS_LAYOUT) {
            tt_log(TT_LOG_WARN, -1,
                   "process %d (%s) runs another version of Tutti, and is left out",
                   self->process.pid, self->process.program);
            break;
        }
        if (is_stats && offset + (off_t)sizeof(tt_stats) <= info.st_size)
            TT_TRY(read_stats(self, file, offset));
        offset += page;
    }
    return TUTTI_OK;
}

static tutti_status search_process(search *self, int folder)
{
    /* The kernel would let root read everybody's. */
    struct stat info;
    if (fstat(folder, &info) != 0 || info.st_uid != geteuid())
        return TUTTI_OK;
    int descriptors = openat(folder, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = descriptors < 0 ? NULL : fdopendir(descriptors);
    if (!listing) {
        if (descriptors >= 0)
            close(descriptors);
        return TUTTI_OK;
    }
    tutti_status status = TUTTI_OK;
    for (const struct dirent *entry; status == TUTTI_OK && (entry = readdir(listing));) {
        int file = open_stats_file(descriptors, entry->d_name);
        if (file < 0)
            continue;
        if (read_process(folder, &self->process))
            status = read_stats_file(self, file);
        close(file);
    }
    closedir(listing);
    return status;
}

tutti_status tt_status_search(tt_stats_fn *found, void *context)
{
    DIR *listing = opendir("/proc");
    if (!listing)
        return TT_FAIL_SYSTEM("cannot list the processes in /proc");
    search self = {found, context};
    tutti_status status = TUTTI_OK;
    for (const struct dirent *entry; status == TUTTI_OK && (entry = readdir(listing));) {
        self.process.pid = (int)strtol(entry->d_name, NULL, 10);
        int folder = self.process.pid > 0
                         ? openat(dirfd(listing), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                         : -1;
        if (folder < 0)
            continue;
        status = search_process(&self, folder);
        close(folder);
    }
    closedir(listing);
    return status;
}
