/* Finds boards among the descriptors in /proc. Processes come and go meanwhile, so whatever cannot
 * be read is passed over. */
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
    tt_process process;
} search;

static bool is_board(int folder, const char *link)
{
    static const char wanted[] = "/memfd:" TT_BOARD_NAME " (deleted)";
    char target[sizeof wanted];
    return readlinkat(folder, link, target, sizeof target) == sizeof wanted - 1 &&
           memcmp(target, wanted, sizeof wanted - 1) == 0;
}

/* The number may have come to mean another file by now, which opening could disturb. So the file is
 * first only named, and looked at again. */
static int open_board(int folder, const char *link)
{
    int handle = is_board(folder, link) ? openat(folder, link, O_PATH | O_CLOEXEC) : -1;
    if (handle < 0)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", handle);
    int board = is_board(AT_FDCWD, path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    close(handle);
    return board;
}

/* The line is "pid (name) state ...", and a name may contain anything. */
static bool read_process(int folder, tt_process *process)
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

static tutti_status read_ledger(const search *self, int board, off_t offset)
{
    size_t bytes = sizeof(tt_stats);
    const tt_stats *stats = mmap(NULL, bytes, PROT_READ, MAP_SHARED, board, offset);
    if (stats == MAP_FAILED)
        return TT_FAIL_SYSTEM("cannot map the status of process %d", self->process.pid);
    tutti_status status = TUTTI_OK;
    /* Acquire: pairs with tt_stats_file_add. */
    if (atomic_load_explicit(&stats->magic, memory_order_acquire) == TT_STATS_MAGIC)
        status = self->found(self->context, &self->process, stats);
    munmap((void *)stats, bytes);
    return status;
}

static tutti_status read_board(const search *self, int board)
{
    struct stat facts;
    int seals = fcntl(board, F_GET_SEALS);
    if (fstat(board, &facts) != 0 || seals < 0 || !(seals & F_SEAL_SHRINK))
        return TUTTI_OK;
    off_t page = sysconf(_SC_PAGESIZE);
    for (off_t offset = 0; (offset = lseek(board, offset, SEEK_DATA)) >= 0;) {
        struct {
            uint64_t magic, layout;
        } head = {0};
        offset -= offset % page;
        bool is_ledger =
            pread(board, &head, sizeof head, offset) == sizeof head && head.magic == TT_STATS_MAGIC;
        if (is_ledger && head.layout != TT_STATS_LAYOUT) {
            tt_log(TT_LOG_WARN, -1,
                   "process %d (%s) runs another version of Tutti, and is left out",
                   self->process.pid, self->process.program);
            break;
        }
        if (is_ledger && offset + (off_t)sizeof(tt_stats) <= facts.st_size)
            TT_TRY(read_ledger(self, board, offset));
        offset += page;
    }
    return TUTTI_OK;
}

static tutti_status search_process(search *self, int folder)
{
    /* The kernel would let root read everybody's. */
    struct stat facts;
    if (fstat(folder, &facts) != 0 || facts.st_uid != geteuid())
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
        int board = open_board(descriptors, entry->d_name);
        if (board < 0)
            continue;
        if (read_process(folder, &self->process))
            status = read_board(self, board);
        close(board);
    }
    closedir(listing);
    return status;
}

tutti_status tt_search_ledgers(tt_stats_fn *found, void *context)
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
