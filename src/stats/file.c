#include "stats/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/system.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_stats *ledgers; /* in the order of their offsets */
static int file = -1;
static uint64_t file_bytes;

static void lock_board(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_board(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_file(void)
{
    if (file >= 0)
        close(file);
    file = -1;
    file_bytes = 0;
}

/* A child would otherwise pass for its parent's ranks. */
static void forget_in_child(void)
{
    ledgers = NULL;
    close_file();
    unlock_board();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_board, unlock_board, forget_in_child);
}

/* The seal promises readers that what they have mapped stays there. */
static bool open_file(void)
{
    file =
        tt_descriptor_set_aside(memfd_create(TT_STATS_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    return file >= 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
}

static void *map_place(uint64_t offset, uint64_t bytes)
{
    if (file < 0 && !open_file())
        return MAP_FAILED;
    if (offset + bytes > file_bytes) {
        if (!tt_file_may_reach(offset + bytes) || ftruncate(file, (off_t)(offset + bytes)) != 0)
            return MAP_FAILED;
        file_bytes = offset + bytes;
    }
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)offset);
}

static tutti_status insert(uint64_t bytes, tt_stats **result)
{
    uint64_t offset = 0;
    tt_stats **link = &ledgers;
    for (; *link && (*link)->offset < offset + bytes; link = &(*link)->next)
        offset = (*link)->offset + (*link)->bytes;
    tt_stats *stats = map_place(offset, bytes);
    if (stats == MAP_FAILED) {
        tutti_status status =
            TT_FAIL_SYSTEM("cannot create %zu bytes of shared memory", (size_t)bytes);
        if (!ledgers)
            close_file();
        return status;
    }
    madvise(stats, bytes, MADV_DONTFORK);
    stats->offset = offset;
    stats->bytes = bytes;
    stats->next = *link;
    *link = *result = stats;
    return TUTTI_OK;
}

static void find_sibling(tt_stats *stats, uint64_t communicator)
{
    for (tt_stats *other = ledgers; other && communicator; other = other->next)
        if (other != stats && tt_counter_read(&other->communicator) == communicator)
            other->has_sibling = stats->has_sibling = true;
}

/* A rank that is alone waits for nobody, and should cost no file. */
static tutti_status make_private(size_t bytes, tt_stats **result)
{
    bytes = TT_ROUND_UP(bytes, alignof(tt_stats));
    *result = aligned_alloc(alignof(tt_stats), bytes);
    if (!*result)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    memset((void *)*result, 0, bytes);
    (*result)->size = 1;
    return TUTTI_OK;
}

tutti_status tt_stats_file_add(int rank, int size, uint64_t communicator, uint64_t parent,
                               tt_stats **result)
{
    size_t bytes = sizeof(tt_stats) + (size_t)size * sizeof(tt_counter);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    if (size == 1)
        return make_private(bytes, result);
    lock_board();
    tutti_status status = insert(TT_ROUND_UP(bytes, page), result);
    if (status == TUTTI_OK) {
        tt_stats *stats = *result;
        stats->layout = TT_STATS_LAYOUT;
        stats->rank = rank;
        stats->size = size;
        stats->parent = parent;
        tt_counter_set(&stats->communicator, communicator);
        find_sibling(stats, communicator);
        atomic_store_explicit(&stats->magic, TT_STATS_MAGIC, memory_order_release);
    }
    unlock_board();
    return status;
}

bool tt_stats_file_has_sibling(const tt_stats *stats)
{
    lock_board();
    bool has_sibling = stats->has_sibling;
    unlock_board();
    return has_sibling;
}

void tt_stats_file_remove(tt_stats *stats)
{
    if (stats->size == 1) {
        free(stats);
        return;
    }
    lock_board();
    tt_stats **link = &ledgers;
    while (*link != stats)
        link = &(*link)->next;
    *link = stats->next;
    size_t bytes = stats->bytes;
    /* The next stats here must start from zeros. */
    if (madvise(stats, bytes, MADV_REMOVE) != 0)
        memset((void *)stats, 0, bytes);
    munmap(stats, bytes);
    if (!ledgers)
        close_file();
    unlock_board();
}
