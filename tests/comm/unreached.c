/* A rank that abandons a split before it has connected to any peer cannot send the cause. The
 * linker's --wrap keeps its neighbour from accepting. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "support/jobs.h"

enum { UNREACHABLE, CALLER, CULPRIT, RANKS };

/* Sequentially consistent: speed does not matter. */
static _Atomic bool ignores_connections;

int __real_accept4(int listener, struct sockaddr *peer, socklen_t *length, int flags);
int __wrap_accept4(int listener, struct sockaddr *peer, socklen_t *length, int flags);
int __wrap_accept4(int listener, struct sockaddr *peer, socklen_t *length, int flags)
{
    if (!ignores_connections)
        return __real_accept4(listener, peer, length, flags);
    errno = ENOBUFS;
    return -1;
}

/* So that the split's exchange of colors and keys needs no new connection. */
static void connect_every_pair(const rank_context *self)
{
    char out[RANKS] = {0};
    char in[RANKS];
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < RANKS; peer++) {
        CHECK_OK(tutti_send(self->comm, &out[peer], 1, TUTTI_U8, peer, TUTTI_HOST));
        CHECK_OK(tutti_recv(self->comm, &in[peer], 1, TUTTI_U8, peer, TUTTI_HOST));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
}

static void the_parents_fault_is_the_cause(const rank_context *self)
{
    connect_every_pair(self);
    ignores_connections = self->rank == UNREACHABLE;
    tutti_comm *part = NULL;
    if (self->rank == CULPRIT) {
        CHECK_OK(tutti_split(self->comm, TUTTI_NO_COLOR, 0, &part, NULL));
        sleep_ms(300);
        CHECK_OK(tutti_abort(self->comm));
        return;
    }
    /* With TLS, the new communicator cannot share the parent's sockets. */
    set_setting("TUTTI_TLS", "1");
    tutti_config config = TUTTI_CONFIG_INIT;
    CHECK_STATUS(tutti_split(self->comm, 0, 0, &part, &config), TUTTI_ERR_ABORTED);
    CHECK(ranks_named_in(tutti_last_error()) == RANK(CULPRIT));
    CHECK_OK(tutti_destroy(part));
}

int main(void)
{
    set_setting("TUTTI_TRANSPORT", "tcp");
    START_JOB(the_parents_fault_is_the_cause, RANKS);
    jobs_wait();
    return 0;
}
