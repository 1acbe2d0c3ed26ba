/* Kernels' calls show in tutti_stats, and in its profile when that is asked for. */
#include <stdlib.h>

#include "gpu/job.h"

#define COUNT ((size_t)3 << 16) /* it divides evenly among the ranks */
#define BYTES (COUNT * sizeof(int32_t))
#define DELAY_MICROSECONDS 300000

typedef struct {
    const char *group;
    const char *name; /* NULL for any */
    int index;        /* -1 for any */
    tutti_stat sum;
} query;

static void add_row(void *context, const tutti_stat *row)
{
    query *wanted = context;
    if (row->memory != TUTTI_MEMORY_GPU || strcmp(row->group, wanted->group) != 0 ||
        (wanted->name && strcmp(row->name, wanted->name) != 0) ||
        (wanted->index >= 0 && row->index != wanted->index))
        return;
    wanted->sum.calls += row->calls;
    wanted->sum.bytes += row->bytes;
    wanted->sum.nanoseconds += row->nanoseconds;
    wanted->sum.cycles += row->cycles;
}

static tutti_stat total_of(const gpu_rank *self, const char *group, const char *name, int index)
{
    query wanted = {group, name, index};
    CHECK_OK(tutti_sync(self->comm));
    CHECK_OK(tutti_stats(self->comm, add_row, &wanted));
    return wanted.sum;
}

static bool is_direct(const gpu_rank *self)
{
    return self->place->processes == 1 && !self->place->path;
}

static void sum(gpu_rank *self, int32_t *values)
{
    CHECK_OK(
        tutti_allreduce(self->comm, values, values, COUNT, TUTTI_I32, TUTTI_SUM, self->stream));
}

static void traffic(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, COUNT, 1);
    sum(self, values);
    CHECK_OK(tutti_broadcast(self->comm, values, values, 1001, TUTTI_I8, 0, self->stream));
    tutti_stat calls = total_of(self, "operation", "allreduce", -1);
    CHECK(calls.calls == 1 && calls.bytes == BYTES && calls.nanoseconds > 0);

    /* Two-shot's root deals the vector out, and each other rank passes its part on. */
    const char *via = self->place->path && strcmp(self->place->path, "host") == 0 ? "shm" : "gpu";
    size_t each_way = is_direct(self) ? BYTES : 2 * BYTES / self->size * (self->size - 1);
    CHECK(total_of(self, "received", via, -1).bytes == each_way + (self->rank ? 1001 : 0));
    uint64_t sent = total_of(self, "sent", via, -1).bytes - each_way;
    CHECK(self->rank == 0 ? sent == 1001 : sent < 1001);
    CHECK(total_of(self, "primitive", NULL, -1).calls == 0);
    CHECK(total_of(self, "channel", NULL, -1).calls == 0);
}

static void a_late_rank_is_named(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, COUNT, 1);
    sum(self, values);
    uint64_t before = total_of(self, "wait", NULL, 1).nanoseconds;
    /* Several delays, since a rank that is slow to start misses part of one. */
    for (int tries = 0; tries < 3; tries++) {
        gpu_barrier(self);
        if (self->rank == 1)
            sleep_microseconds(DELAY_MICROSECONDS);
        sum(self, values);
        CHECK_OK(tutti_sync(self->comm));
    }
    uint64_t waited = total_of(self, "wait", NULL, 1).nanoseconds - before;
    CHECK(self->rank == 1 ? waited == 0 : waited > DELAY_MICROSECONDS * UINT64_C(1000));
}

static void always_on(gpu_rank *self)
{
    gpu_body *const bodies[] = {traffic, a_late_rank_is_named};
    GPU_RUN_FRESH_COMMS(self, bodies);
}

static void profile(gpu_rank *self)
{
    sum(self, gpu_ints(self, COUNT, 1));
    if (is_direct(self)) {
        /* It counts for whichever rank launched the kernel. */
        uint64_t bytes = total_of(self, "primitive", NULL, -1).bytes;
        CHECK_OK(tutti_allreduce(self->comm, &bytes, &bytes, 1, TUTTI_U64, TUTTI_SUM, TUTTI_HOST));
        CHECK(bytes == BYTES);
        return;
    }
    size_t own = BYTES / (size_t)self->size;
    tutti_stat reduced = total_of(self, "primitive", "recv_reduce_copy_send", -1);
    CHECK(reduced.bytes == own && reduced.calls > 0 && reduced.cycles > 0);
    CHECK(total_of(self, "primitive", "send", -1).bytes == BYTES - own);
    CHECK(total_of(self, "primitive", NULL, -1).bytes == 2 * BYTES - own);
    CHECK(total_of(self, "channel", NULL, -1).cycles > 0);
}

int main(void)
{
    const placement places[] = {
        {"3 threads", 1, 3},
        {"3 threads, staged", 1, 3, .path = "staged", .algorithm = "two-shot"},
        {"2 processes", 2, 1, .algorithm = "two-shot"},
    };
    GPU_RUN_EACH(places, always_on);
    gpu_run(&(placement){"2 threads through host memory", 1, 2, .path = "host",
                         .algorithm = "two-shot"},
            traffic);
    CHECK(setenv("TUTTI_PROFILE", "1", 1) == 0);
    GPU_RUN_EACH(places, profile);
    return 0;
}
