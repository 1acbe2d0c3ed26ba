#include "shm/snapshot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"

#define CACHE_TIME TT_SECOND
#define STEP_BYTES ((off_t)64 << 10)
#define BLOCK_BYTES 512 /* of st_blocks */

struct tt_snapshot {
    LIST_ENTRY(tt_snapshot) links;
    void *base;
    size_t bytes;
    int file;
    char *copy; /* private memory, which a child inherits and moves to `base`; or NULL */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tt_snapshot) snapshots;
static bool caching;
static int64_t cached_until; /* 0 while there is no copy */

/* UINT64_MAX if the kernel does not tell. */
static uint64_t available_bytes(void)
{
    static const char label[] = "MemAvailable:";
    char text[256];
    const char *line =
        tt_file_read(text, sizeof text, "/proc/meminfo") ? strstr(text, label) : NULL;
    return line ? strtoull(line + strlen(label), NULL, 10) << 10 : UINT64_MAX;
}

static bool allocate_copy(tt_snapshot *self)
{
    /* The kernel would grant any size, and then kill a process. */
    struct stat info;
    if (fstat(self->file, &info) != 0 ||
        (uint64_t)info.st_blocks * BLOCK_BYTES > available_bytes() / 10 * 9)
        return false;
    void *copy = mmap(NULL, self->bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    self->copy = copy == MAP_FAILED ? NULL : copy;
    return self->copy != NULL;
}

static void drop_copy(tt_snapshot *self)
{
    if (self->copy)
        munmap(self->copy, self->bytes);
    self->copy = NULL;
}

/* With a cached copy only changed bytes are written, so earlier children keep sharing the rest. */
static bool copy_range(const tt_snapshot *self, off_t at, off_t end, bool cached)
{
    static char current[STEP_BYTES];
    while (at < end) {
        char *target = self->copy + at;
        ssize_t bytes =
            pread(self->file, cached ? current : target, (size_t)TT_MIN(end - at, STEP_BYTES), at);
        if (bytes <= 0)
            return false;
        if (cached && memcmp(target, current, (size_t)bytes) != 0)
            memcpy(target, current, (size_t)bytes);
        at += bytes;
    }
    return true;
}

/* Pages that nobody has touched are holes in the file, and cost nothing. */
static bool update_copy(tt_snapshot *self)
{
    bool cached = self->copy != NULL;
    if (!cached && !allocate_copy(self))
        return false;
    for (off_t start, end = 0; (start = lseek(self->file, end, SEEK_DATA)) >= 0;)
        if ((end = lseek(self->file, start, SEEK_HOLE)) < 0 ||
            !copy_range(self, start, end, cached))
            return false;
    return errno == ENXIO;
}

static void drop_copies(void)
{
    for (tt_snapshot *each = LIST_FIRST(&snapshots); each; each = LIST_NEXT(each, links))
        drop_copy(each);
    cached_until = 0;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    for (tt_snapshot *each = LIST_FIRST(&snapshots); each; each = LIST_NEXT(each, links)) {
        if (update_copy(each))
            continue;
        drop_copy(each);
        tt_log(TT_LOG_WARN, -1,
               "no memory to copy a tutti_alloc buffer of %zu bytes for a forked child, which will "
               "see this process's later writes to it",
               each->bytes);
    }
}

static void in_parent(void)
{
    cached_until = tt_now() + CACHE_TIME;
    if (!caching)
        drop_copies();
    pthread_mutex_unlock(&lock);
}

/* Whatever fails, the child must not write to its parent's pages. */
static void make_private(const tt_snapshot *self)
{
    if (self->copy && mremap(self->copy, self->bytes, self->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                             self->base) != MAP_FAILED)
        return;
    if (mmap(self->base, self->bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, self->file, 0) == MAP_FAILED)
        mprotect(self->base, self->bytes, PROT_READ);
}

static void in_child(void)
{
    for (tt_snapshot *each = LIST_FIRST(&snapshots), *next; each; each = next) {
        next = LIST_NEXT(each, links);
        make_private(each);
        close(each->file);
        free(each);
    }
    LIST_INIT(&snapshots);
    caching = false;
    cached_until = 0;
    pthread_mutex_unlock(&lock);
}

TT_AT_FORK(before_fork, in_parent, in_child)

tutti_status tt_snapshot_register(void *base, size_t bytes, int file, tt_snapshot **result)
{
    tt_snapshot *added = malloc(sizeof *added);
    if (!added)
        return TT_FAIL_SYSTEM("cannot keep track of a buffer");
    *added = (tt_snapshot){.base = base, .bytes = bytes, .file = file};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&snapshots, added, links);
    pthread_mutex_unlock(&lock);
    *result = added;
    return TUTTI_OK;
}

void tt_snapshot_deregister(tt_snapshot *snapshot)
{
    if (!snapshot)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(snapshot, links);
    drop_copy(snapshot);
    pthread_mutex_unlock(&lock);
    free(snapshot);
}

void tt_snapshot_set_caching(bool enabled)
{
    pthread_mutex_lock(&lock);
    caching = enabled;
    drop_copies();
    pthread_mutex_unlock(&lock);
}

void tt_snapshot_tick(void)
{
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    if (cached_until && tt_now() > cached_until)
        drop_copies();
    pthread_mutex_unlock(&lock);
}
