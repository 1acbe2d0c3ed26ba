#include "net/tap.h"

#include <poll.h>
#include <sys/socket.h>

static bool pass_on(tap *self, int direction, int from, int to)
{
    size_t start = self->lengths[direction];
    unsigned char *bytes = self->bytes[direction];
    CHECK(start < TAP_BYTES);
    ssize_t got = read(from, bytes + start, TAP_BYTES - start);
    if (got <= 0)
        return false;
    self->lengths[direction] += (size_t)got;
    size_t damaged = (size_t)self->damage_at[direction];
    if (damaged > start && damaged <= self->lengths[direction])
        bytes[damaged - 1] ^= 0x10;
    return send(to, bytes + start, (size_t)got, MSG_NOSIGNAL) == got;
}

static void *relay(void *argument)
{
    tap *self = argument;
    int client = accept(self->listener, NULL, NULL);
    CHECK(client >= 0 && close(self->listener) == 0);
    struct pollfd ends[2] = {{client, POLLIN}, {raw_connect(self->target), POLLIN}};
    for (bool open = true; open;) {
        CHECK(poll(ends, 2, TEST_DEADLINE / TT_MILLISECOND) > 0);
        for (int from = 0; from < 2 && open; from++)
            open = !ends[from].revents || pass_on(self, from, ends[from].fd, ends[!from].fd);
    }
    close(ends[0].fd);
    close(ends[1].fd);
    return NULL;
}

void tap_start(tap *self, const tt_contact *service)
{
    int port;
    self->listener = raw_listen(&port);
    self->target = service->port;
    self->contact = loopback_contact(port, service->service);
    CHECK(pthread_create(&self->thread, NULL, relay, self) == 0);
}

void tap_finish(tap *self)
{
    CHECK(pthread_join(self->thread, NULL) == 0);
}

bool tap_saw(const tap *self, const void *bytes, size_t count)
{
    return memmem(self->bytes[0], self->lengths[0], bytes, count) ||
           memmem(self->bytes[1], self->lengths[1], bytes, count);
}
