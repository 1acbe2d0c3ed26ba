/* Each allocation that a rank makes fails in turn. The linker's --wrap sends the static library's
 * calls here, which also works under the sanitizers. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/jobs.h"
#include "support/resources.h"

#define BYTES ((size_t)64 << 10)

/* Sequentially consistent: the library's threads allocate too, and speed does not matter. */
static _Atomic long countdown = -1;
static _Atomic long allocations;

static bool must_fail(void)
{
    allocations++;
    if (countdown-- != 0)
        return false;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return must_fail() ? (failure) : __real_##name arguments;                                  \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists. */
WRAP(void *, malloc, NULL, (size_t bytes), (bytes))
WRAP(void *, calloc, NULL, (size_t count, size_t bytes), (count, bytes))
WRAP(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP(int, memfd_create, -1, (const char *name, unsigned flags), (name, flags))
WRAP(void *, mmap, MAP_FAILED,
     (void *at, size_t bytes, int access, int flags, int file, off_t from),
     (at, bytes, access, flags, file, from))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument))
/* NOLINTEND(bugprone-macro-parentheses) */

#define TRY(call)                                                                                  \
    do {                                                                                           \
        tutti_status tried = (call);                                                               \
        if (tried != TUTTI_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

typedef struct {
    tutti_comm *comm;
    tutti_comm *part;
    tutti_comm *shrunk;
    unsigned char *large;
    void *small;
    void *gathered;
} handles;

static tutti_status queue_calls(tutti_comm *comm, unsigned char *bytes)
{
    int peer = 1 - tutti_rank(comm);
    for (int i = 0; i < 5; i++)
        TRY(tutti_allreduce(comm, bytes + i, bytes + i, 1, TUTTI_U8, TUTTI_MAX, TUTTI_HOST));
    TRY(tutti_alltoallv(comm, bytes + 10, (size_t[]){1, 1}, NULL, bytes + 20, (size_t[]){1, 1},
                        NULL, TUTTI_U8, TUTTI_HOST));
    TRY(tutti_send(comm, bytes + 30, 1, TUTTI_U8, peer, TUTTI_HOST));
    return tutti_recv(comm, bytes + 40, 1, TUTTI_U8, peer, TUTTI_HOST);
}

static tutti_status run_request(tutti_comm *comm, unsigned char *bytes)
{
    CHECK_OK(tutti_group_begin());
    tutti_status queued = queue_calls(comm, bytes);
    tutti_request *request;
    tutti_status status = tutti_group_end_async(&request);
    if (status == TUTTI_OK)
        status = tutti_wait(request);
    return queued == TUTTI_OK ? status : queued;
}

static tutti_status use_everything(const rank_context *self, handles *own)
{
    size_t counts[2];
    TRY(tutti_init_rank(&own->comm, self->id, self->rank, 2,
                        &(tutti_config){sizeof(tutti_config), TUTTI_DEVICE_CURRENT, .timeout = 3}));
    TRY(tutti_alloc(&own->small, 100, TUTTI_MEMORY_HOST));
    TRY(tutti_alloc((void **)&own->large, BYTES, TUTTI_MEMORY_HOST));
    memset(own->large, 1 + self->rank, BYTES);
    TRY(tutti_allreduce(own->comm, own->large, own->large, BYTES, TUTTI_U8, TUTTI_SUM, TUTTI_HOST));
    CHECK(own->large[0] == 3 && own->large[BYTES - 1] == 3);
    TRY(run_request(own->comm, own->large));
    TRY(tutti_allgather_alloc(own->comm, own->large, 9, &own->gathered, counts, TUTTI_U8,
                              TUTTI_HOST));
    TRY(tutti_split(own->comm, 0, 0, &own->part, NULL));
    TRY(tutti_barrier(own->part, TUTTI_HOST));
    TRY(tutti_shrink(own->comm, NULL, 0, &own->shrunk));
    return tutti_barrier(own->shrunk, TUTTI_HOST);
}

static void release_all(const handles *own)
{
    CHECK_OK(tutti_destroy(own->shrunk));
    CHECK_OK(tutti_destroy(own->part));
    CHECK_OK(tutti_destroy(own->comm));
    CHECK_OK(tutti_free(own->gathered));
    CHECK_OK(tutti_free(own->large));
    CHECK_OK(tutti_free(own->small));
}

enum { GAVE_UP };

typedef struct {
    const rank_context *self;
    handles own;
    _Atomic bool done;
} peer;

/* A rank that fails before it reaches the bootstrap is merely absent, so its peer aborts rather
 * than wait for the timeout. */
static void *abort_if_alone(void *context)
{
    peer *waiting = context;
    while (!waiting->done && !job_flag(waiting->self, GAVE_UP))
        sleep_ms(2);
    tutti_comm *comm = NULL;
    /* Acquire: pairs with init's store of the handle. */
    while (!waiting->done && !(comm = __atomic_load_n(&waiting->own.comm, __ATOMIC_ACQUIRE)))
        sleep_ms(1);
    if (comm && tutti_poll(comm) == TUTTI_IN_PROGRESS)
        CHECK_OK(tutti_abort(comm));
    return NULL;
}

static void be_the_peer(const rank_context *self)
{
    peer waiting = {self};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_if_alone, &waiting) == 0);
    tutti_status status = use_everything(self, &waiting.own);
    waiting.done = true;
    CHECK(pthread_join(thread, NULL) == 0);
    if (status != TUTTI_OK && status != TUTTI_ERR_ABORTED) {
        if (status != TUTTI_ERR_SYSTEM)
            CHECK_STATUS(status, TUTTI_ERR_PEER_LOST);
        /* Rank 0's message may name this rank, as the peer of the connection that it could not
         * allocate. */
        const char *text = tutti_last_error();
        if ((ranks_named_in(text) & RANK(self->rank)) &&
            !(ranks_use_network() && strstr(text, "rank 0 failed: cannot ")))
            FAIL("the wrong rank is named in \"%s\"", text);
    }
    release_all(&waiting.own);
}

/* How many allocations a whole run takes. The first job writes it, and main reads it. */
static _Atomic long *needed;

static void one_allocation_fails(const rank_context *self)
{
    if (self->rank == 1) {
        be_the_peer(self);
        return;
    }
    resources before = resources_count();
    handles own = {0};
    /* Rank 0 starts the bootstrap in odd runs, and mostly joins it in even ones. */
    sleep_ms(job_argument(self) % 2 ? 0 : 5);
    allocations = 0;
    countdown = job_argument(self) / 2 - 1;
    tutti_status status = use_everything(self, &own);
    if (job_argument(self) == 0)
        *needed = allocations;
    /* Some failures only cost speed: a buffer is staged, or a group is not fused. */
    if (status != TUTTI_OK) {
        CHECK_STATUS(status, TUTTI_ERR_SYSTEM);
        CHECK(countdown < 0);
        CHECK_CONTAINS(tutti_last_error(), "cannot ");
        CHECK_CONTAINS(tutti_last_error(), "(ulimit -v)");
    }
    release_all(&own);
    job_raise_flag(self, GAVE_UP);
    CHECK(resources_return_to(before));
}

int main(void)
{
    needed = mmap(NULL, sizeof *needed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(needed != MAP_FAILED);
    START_JOB(one_allocation_fails, 2, .no_comm = true, .argument = 0);
    jobs_wait();
    CHECK(*needed > 50);
    for (long run = 2; run < 2 * (*needed + 4); run++)
        START_JOB(one_allocation_fails, 2, .no_comm = true, .argument = run);
    jobs_wait();
    return 0;
}
