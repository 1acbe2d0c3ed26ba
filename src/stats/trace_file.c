#include "stats/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"

/* Chunks double up to the largest, so a process's share is a little under 64 MiB. */
#define LARGEST_CHUNK ((int64_t)256 << 10)
#define CHUNKS 256

#define HEAD_START "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"origin_unix_ns\":\""
#define HEAD_END                                                                                   \
    "\"},\"traceEvents\":[\n{\"name\":\"process_sort_index\",\"ph\":\"M\",\"pid\":0,\"tid\":0,"    \
    "\"ts\":0,\"args\":{\"sort_index\":0}}\n"
#define TAIL "]}"
#define TAIL_BYTES 2

/* The bytes that are locked: by whoever changes the file's length, and by all who have it open. */
enum { GROWTH_LOCK, PRESENCE_LOCK };

/* Whoever holds the lock for longer has been stopped. */
#define LOCK_TIMEOUT (10 * TT_SECOND)
#define LOCK_POLL_INTERVAL (200 * TT_MICROSECOND)

/* Two are enough, unless other runs keep renaming the file. */
#define MAX_OPENS 16

typedef struct {
    int64_t start;
    int64_t end;
} extent;

struct tt_trace_file {
    tt_trace_file *next;
    int descriptor;
    dev_t device;
    ino_t inode;
    _Atomic int64_t clock; /* relaxed: a lone number */
    int aligned_ranks;
    bool broken;
    extent kept; /* what is left of the room for tt_trace_file_reserve */
    extent free; /* and of the newest chunk */
    uint64_t chunk_count;
    extent chunks[CHUNKS];
    char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_trace_file *files;

static void lock_files(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_files(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child would keep the file's locks, and write into its parent's chunks. */
static void forget_in_child(void)
{
    while (files) {
        tt_trace_file *file = files;
        files = file->next;
        close(file->descriptor);
        free(file);
    }
    unlock_files();
}

TT_AT_FORK(lock_files, unlock_files, forget_in_child)

static bool set_lock(int descriptor, off_t byte, short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(descriptor, F_OFD_SETLK, &range) == 0;
}

static bool lock_growth(int descriptor)
{
    int64_t deadline = tt_now() + LOCK_TIMEOUT;
    while (!set_lock(descriptor, GROWTH_LOCK, F_WRLCK)) {
        if ((errno != EAGAIN && errno != EACCES) || tt_now() > deadline)
            return false;
        nanosleep(&(struct timespec){0, LOCK_POLL_INTERVAL}, NULL);
    }
    return true;
}

static bool unlock_growth(int descriptor, bool succeeded)
{
    int cause = errno;
    set_lock(descriptor, GROWTH_LOCK, F_UNLCK);
    errno = cause;
    return succeeded;
}

static bool write_at(int descriptor, int64_t place, const char *text, size_t bytes)
{
    ssize_t written = pwrite(descriptor, text, bytes, place);
    if (written >= 0 && (size_t)written < bytes)
        errno = ENOSPC;
    return written == (ssize_t)bytes;
}

static bool blank(int descriptor, extent space)
{
    char spaces[TT_PAGE];
    memset(spaces, ' ', sizeof spaces);
    for (int64_t at = space.start, bytes; at < space.end; at += bytes) {
        bytes = TT_MIN(space.end - at, TT_PAGE - at % TT_PAGE);
        if (!write_at(descriptor, at, spaces, (size_t)bytes))
            return false;
    }
    return true;
}

static bool scatter(const int through[2], const char *text, const struct iovec places[2])
{
    ssize_t bytes = (ssize_t)strlen(text);
    return write(through[1], text, (size_t)bytes) == bytes && readv(through[0], places, 2) == bytes;
}

/* A kill between two writes would leave two tails or none. So one readv from a pipe changes both
 * places in a mapping. A first readv, which changes nothing, faults the pages in; after that the
 * second cannot be interrupted. */
static bool move_tail(int descriptor, int64_t from, int64_t to)
{
    int64_t start = from - from % sysconf(_SC_PAGESIZE);
    size_t bytes = (size_t)(to + TAIL_BYTES - start);
    char *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, start);
    if (mapped == MAP_FAILED)
        return false;
    struct iovec places[2] = {{mapped + (from - start), TAIL_BYTES},
                              {mapped + (to - start), TAIL_BYTES}};
    int through[2];
    bool opened = pipe2(through, O_CLOEXEC) == 0;
    bool moved =
        opened && scatter(through, TAIL "  ", places) && scatter(through, "  " TAIL, places);
    int cause = errno;
    for (int i = 0; opened && i < 2; i++)
        close(through[i]);
    munmap(mapped, bytes);
    errno = cause;
    return moved;
}

/* It starts a page: the last, unless a process was killed while it added blanks. */
static bool find_tail(int descriptor, int64_t *place)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return false;
    char text[TAIL_BYTES] = "  ";
    *place = TT_ROUND_UP(info.st_size, TT_PAGE);
    while (text[0] == ' ' && (*place -= TT_PAGE) >= 0)
        if (pread(descriptor, text, sizeof text, *place) < 0)
            return false;
    errno = ESTALE; /* somebody else has rewritten the file */
    return memcmp(text, TAIL, TAIL_BYTES) == 0;
}

static bool extend(int descriptor, int64_t bytes, extent *room)
{
    if (!find_tail(descriptor, &room->start))
        return false;
    room->end = room->start + bytes;
    return tt_file_may_reach((uint64_t)room->end + TAIL_BYTES) &&
           blank(descriptor, (extent){room->start + TAIL_BYTES, room->end + TAIL_BYTES}) &&
           move_tail(descriptor, room->start, room->end);
}

static bool grow(const tt_trace_file *file, int64_t bytes, extent *room)
{
    int descriptor = file->descriptor;
    return lock_growth(descriptor) && unlock_growth(descriptor, extend(descriptor, bytes, room));
}

static int64_t time_of_day(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * TT_SECOND + now.tv_nsec;
}

/* The closest of a few readings, since the thread may lose its core between the two clocks. */
static int64_t clock_from(int64_t origin)
{
    int64_t offset = INT64_MIN;
    for (int i = 0; i < 4; i++) {
        int64_t day = time_of_day();
        int64_t reading = day - tt_now();
        offset = TT_MAX(offset, reading);
    }
    int64_t zero = -tt_now(); /* for an origin that another machine has put in the future */
    return TT_MAX(offset - origin, zero);
}

static bool start_afresh(int descriptor)
{
    char head[TT_PAGE + TAIL_BYTES + 1];
    int used = snprintf(head, sizeof head, HEAD_START "%" PRId64 HEAD_END, time_of_day());
    snprintf(head + used, sizeof head - (size_t)used, "%*s", TT_PAGE + TAIL_BYTES - used, TAIL);
    return tt_file_may_reach(sizeof head) && ftruncate(descriptor, 0) == 0 &&
           write_at(descriptor, 0, head, sizeof head - 1);
}

static tutti_status refuse(const char *path)
{
    return TT_FAIL_SYSTEM("cannot write TUTTI_TRACE's file \"%.1000s\"", path);
}

static bool path_leads_to(const tt_trace_file *file, int flags)
{
    struct stat info;
    return fstatat(AT_FDCWD, file->path, &info, flags) == 0 && info.st_dev == file->device &&
           info.st_ino == file->inode;
}

/* A launcher that restarts a failed job would otherwise destroy the trace of the failure. */
static bool rename_to_old(const tt_trace_file *file)
{
    char old[PATH_MAX];
    return path_leads_to(file, AT_SYMLINK_NOFOLLOW) &&
           (size_t)snprintf(old, sizeof old, "%s.old", file->path) < sizeof old &&
           rename(file->path, old) == 0;
}

static tutti_status start_run(const tt_trace_file *file)
{
    char head[TT_PAGE] = "";
    ssize_t bytes = pread(file->descriptor, head, sizeof head - 1, 0);
    if (bytes > 0 && !strstr(head, "\"traceEvents\""))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "TUTTI_TRACE is \"%.1000s\", which holds something other than a trace; name "
                       "another file, or remove that one",
                       file->path);
    if (bytes > 0 && rename_to_old(file))
        return TUTTI_IN_PROGRESS;
    return bytes >= 0 && start_afresh(file->descriptor) ? TUTTI_OK : refuse(file->path);
}

/* Under the growth lock. TUTTI_IN_PROGRESS if this process or another has renamed the file. */
static tutti_status enter(tt_trace_file *file)
{
    int descriptor = file->descriptor;
    if (!path_leads_to(file, 0))
        return TUTTI_IN_PROGRESS;
    if (set_lock(descriptor, PRESENCE_LOCK, F_WRLCK))
        TT_TRY(start_run(file));
    char head[sizeof HEAD_START + 20] = "";
    if (!set_lock(descriptor, PRESENCE_LOCK, F_RDLCK) ||
        pread(descriptor, head, sizeof head - 1, 0) < 0)
        return refuse(file->path);
    atomic_init(&file->clock, clock_from(strtoll(head + strlen(HEAD_START), NULL, 10)));
    return extend(descriptor, TT_PAGE, &file->kept) ? TUTTI_OK : refuse(file->path);
}

/* Takes over the descriptor if it returns a file that has it. Otherwise, closing it unlocks it. */
static tutti_status adopt(const char *path, int descriptor, tt_trace_file **result)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return refuse(path);
    if (!S_ISREG(info.st_mode))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "TUTTI_TRACE is \"%.1000s\", which is not a regular file", path);
    for (*result = files; *result; *result = (*result)->next)
        if ((*result)->device == info.st_dev && (*result)->inode == info.st_ino)
            return TUTTI_OK;
    size_t path_bytes = strlen(path) + 1;
    tt_trace_file *file = malloc(sizeof *file + path_bytes);
    if (!file)
        return refuse(path);
    *file = (tt_trace_file){files, descriptor, info.st_dev, info.st_ino};
    memcpy(file->path, path, path_bytes);
    tutti_status status = lock_growth(descriptor) ? enter(file) : refuse(path);
    if (status != TUTTI_OK) {
        free(file);
        return status;
    }
    unlock_growth(descriptor, true);
    *result = files = file;
    return TUTTI_OK;
}

static tutti_status try_to_open(const char *path, tt_trace_file **result)
{
    int descriptor =
        tt_descriptor_set_aside(open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666));
    tutti_status status = descriptor < 0 ? refuse(path) : adopt(path, descriptor, result);
    if (descriptor >= 0 && (status != TUTTI_OK || (*result)->descriptor != descriptor))
        close(descriptor);
    return status;
}

tutti_status tt_trace_file_open(const char *path, tt_trace_file **result)
{
    lock_files();
    tutti_status status = TUTTI_IN_PROGRESS;
    for (int tries = 0; status == TUTTI_IN_PROGRESS && tries < MAX_OPENS; tries++)
        status = try_to_open(path, result);
    unlock_files();
    if (status != TUTTI_IN_PROGRESS)
        return status;
    errno = ESTALE;
    return refuse(path);
}

int64_t tt_trace_file_clock(const tt_trace_file *file)
{
    return atomic_load_explicit(&file->clock, memory_order_relaxed);
}

void tt_trace_file_align(tt_trace_file *file, int64_t clock, int ranks)
{
    lock_files();
    if (ranks > file->aligned_ranks) {
        atomic_store_explicit(&file->clock, clock, memory_order_relaxed);
        file->aligned_ranks = ranks;
    }
    unlock_files();
}

static void give_up(tt_trace_file *file)
{
    if (file->broken)
        return;
    file->broken = true;
    refuse(file->path);
    tt_log(TT_LOG_WARN, -1, "%s; this process's trace ends here", tutti_last_error());
}

/* -1 if it does not fit. */
static int64_t take(extent *room, size_t bytes)
{
    int64_t place = room->start;
    if (place % TT_PAGE + (int64_t)bytes > TT_PAGE)
        place = TT_ROUND_UP(place, TT_PAGE);
    if (place >= room->end)
        return -1;
    room->start = place + (int64_t)bytes;
    return place;
}

static bool next_chunk(tt_trace_file *file)
{
    uint64_t count = file->chunk_count++;
    extent *chunk = &file->chunks[count % CHUNKS];
    if (count == CHUNKS)
        tt_log(TT_LOG_WARN, -1,
               "this process has filled its 64 MiB of \"%.1000s\", so new events now replace its "
               "oldest ones",
               file->path);
    int64_t bytes = TT_MIN((int64_t)TT_PAGE << TT_MIN(count, 20), LARGEST_CHUNK);
    if (count < CHUNKS ? !grow(file, bytes, chunk) : !blank(file->descriptor, *chunk))
        return false;
    file->free = *chunk;
    return true;
}

static void put(tt_trace_file *file, int64_t place, const char *text, size_t bytes)
{
    if (!file->broken && (place < 0 || !write_at(file->descriptor, place, text, bytes)))
        give_up(file);
}

void tt_trace_file_append(tt_trace_file *file, const char *text, size_t bytes)
{
    lock_files();
    int64_t place = take(&file->free, bytes);
    if (place < 0 && !file->broken && next_chunk(file))
        place = take(&file->free, bytes);
    put(file, place, text, bytes);
    unlock_files();
}

int64_t tt_trace_file_reserve(tt_trace_file *file, size_t bytes)
{
    lock_files();
    int64_t place = take(&file->kept, bytes);
    if (place < 0 && !file->broken && grow(file, TT_PAGE, &file->kept))
        place = take(&file->kept, bytes);
    if (place < 0)
        give_up(file);
    unlock_files();
    return place;
}

void tt_trace_file_put(tt_trace_file *file, int64_t place, const char *text, size_t bytes)
{
    lock_files();
    put(file, place, text, bytes);
    unlock_files();
}
