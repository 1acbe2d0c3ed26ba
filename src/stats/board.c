#include "stats/board.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/system.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_ledger *ledgers; /* in the order of their offsets */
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
    file = tt_descriptor_set_aside(memfd_create(TT_BOARD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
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

static tutti_status insert(uint64_t bytes, tt_ledger **result)
{
    uint64_t offset = 0;
    tt_ledger **link = &ledgers;
    for (; *link && (*link)->offset < offset + bytes; link = &(*link)->next)
        offset = (*link)->offset + (*link)->bytes;
    tt_ledger *ledger = map_place(offset, bytes);
    if (ledger == MAP_FAILED) {
        tutti_status status =
            TT_FAIL_SYSTEM("cannot create %zu bytes of shared memory", (size_t)bytes);
        if (!ledgers)
            close_file();
        return status;
    }
    madvise(ledger, bytes, MADV_DONTFORK);
    ledger->offset = offset;
    ledger->bytes = bytes;
    ledger->next = *link;
    *link = *result = ledger;
    return TUTTI_OK;
}

static void find_sibling(tt_ledger *ledger, uint64_t communicator)
{
    for (tt_ledger *other = ledgers; other && communicator; other = other->next)
        if (other != ledger && tt_counter_read(&other->communicator) == communicator)
            other->has_sibling = ledger->has_sibling = true;
}

/* A rank that is alone waits for nobody, and should cost no file. */
static tutti_status make_private(size_t bytes, tt_ledger **result)
{
    bytes = TT_ROUND_UP(bytes, alignof(tt_ledger));
    *result = aligned_alloc(alignof(tt_ledger), bytes);
    if (!*result)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    memset((void *)*result, 0, bytes);
    (*result)->size = 1;
    return TUTTI_OK;
}

tutti_status tt_board_add(int rank, int size, uint64_t communicator, uint64_t parent,
                          tt_ledger **result)
{
    size_t bytes = sizeof(tt_ledger) + (size_t)size * sizeof(tt_counter);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    if (size == 1)
        return make_private(bytes, result);
    lock_board();
    tutti_status status = insert(TT_ROUND_UP(bytes, page), result);
    if (status == TUTTI_OK) {
        tt_ledger *ledger = *result;
        ledger->layout = TT_LEDGER_LAYOUT;
        ledger->rank = rank;
        ledger->size = size;
        ledger->parent = parent;
        tt_counter_set(&ledger->communicator, communicator);
        find_sibling(ledger, communicator);
        atomic_store_explicit(&ledger->magic, TT_LEDGER_MAGIC, memory_order_release);
    }
    unlock_board();
    return status;
}

bool tt_board_has_sibling(const tt_ledger *ledger)
{
    lock_board();
    bool has_sibling = ledger->has_sibling;
    unlock_board();
    return has_sibling;
}

void tt_board_remove(tt_ledger *ledger)
{
    if (ledger->size == 1) {
        free(ledger);
        return;
    }
    lock_board();
    tt_ledger **link = &ledgers;
    while (*link != ledger)
        link = &(*link)->next;
    *link = ledger->next;
    size_t bytes = ledger->bytes;
    /* The next ledger here must start from zeros. */
    if (madvise(ledger, bytes, MADV_REMOVE) != 0)
        memset((void *)ledger, 0, bytes);
    munmap(ledger, bytes);
    if (!ledgers)
        close_file();
    unlock_board();
}
