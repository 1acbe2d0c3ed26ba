#include "shm/segment.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/rank_set.h"
#include "base/system.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(bucket, tt_segment) mapped[1024]; /* by their serials */

static struct bucket *bucket_of(const tt_segment_header *header)
{
    return &mapped[header->serial % TT_COUNT_OF(mapped)];
}

/* A child has none of the mappings. */
static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    memset(mapped, 0, sizeof mapped);
}

TT_AT_FORK(NULL, NULL, forget_in_child)

static tutti_status add_mapping(char *base, size_t bytes, tt_segment **result)
{
    tt_segment *segment = calloc(1, sizeof *segment);
    if (!segment) {
        tutti_status status = TT_FAIL_SYSTEM("cannot allocate a communicator");
        munmap(base, bytes);
        return status;
    }
    segment->header = (tt_segment_header *)base;
    segment->bytes = bytes;
    segment->references = 1;
    LIST_INSERT_HEAD(bucket_of(segment->header), segment, link);
    /* A child must not keep the memory alive, and a core dump would fault in untouched pages. */
    madvise(base, bytes, MADV_DONTFORK);
    size_t dumped = segment->header->offsets[TT_SECTION_GPU];
    madvise(base + dumped, bytes - dumped, MADV_DONTDUMP);
    *result = segment;
    return TUTTI_OK;
}

static tutti_status reserve(bool is_shared, size_t bytes, int *descriptor, void **base)
{
    if (is_shared) {
        TT_TRY(tt_memory_file_create(bytes, descriptor));
        return tt_memory_file_map(*descriptor, base, &bytes);
    }
    *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0);
    return *base == MAP_FAILED ? TT_FAIL_SYSTEM("cannot allocate a communicator") : TUTTI_OK;
}

tutti_status tt_segment_create(const tt_segment_layout *layout, int creator, int *descriptor,
                               tt_segment **segment)
{
    *descriptor = -1;
    tt_segment_header header = {.version = TUTTI_VERSION, .size = layout->size, .creator = creator};
    TT_TRY(tt_random_fill(&header.serial, sizeof header.serial));
    /* The system's pages, since madvise and the GPU driver take nothing smaller. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = page;
    for (tt_section section = 0; section < TT_SECTIONS; section++) {
        header.offsets[section] = bytes;
        bytes += TT_ROUND_UP(layout->bytes[section], page);
    }
    void *base;
    TT_TRY(reserve(layout->is_shared, bytes, descriptor, &base));

    pthread_mutex_lock(&lock);
    memcpy(base, &header, sizeof header);
    tutti_status status = add_mapping(base, bytes, segment);
    pthread_mutex_unlock(&lock);
    return status;
}

tutti_status tt_versions_differ(int rank, uint64_t version, int other_rank, uint64_t other)
{
    char who[32] = "the ranks that came first run";
    if (other_rank >= 0)
        tt_text_add(&(tt_text){who, sizeof who, 0}, "rank %d runs", other_rank);
    return TT_FAIL(TUTTI_ERR_MISMATCH,
                   "the library's version must be the same on all ranks: rank %d runs %d.%d.%d, "
                   "but %s %d.%d.%d",
                   rank, (int)(version / 10000), (int)(version / 100 % 100), (int)(version % 100),
                   who, (int)(other / 10000), (int)(other / 100 % 100), (int)(other % 100));
}

tutti_status tt_segment_map(int descriptor, int rank, tt_segment **segment)
{
    void *base;
    size_t bytes;
    TT_TRY(tt_memory_file_map(descriptor, &base, &bytes));
    tt_segment_header *header = base;
    if (header->version != TUTTI_VERSION) {
        /* Relaxed: the word guards no other data. */
        atomic_store_explicit(&header->other_version,
                              (uint64_t)TUTTI_VERSION << 32 | (uint32_t)rank, memory_order_relaxed);
        tutti_status status = tt_versions_differ(rank, TUTTI_VERSION, -1, header->version);
        munmap(base, bytes);
        return status;
    }

    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&lock);
    tt_segment *known = LIST_FIRST(bucket_of(header));
    while (known && known->header->serial != header->serial)
        known = LIST_NEXT(known, link);
    if (known) {
        munmap(base, bytes);
        known->references++;
        *segment = known;
    } else {
        status = add_mapping(base, bytes, segment);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

tutti_status tt_segment_check_versions(const tt_segment *segment, int *refused)
{
    const tt_segment_header *header = segment->header;
    uint64_t other = atomic_load_explicit(&header->other_version, memory_order_relaxed);
    if (other == 0)
        return TUTTI_OK;
    *refused = (int)(other % TT_MAX_RANKS);
    return tt_versions_differ((int)(uint32_t)other, other >> 32, header->creator, header->version);
}

void tt_segment_retain(tt_segment *segment)
{
    pthread_mutex_lock(&lock);
    segment->references++;
    pthread_mutex_unlock(&lock);
}

void tt_segment_release(tt_segment *segment)
{
    pthread_mutex_lock(&lock);
    if (--segment->references == 0) {
        LIST_REMOVE(segment, link);
        munmap(segment->header, segment->bytes);
        free(segment);
    }
    pthread_mutex_unlock(&lock);
}
