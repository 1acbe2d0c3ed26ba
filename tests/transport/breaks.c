/* A connection that ends in the middle of a message is made again. If that cannot be, the call ends
 * with the true cause. */

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include "support/resets.h"
#include "transport/frame.h"
#include "transport/sockets.h"
#include "transport/traffic.h"

#define BYTES (8 * MIB)

typedef struct {
    sockets_trap *trap; /* runs on rank 1 */
    tutti_status status;
    const char *words;
    int culprits;     /* besides rank 1, its peer may be named */
    long refuses_for; /* microseconds in which no rank can connect, or -1 for ever */
} break_case;

static tutti_comm *own_comm;
static _Atomic bool has_sprung;

static void die(int socket, void *start)
{
    CHECK(send(socket, start, 5, MSG_NOSIGNAL) == 5);
    raise(SIGKILL);
}

static void abort_comm(int socket, void *start)
{
    (void)socket, (void)start;
    CHECK_OK(tutti_abort(own_comm));
}

static void reset(int socket, void *start)
{
    (void)start;
    CHECK(resets_one(socket));
    has_sprung = true;
}

static void reset_and_die(int socket, void *start)
{
    reset(socket, start);
    raise(SIGKILL);
}

static void close_halfway(int socket, void *start)
{
    CHECK(send(socket, start, 5, MSG_NOSIGNAL) == 5);
    CHECK(shutdown(socket, SHUT_WR) == 0);
    has_sprung = true;
}

static void claim_too_much(int socket, void *start)
{
    (void)start;
    tt_remote_frame frame = {.type = TT_REMOTE_MESSAGE, .bytes = UINT32_MAX};
    CHECK(send(socket, &frame, sizeof frame, MSG_NOSIGNAL) == sizeof frame);
}

/* Connections can be made, but none lasts past its first long write. */
static void always_reset(int socket, void *start)
{
    sockets_set_trap(always_reset);
    (void)start;
    resets_one(socket);
}

static tutti_status reduce(tutti_comm *comm, char *buffer)
{
    return tutti_allreduce(comm, buffer, buffer, BYTES, TUTTI_U8, TUTTI_SUM, TUTTI_HOST);
}

static void *stop_refusing(void *microseconds)
{
    sleep_microseconds(*(const long *)microseconds);
    sockets_refuse = false;
    return NULL;
}

static void survive_break(const rank_context *self, const break_case *planned)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, stop_refusing, (void *)&planned->refuses_for) == 0);
    for (uint64_t seed = 0; seed < 2; seed++)
        case_run(own_comm,
                 &(case_spec){CASE_ALLREDUCE, TUTTI_I64, TUTTI_SUM, BYTES / 8, .seed = seed},
                 &memory_guarded);
    CHECK(self->rank != 1 || has_sprung);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK_OK(tutti_destroy(own_comm));
}

static void suffer_break(const rank_context *self)
{
    const break_case *planned = self->argument;
    char *buffer = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    CHECK_OK(tutti_init_rank(&own_comm, self->id, self->rank, self->size, NULL));
    traffic_connect_once(own_comm);
    for (int i = 0; i < 4; i++)
        CHECK_OK(reduce(own_comm, buffer));
    ranks_barrier(self);
    sockets_refuse = planned->refuses_for != 0;
    ranks_barrier(self);
    sockets_set_trap(self->rank == 1 ? planned->trap : NULL);
    if (planned->status == TUTTI_OK) {
        survive_break(self, planned);
        return;
    }
    tutti_status status = TUTTI_OK;
    for (int i = 0; i < 3 && status == TUTTI_OK; i++)
        status = reduce(own_comm, buffer);
    /* The buffer is the caller's again, whatever was on its way. */
    CHECK(mprotect(buffer, BYTES, PROT_NONE) == 0);
    CHECK_STATUS(status, planned->status);
    CHECK_CONTAINS(tutti_last_error(), planned->words);
    int culprits[3] = {0};
    CHECK(tutti_faulty_ranks(own_comm, culprits, 3) == planned->culprits);
    CHECK(culprits[0] == 1 || (planned->culprits == 2 && culprits[1] == 1));
    sleep_microseconds(120000);
    tutti_destroy(own_comm);
}

static void run(int size, break_case planned)
{
    ranks_run_with(
        &(rank_options){.size = size,
                        .mode = AS_PROCESSES,
                        .argument = &planned,
                        .no_comm = true,
                        .killed_ranks = planned.status == TUTTI_ERR_PEER_LOST ? 1 << 1 : 0},
        suffer_break);
}

int main(void)
{
    set_variable("TUTTI_TRANSPORT", "tcp");
    set_variable("TUTTI_LOG", "off");
    for (int striped = 0; striped <= 1; striped++) {
        set_variable("TUTTI_STREAMS", striped ? "3" : "1");
        run(3, (break_case){die, TUTTI_ERR_PEER_LOST, "rank 1 was lost", 1});
        run(3, (break_case){reset_and_die, TUTTI_ERR_PEER_LOST, "rank 1 was lost", 1});
        run(3, (break_case){abort_comm, TUTTI_ERR_ABORTED, "rank 1 aborted", 1});
        run(3, (break_case){reset, TUTTI_OK, .refuses_for = striped ? 0 : 500000});
        run(2, (break_case){close_halfway, TUTTI_OK});
    }
    set_variable("TUTTI_STREAMS", "1");
    run(2, (break_case){claim_too_much, TUTTI_ERR_SYSTEM, "has failed", 2});
    set_variable("TUTTI_PEER_TIMEOUT", "3");
    run(3, (break_case){reset, TUTTI_ERR_SYSTEM, "; cannot connect again: tried", 2, -1});
    run(2, (break_case){always_reset, TUTTI_ERR_SYSTEM, "nothing that is sent over it arrives", 2});
    return 0;
}
