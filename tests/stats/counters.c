#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "support/check.h"
#include "support/ranks.h"

#define MILLISECOND UINT64_C(1000000)

typedef struct {
    const char *group;
    const char *name; /* NULL for all */
    int index;
    tutti_stat sum;
} query;

static void add_if_wanted(void *context, const tutti_stat *stat)
{
    query *wanted = context;
    CHECK(stat->size == sizeof *stat && stat->memory == TUTTI_MEMORY_HOST);
    CHECK(stat->calls || stat->bytes || stat->nanoseconds || stat->cycles);
    if (strcmp(stat->group, wanted->group) != 0 || stat->index != wanted->index ||
        (wanted->name && strcmp(stat->name, wanted->name) != 0))
        return;
    wanted->sum.calls += stat->calls;
    wanted->sum.bytes += stat->bytes;
    wanted->sum.nanoseconds += stat->nanoseconds;
    wanted->sum.cycles += stat->cycles;
}

static tutti_stat indexed(tutti_comm *comm, const char *group, const char *name, int index)
{
    query wanted = {group, name, index};
    CHECK_OK(tutti_stats(comm, add_if_wanted, &wanted));
    return wanted.sum;
}

static tutti_stat row(tutti_comm *comm, const char *group, const char *name)
{
    return indexed(comm, group, name, -1);
}

static void check_operation(tutti_comm *comm, const char *name, uint64_t calls, uint64_t bytes)
{
    tutti_stat found = row(comm, "operation", name);
    if (found.calls != calls || found.bytes != bytes || found.nanoseconds == 0)
        FAIL("%s: %zu calls, %zu bytes, %zu ns", name, found.calls, found.bytes, found.nanoseconds);
}

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 * MILLISECOND + (uint64_t)time.tv_nsec;
}

static void sum(tutti_comm *comm, size_t count)
{
    float *data = calloc(count, sizeof *data);
    CHECK_OK(tutti_allreduce(comm, data, data, count, TUTTI_F32, TUTTI_SUM, TUTTI_HOST));
    free(data);
}

/* Short, long, fused, in the background and to oneself: each has a path of its own. */
static void counts_are_exact(const rank_context *self)
{
    tutti_comm *comm = self->comm;
    CHECK(row(comm, "operation", NULL).calls == 0);
    for (int i = 0; i < 1000; i++)
        sum(comm, 2);
    sum(comm, 100000);
    check_operation(comm, "allreduce", 1001, 408000);

    int32_t in[64] = {0};
    int32_t out[64];
    tutti_request *request;
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < 10; i++)
        CHECK_OK(tutti_allgather(comm, &in[i], &out[4 * i], 1, TUTTI_I32, TUTTI_HOST));
    CHECK_OK(tutti_send(comm, in, 3, TUTTI_I32, (self->rank + 1) % self->size, TUTTI_HOST));
    CHECK_OK(tutti_recv(comm, &out[60], 3, TUTTI_I32, (self->rank + self->size - 1) % self->size,
                        TUTTI_HOST));
    CHECK_OK(tutti_group_end_async(&request));
    CHECK_OK(tutti_wait(request));
    check_operation(comm, "allgather", 10, 40);
    check_operation(comm, "send", 1, 12);
    check_operation(comm, "recv", 1, 12);

    const size_t counts[] = {2, 2, 2};
    CHECK_OK(tutti_alltoallv(comm, in, counts, NULL, out, counts, NULL, TUTTI_I32, TUTTI_HOST));
    check_operation(comm, "alltoallv", 1, 8 * (uint64_t)self->size);
    uint64_t held = self->rank == 0 ? 8 * (uint64_t)self->size : 8;
    CHECK_OK(tutti_gatherv(comm, in, 2, out, counts, NULL, TUTTI_I32, 0, TUTTI_HOST));
    check_operation(comm, "gatherv", 1, held);
    CHECK_OK(tutti_scatterv(comm, in, counts, NULL, out, 2, TUTTI_I32, 0, TUTTI_HOST));
    check_operation(comm, "scatterv", 1, held);
    CHECK_OK(tutti_exscan(comm, in, out, 3, TUTTI_I32, TUTTI_SUM, TUTTI_HOST));
    check_operation(comm, "exscan", 1, 12);
    CHECK_OK(tutti_broadcast(comm, in, in, 5, TUTTI_I32, 0, TUTTI_HOST));
    check_operation(comm, "broadcast", 1, 20);
    CHECK(row(comm, "primitive", NULL).calls == 0 && indexed(comm, "channel", NULL, 0).calls == 0);
}

static void bytes_follow_the_data(const rank_context *self)
{
    enum { BYTES = 1 << 20 };
    char *data = calloc(BYTES, 1);
    CHECK_OK(tutti_broadcast(self->comm, data, data, BYTES, TUTTI_U8, 1, TUTTI_HOST));
    sum(self->comm, 3);
    uint64_t broadcast = self->rank == 1 ? BYTES : 0;
    CHECK(row(self->comm, "sent", "shm").bytes == 12 + broadcast);
    CHECK(row(self->comm, "received", "shm").bytes == 12 + BYTES - broadcast);
    CHECK(row(self->comm, "sent", NULL).bytes == 12 + broadcast);
    free(data);
}

static void see_a_wait(void *context, const tutti_stat *stat)
{
    if (strcmp(stat->group, "wait") == 0 && stat->index == 2 &&
        stat->nanoseconds > 50 * MILLISECOND)
        *(bool *)context = true;
}

static void *watch_own_wait(void *context)
{
    const rank_context *self = context;
    for (bool seen = false; !seen; sleep_microseconds(1000))
        CHECK_OK(tutti_stats(self->comm, see_a_wait, &seen));
    ranks_barrier(self);
    return NULL;
}

/* Amid calls so quick that few are timed, and read by another thread while it lasts. Rank 2 comes
 * only once that thread has seen it. */
static void a_wait_is_never_missed(const rank_context *self)
{
    uint64_t start = now();
    for (int i = 0; i < 2000; i++)
        sum(self->comm, 2);
    ranks_barrier(self);
    pthread_t watcher;
    if (self->rank == 2)
        ranks_barrier(self);
    else
        CHECK(pthread_create(&watcher, NULL, watch_own_wait, (void *)self) == 0);
    sum(self->comm, 2);
    uint64_t elapsed = now() - start;
    if (self->rank == 2)
        return;
    CHECK(pthread_join(watcher, NULL) == 0);
    uint64_t waited = indexed(self->comm, "wait", "rank", 2).nanoseconds;
    uint64_t time = row(self->comm, "operation", "allreduce").nanoseconds;
    CHECK(waited > 50 * MILLISECOND && waited <= time && waited <= elapsed);
    CHECK(indexed(self->comm, "wait", "rank", self->rank).nanoseconds == 0);
}

static void the_profile_names_primitives(const rank_context *self)
{
    tutti_comm *comm = self->comm;
    for (int i = 0; i < 10; i++)
        sum(comm, 2);
    tutti_stat sends = row(comm, "primitive", "send");
    tutti_stat sums = row(comm, "primitive", "recv_reduce");
    CHECK(sends.calls == 10 && sends.bytes == 80 && sends.cycles > 0);
    CHECK(sums.calls == 10 && sums.bytes == 80 && sums.cycles > 0);

    char data[100000] = {0};
    if (self->rank == 0) {
        CHECK_OK(tutti_recv(comm, data, sizeof data, TUTTI_U8, 1, TUTTI_HOST));
        CHECK(row(comm, "primitive", "recv").bytes == sizeof data);
    } else {
        CHECK_OK(tutti_send(comm, data, sizeof data, TUTTI_U8, 0, TUTTI_HOST));
        CHECK(row(comm, "primitive", "send").bytes == 80 + sizeof data);
    }
    sleep_microseconds(20000L * self->rank);
    sum(comm, 2);
    uint64_t cycles = indexed(comm, "channel", "wait", 0).cycles;
    CHECK_OK(tutti_allreduce(comm, &cycles, &cycles, 1, TUTTI_U64, TUTTI_MAX, TUTTI_HOST));
    CHECK(cycles > 0);
}

static void a_failure_keeps_them(const rank_context *self)
{
    sum(self->comm, 2);
    ranks_barrier(self);
    CHECK_OK(tutti_abort(self->comm));
    check_operation(self->comm, "allreduce", 1, 8);
    CHECK_STATUS(tutti_stats(NULL, add_if_wanted, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_stats(self->comm, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "visit is NULL");
}

static void three_sums(const rank_context *self)
{
    for (int i = 0; i < 3; i++)
        sum(self->comm, 2);
}

static const char *log_with(const char *setting)
{
    static char text[4096];
    FILE *log = tmpfile();
    int usual = dup(STDERR_FILENO);
    CHECK(log && setenv("TUTTI_STATS", setting, 1) == 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
    ranks_run(2, AS_PROCESSES, three_sums, NULL);
    CHECK(dup2(usual, STDERR_FILENO) >= 0 && close(usual) == 0 && fseek(log, 0, SEEK_SET) == 0);
    text[fread(text, 1, sizeof text - 1, log)] = '\0';
    fclose(log);
    return text;
}

int main(void)
{
    for (int size = 1; size <= 3; size++)
        ranks_run_both(size, counts_are_exact, NULL);
    ranks_run_both(2, bytes_follow_the_data, NULL);
    ranks_run_both(3, a_wait_is_never_missed, NULL);
    ranks_run(2, AS_PROCESSES, a_failure_keeps_them, NULL);

    const char *log = log_with(" On ");
    CHECK_CONTAINS(log, "tutti[1] stats: host operation allreduce: calls=3 bytes=24 seconds=");
    CHECK_CONTAINS(log, "tutti[0] stats: host sent shm: bytes=24\n");
    CHECK(*log_with("0") == '\0');

    CHECK(setenv("TUTTI_PROFILE", "1", 1) == 0);
    ranks_run_both(2, the_profile_names_primitives, NULL);
    return 0;
}
