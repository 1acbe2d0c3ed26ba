#include "stats/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/system.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int file = -1;
static size_t entry_count; /* in the file */
static size_t used_count;
static tt_buffer free_offsets; /* a uint64_t for each unused entry, with room for all entries */

static void lock_file(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_file(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_file(void)
{
    if (file >= 0)
        close(file);
    file = -1;
    entry_count = used_count = 0;
    free(free_offsets.data);
    free_offsets = (tt_buffer){0};
}

/* A child would otherwise pass for its parent's ranks. */
static void forget_in_child(void)
{
    close_file();
    unlock_file();
}

TT_AT_FORK(lock_file, unlock_file, forget_in_child)

/* The seal promises readers that what they have mapped stays there. */
static bool open_file(void)
{
    file =
        tt_descriptor_set_aside(memfd_create(TT_STATS_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    return file >= 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
}

static size_t entry_bytes(void)
{
    return TT_ROUND_UP(sizeof(tt_stats), (size_t)sysconf(_SC_PAGESIZE));
}

static bool add_free_entry(void)
{
    uint64_t end = (entry_count + 1) * entry_bytes();
    if ((file < 0 && !open_file()) ||
        tt_buffer_reserve(&free_offsets, (entry_count + 1) * sizeof end, "statistics") !=
            TUTTI_OK ||
        !tt_file_may_reach(end) || ftruncate(file, (off_t)end) != 0)
        return false;
    *(uint64_t *)free_offsets.data = entry_count++ * entry_bytes();
    return true;
}

/* NULL, with errno set, on failure. */
static tt_stats *map_entry(void)
{
    if (used_count == entry_count && !add_free_entry())
        return NULL;
    uint64_t offset = ((const uint64_t *)free_offsets.data)[entry_count - used_count - 1];
    tt_stats *stats =
        mmap(NULL, entry_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)offset);
    if (stats == MAP_FAILED)
        return NULL;
    madvise(stats, entry_bytes(), MADV_DONTFORK);
    stats->offset = offset;
    used_count++;
    return stats;
}

static tutti_status take_entry(tt_stats **stats)
{
    lock_file();
    *stats = map_entry();
    tutti_status status =
        *stats ? TUTTI_OK
               : TT_FAIL_SYSTEM("cannot create %zu bytes of shared memory", entry_bytes());
    if (used_count == 0)
        close_file();
    unlock_file();
    return status;
}

/* A single rank waits for nobody, so it needs no file. */
static tutti_status make_private(tt_stats **stats)
{
    *stats = aligned_alloc(alignof(tt_stats), sizeof **stats);
    if (!*stats)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    memset((void *)*stats, 0, sizeof **stats);
    return TUTTI_OK;
}

tutti_status tt_stats_file_add(int rank, int size, uint64_t communicator, uint64_t parent,
                               tt_stats **result)
{
    TT_TRY(size == 1 ? make_private(result) : take_entry(result));
    tt_stats *stats = *result;
    stats->layout = TT_STATS_LAYOUT;
    stats->rank = rank;
    stats->size = size;
    stats->parent = parent;
    tt_counter_set(&stats->communicator, communicator);
    /* Release: pairs with status_search.c. */
    atomic_store_explicit(&stats->magic, TT_STATS_MAGIC, memory_order_release);
    return TUTTI_OK;
}

void tt_stats_file_remove(tt_stats *stats)
{
    if (stats->size == 1) {
        free(stats);
        return;
    }
    lock_file();
    ((uint64_t *)free_offsets.data)[entry_count - used_count--] = stats->offset;
    /* The entry's next user must find zeros. */
    if (madvise(stats, entry_bytes(), MADV_REMOVE) != 0)
        memset((void *)stats, 0, entry_bytes());
    munmap(stats, entry_bytes());
    if (used_count == 0)
        close_file();
    unlock_file();
}
