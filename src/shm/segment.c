#include "shm/segment.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/system.h"
#include "bootstrap/errors.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_segment *mapped;

/* A child has none of the mappings. */
static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    mapped = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

typedef struct {
    size_t states, gpu_pages, gpu_pairs, links;
} offsets;

/* The driver pins the first GPU section, and madvise takes the second, by the system's pages. */
static offsets offsets_for(const tt_segment_shape *shape)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t ranks = (size_t)shape->room;
    offsets at;
    at.states = TT_ROUND_UP(sizeof(tt_header), TT_PAGE);
    at.gpu_pages = TT_ROUND_UP(at.states + (size_t)shape->size * sizeof(tt_rank_state), page);
    at.gpu_pairs = at.gpu_pages + TT_ROUND_UP(ranks * TT_PAGE, page);
    at.links = at.gpu_pairs + TT_ROUND_UP(ranks * ranks * TT_GPU_PAIR_BYTES, TT_PAGE);
    return at;
}

static tutti_status add_mapping(char *base, size_t bytes, tt_segment **result)
{
    tt_segment *segment = calloc(1, sizeof *segment);
    if (!segment) {
        tutti_status status = TT_FAIL_SYSTEM("cannot allocate a communicator");
        munmap(base, bytes);
        return status;
    }
    segment->header = (tt_header *)base;
    offsets at = offsets_for(
        &(tt_segment_shape){.size = segment->header->size, .room = segment->header->room});
    segment->states = (tt_rank_state *)(base + at.states);
    segment->gpu_pages = base + at.gpu_pages;
    segment->gpu_pairs = base + at.gpu_pairs;
    segment->links = base + at.links;
    segment->bytes = bytes;
    segment->references = 1;
    segment->next = mapped;
    mapped = segment;
    /* A child must not keep the memory alive, and a core dump would fill in every untouched page.
     */
    madvise(base, bytes, MADV_DONTFORK);
    madvise(segment->gpu_pairs, bytes - at.gpu_pairs, MADV_DONTDUMP);
    *result = segment;
    return TUTTI_OK;
}

static tutti_status reserve(int room, size_t bytes, int *descriptor, void **base)
{
    if (room > 1) {
        TT_TRY(tt_memory_file_create(bytes, descriptor));
        return tt_memory_file_map(*descriptor, base, &bytes);
    }
    *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0);
    return *base == MAP_FAILED ? TT_FAIL_SYSTEM("cannot allocate a communicator") : TUTTI_OK;
}

tutti_status tt_segment_create(const tt_segment_shape *shape, int creator, int *descriptor,
                               tt_segment **segment)
{
    *descriptor = -1;
    uint64_t serial;
    TT_TRY(tt_random_fill(&serial, sizeof serial));
    size_t bytes = offsets_for(shape).links + shape->link_bytes;
    void *base;
    TT_TRY(reserve(shape->room, bytes, descriptor, &base));

    pthread_mutex_lock(&lock);
    tt_header *header = base;
    header->version = TUTTI_VERSION;
    header->serial = serial;
    header->size = shape->size;
    header->room = shape->room;
    header->quorum = shape->quorum;
    header->creator = creator;
    tutti_status status = add_mapping(base, bytes, segment);
    pthread_mutex_unlock(&lock);
    return status;
}

tutti_status tt_segment_map(int descriptor, int rank, tt_segment **segment)
{
    void *base;
    size_t bytes;
    TT_TRY(tt_memory_file_map(descriptor, &base, &bytes));
    tt_header *header = base;
    if (header->version != TUTTI_VERSION) {
        /* Relaxed: the word is the whole message. */
        atomic_store_explicit(&header->other_version,
                              (uint64_t)TUTTI_VERSION << 32 | (uint32_t)rank, memory_order_relaxed);
        tutti_status status = tt_versions_differ(rank, TUTTI_VERSION, -1, header->version);
        munmap(base, bytes);
        return status;
    }

    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&lock);
    tt_segment *known = mapped;
    while (known && known->header->serial != header->serial)
        known = known->next;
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

tutti_status tt_segment_check_versions(const tt_segment *segment, int *stranger)
{
    const tt_header *header = segment->header;
    uint64_t other = atomic_load_explicit(&header->other_version, memory_order_relaxed);
    if (other == 0)
        return TUTTI_OK;
    *stranger = (int)(other % TT_MAX_RANKS);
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
        tt_segment **link = &mapped;
        while (*link != segment)
            link = &(*link)->next;
        *link = segment->next;
        munmap(segment->header, segment->bytes);
        free(segment);
    }
    pthread_mutex_unlock(&lock);
}
