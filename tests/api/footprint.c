/* The memory that each rank needs for a communicator, after using every lane of every channel. */
#include "api/meminfo.h"
#include "support/pretend.h"

#define COUNT (8 * MIB) /* elements of two bytes */

/* Shared pages are divided among the processes that map them. */
static size_t resident_bytes(const rank_context *self)
{
    ranks_barrier(self);
    size_t bytes = meminfo_bytes("/proc/self/smaps_rollup", "Pss:");
    ranks_barrier(self);
    return bytes;
}

static void use_every_lane(tutti_comm *comm, uint16_t *in, uint16_t *out)
{
    int ranks = tutti_size(comm);
    size_t part = COUNT / (size_t)ranks;
    CHECK_OK(tutti_allreduce(comm, in, out, COUNT, TUTTI_BF16, TUTTI_SUM, TUTTI_HOST));
    CHECK_OK(tutti_allgather(comm, in, out, part, TUTTI_BF16, TUTTI_HOST));
    CHECK_OK(tutti_alltoall(comm, in, out, part, TUTTI_BF16, TUTTI_HOST));
    CHECK_OK(tutti_alltoall(comm, out, out, part, TUTTI_BF16, TUTTI_HOST));
    for (int root = 0; root < ranks; root++)
        CHECK_OK(tutti_broadcast(comm, in, in, COUNT, TUTTI_BF16, root, TUTTI_HOST));
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < ranks; peer++) {
        CHECK_OK(tutti_send(comm, in + peer * part, part, TUTTI_BF16, peer, TUTTI_HOST));
        CHECK_OK(tutti_recv(comm, out + peer * part, part, TUTTI_BF16, peer, TUTTI_HOST));
    }
    CHECK_OK(tutti_group_end());
}

static void measure(const rank_context *self)
{
    size_t bytes = sizeof(uint16_t) * 2 * COUNT;
    uint16_t *buffers = malloc(bytes);
    CHECK(buffers);
    explicit_bzero(buffers, bytes); /* touches every page, whatever the compiler thinks of that */
    size_t before = resident_bytes(self);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    use_every_lane(comm, buffers, buffers + COUNT);
    size_t taken = resident_bytes(self) - before;
    /* Over a network, a rank also keeps the messages that come before it asks for them. */
    size_t limit = (ranks_use_network() ? 64 : 16) * MIB;
    if (self->rank == 0 || taken > limit)
        printf("rank %d took %zu KiB\n", self->rank, taken / KIB);
    CHECK(fflush(stdout) == 0 && taken <= limit);
    CHECK_OK(tutti_destroy(comm));
    free(buffers);
}

int main(void)
{
    if (UNDER_SANITIZER)
        SKIP("a sanitizer's own memory would be counted");
    pretend_cores(ranks_use_network() ? 0 : 128);
    static const int sizes[] = {16, 9, 4, 2};
    for (size_t i = 0; i < (ranks_use_network() ? 1 : COUNT_OF(sizes)); i++)
        ranks_run_with(&(rank_options){sizes[i], AS_PROCESSES, .no_comm = true}, measure);
    return 0;
}
