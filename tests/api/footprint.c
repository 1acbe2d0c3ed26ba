/* The memory that each of 16 ranks needs for a communicator, after using every lane. */
#include "api/meminfo.h"

#define RANKS 16
#define PART (MIB / 2) /* elements of two bytes */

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
    CHECK_OK(tutti_allreduce(comm, in, out, RANKS * PART, TUTTI_BF16, TUTTI_SUM, TUTTI_HOST));
    CHECK_OK(tutti_allgather(comm, in, out, PART, TUTTI_BF16, TUTTI_HOST));
    CHECK_OK(tutti_alltoall(comm, in, out, PART, TUTTI_BF16, TUTTI_HOST));
    CHECK_OK(tutti_alltoall(comm, out, out, PART, TUTTI_BF16, TUTTI_HOST));
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < RANKS; peer++) {
        CHECK_OK(tutti_send(comm, in + peer * PART, PART, TUTTI_BF16, peer, TUTTI_HOST));
        CHECK_OK(tutti_recv(comm, out + peer * PART, PART, TUTTI_BF16, peer, TUTTI_HOST));
    }
    CHECK_OK(tutti_group_end());
}

static void measure(const rank_context *self)
{
    size_t bytes = sizeof(uint16_t) * 2 * RANKS * PART;
    uint16_t *buffers = malloc(bytes);
    CHECK(buffers);
    explicit_bzero(buffers, bytes); /* touches every page, whatever the compiler thinks of that */
    size_t before = resident_bytes(self);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    use_every_lane(comm, buffers, buffers + RANKS * PART);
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
    ranks_run_with(&(rank_options){RANKS, AS_PROCESSES, .no_comm = true}, measure);
    return 0;
}
