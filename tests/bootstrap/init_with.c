/* Start-up over the caller's own all-gather. */
#include "support/common.h"

static const char *through_shared_memory(void *context, const void *in, void *out, size_t bytes)
{
    const rank_context *self = context;
    CHECK((size_t)self->size * bytes <= RANKS_SHARED_BYTES);
    memcpy((char *)self->shared + (size_t)self->rank * bytes, in, bytes);
    ranks_barrier(self);
    memcpy(out, self->shared, (size_t)self->size * bytes);
    ranks_barrier(self);
    return NULL;
}

static const char *broken(void *context, const void *in, void *out, size_t bytes)
{
    (void)context, (void)in, (void)out, (void)bytes;
    return "the tracker hung up";
}

static tutti_status join(const rank_context *self, tutti_comm **comm, int rank,
                         const tutti_config *config)
{
    return tutti_init_with(comm, through_shared_memory, (void *)self, rank, self->size, config);
}

static void joins_twice(const rank_context *self)
{
    tutti_comm *comms[2];
    for (int i = 0; i < 2; i++)
        CHECK_OK(join(self, &comms[i], self->rank, NULL));
    for (int i = 0; i < 2; i++) {
        CHECK(tutti_rank(comms[i]) == self->rank && tutti_size(comms[i]) == self->size);
        check_usable(comms[i]);
        CHECK_OK(tutti_destroy(comms[i]));
    }
}

static void one_failure_reaches_all(const rank_context *self)
{
    tutti_comm *comm;
    for (int culprit = 0; culprit < self->size; culprit++) {
        tutti_config config = TUTTI_CONFIG_INIT;
        config.max_blocks = self->rank == culprit ? -1 : 0;
        CHECK_REFUSED(join(self, &comm, self->rank, &config), TUTTI_ERR_ARGUMENT, "max_blocks");
        char words[32];
        snprintf(words, sizeof words, "rank %d cannot start", culprit);
        if (self->rank != culprit)
            CHECK_CONTAINS(tutti_last_error(), words);
        CHECK(!comm);
    }
    CHECK_REFUSED(join(self, self->rank == 1 ? NULL : &comm, self->rank, NULL), TUTTI_ERR_ARGUMENT,
                  "comm is NULL");
}

static void bad_exchanges(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_REFUSED(join(self, &comm, self->size - 1 - self->rank, NULL), TUTTI_ERR_MISMATCH,
                  "order");
    CHECK_REFUSED(tutti_init_with(&comm, broken, NULL, 0, 2, NULL), TUTTI_ERR_SYSTEM, "hung up");
    CHECK_REFUSED(tutti_init_with(&comm, NULL, NULL, 0, 2, NULL), TUTTI_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED(tutti_init_with(&comm, broken, NULL, 2, 2, NULL), TUTTI_ERR_ARGUMENT, "rank");
    CHECK_REFUSED(tutti_init_with(&comm, broken, NULL, 0, 1 << 30, NULL), TUTTI_ERR_UNSUPPORTED,
                  "the most");
    CHECK(!comm);
}

int main(void)
{
    rank_body *const bodies[] = {joins_twice, one_failure_reaches_all, bad_exchanges};
    for (rank_mode mode = AS_THREADS; mode <= AS_PROCESSES; mode++)
        for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++)
            ranks_run_with(&(rank_options){3, mode, .no_comm = true}, bodies[i]);
    return 0;
}
