/* More than 2^32 one-byte elements, and a gathered total past 2 GiB. */
#include <sys/mman.h>

#include "api/meminfo.h"
#include "support/guard.h"

#define GIB (KIB * MIB)
#define WORDS (GIB / 2 + 1026)
#define HALF (WORDS / 2)
#define BYTES(words) ((words) * sizeof(uint64_t))

/* Never repeats after a power of two. Its bytes are below 128, so words add as their bytes do. */
static uint64_t word_of(int rank, size_t index)
{
    return (index * 2 + (uint64_t)rank) * 0x9e3779b97f4a7c15 & 0x7f7f7f7f7f7f7f7f;
}

static uint64_t *words_create(size_t count)
{
    uint64_t *words = guarded_allocate(BYTES(count));
    size_t skew = (uintptr_t)words % (size_t)getpagesize();
    madvise((char *)words - skew, BYTES(count) + skew, MADV_HUGEPAGE); /* only for speed */
    return words;
}

static void fill(uint64_t *words, size_t count, int rank)
{
    for (size_t i = 0; i < count; i++)
        words[i] = word_of(rank, i);
}

static void check_from(const uint64_t *words, size_t count, int rank, size_t first)
{
    for (size_t i = 0; i < count; i++)
        CHECK(words[i] == word_of(rank, first + i));
}

static void reduce_in_place(const rank_context *self, uint64_t *words)
{
    fill(words, WORDS, self->rank);
    CHECK_OK(
        tutti_allreduce(self->comm, words, words, BYTES(WORDS), TUTTI_U8, TUTTI_SUM, TUTTI_HOST));
    for (size_t i = 0; i < WORDS; i++)
        CHECK(words[i] == word_of(0, i) + word_of(1, i));
}

static void exchange_halves_and_send(const rank_context *self, uint64_t *words)
{
    fill(words, WORDS, self->rank);
    CHECK_OK(tutti_alltoall(self->comm, words, words, BYTES(HALF), TUTTI_U8, TUTTI_HOST));
    for (int peer = 0; peer < 2; peer++)
        check_from(words + peer * HALF, HALF, peer, self->rank * HALF);
    if (self->rank == 0) {
        CHECK_OK(tutti_send(self->comm, words, BYTES(WORDS), TUTTI_U8, 1, TUTTI_HOST));
        return;
    }
    CHECK_OK(tutti_recv(self->comm, words, BYTES(WORDS), TUTTI_U8, 0, TUTTI_HOST));
    for (int peer = 0; peer < 2; peer++)
        check_from(words + peer * HALF, HALF, peer, 0);
}

static void one_large_buffer(const rank_context *self)
{
    uint64_t *words = words_create(WORDS);
    reduce_in_place(self, words);
    if (self->mode == AS_PROCESSES)
        exchange_halves_and_send(self, words);
    guarded_release(words, BYTES(WORDS));
}

static void gathered_past_2_gib(const rank_context *self)
{
    const size_t lengths[] = {2 * GIB / sizeof(uint64_t) + 1, 1000};
    size_t own = lengths[self->rank];
    uint64_t *words = words_create(own);
    fill(words, own, self->rank);
    void *gathered;
    size_t counts[2];
    CHECK_OK(tutti_allgather_alloc(self->comm, words, BYTES(own), &gathered, counts, TUTTI_U8,
                                   TUTTI_HOST));
    CHECK(counts[0] == BYTES(lengths[0]) && counts[1] == BYTES(lengths[1]));
    check_from(gathered, lengths[0], 0, 0);
    check_from((uint64_t *)gathered + lengths[0], lengths[1], 1, 0);
    CHECK_OK(tutti_free(gathered));
    guarded_release(words, BYTES(own));
}

int main(void)
{
    if (UNDER_SANITIZER)
        SKIP("gigabytes are too slow under a sanitizer");
    if (meminfo_bytes("/proc/meminfo", "MemAvailable:") < 12 * GIB)
        SKIP("it needs 12 GiB of available memory");
    ranks_run_both(2, one_large_buffer, NULL);
    ranks_run(2, AS_PROCESSES, gathered_past_2_gib, NULL);
    return 0;
}
