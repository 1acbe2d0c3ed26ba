/* Which lines have something to do. The poller says so for most. But the kernel tells a poller of
 * every packet, which adds a tenth to a short message's time on loopback. So while the rank is
 * awake, the few lines that it keeps waiting for are *favourites*, and are simply read. */
#include <sys/epoll.h>

#include "transport/tcp/state.h"

/* Awaited reads that pay for leaving the poller and coming back. */
#define FAVOUR_AFTER 8
#define EVENTS_AT_ONCE 64

static bool control(tt_line *line, int operation)
{
    struct epoll_event event = {.events = EPOLLIN | (line->full ? EPOLLOUT : 0), .data.ptr = line};
    return epoll_ctl(line->carrier->poller, operation, tt_socket_descriptor(line->stream),
                     &event) == 0;
}

bool tt_poller_add(tt_line *line)
{
    if (control(line, EPOLL_CTL_ADD))
        return true;
    tt_remote_fail(line->carrier->remote,
                   TT_FAIL_SYSTEM("cannot watch the connection with rank %d", line->peer));
    return false;
}

/* False if it was no favourite. */
static bool disfavour(tt_line *line)
{
    tt_carrier *carrier = line->carrier;
    line->awaited_reads = 0;
    for (int i = 0; i < carrier->favourite_count; i++) {
        if (carrier->favourites[i] == line) {
            carrier->favourites[i] = carrier->favourites[--carrier->favourite_count];
            return true;
        }
    }
    return false;
}

void tt_poller_remove(tt_line *line)
{
    if (!disfavour(line))
        control(line, EPOLL_CTL_DEL);
}

void tt_poller_update(tt_line *line)
{
    if (disfavour(line))
        tt_poller_add(line);
    else
        control(line, EPOLL_CTL_MOD);
}

void tt_poller_add_favourites(tt_carrier *carrier)
{
    while (carrier->favourite_count > 0)
        tt_poller_update(carrier->favourites[0]);
}

bool tt_poller_read_awaited(tt_line *line)
{
    tt_carrier *carrier = line->carrier;
    if (!tt_line_read(line))
        return false;
    if (line->awaited_reads < FAVOUR_AFTER && carrier->favourite_count < TT_MAX_FAVOURITES &&
        ++line->awaited_reads == FAVOUR_AFTER && control(line, EPOLL_CTL_DEL))
        carrier->favourites[carrier->favourite_count++] = line;
    return true;
}

bool tt_poller_serve(tt_carrier *carrier)
{
    struct epoll_event events[EVENTS_AT_ONCE + TT_MAX_FAVOURITES];
    int count = epoll_wait(carrier->poller, events, EVENTS_AT_ONCE, 0);
    count = TT_MAX(count, 0);
    for (int i = 0; i < carrier->favourite_count; i++)
        events[count++] = (struct epoll_event){EPOLLIN, {.ptr = carrier->favourites[i]}};
    bool moved = false;
    for (int i = 0; i < count; i++) {
        tt_line *line = events[i].data.ptr;
        if (!line) {
            moved |= tt_mailbox_collect(carrier);
            continue;
        }
        if (events[i].events & EPOLLOUT)
            moved |= tt_line_write(line);
        if ((events[i].events & ~(uint32_t)EPOLLOUT) && line->state != TT_LINE_OVER)
            moved |= tt_line_read(line);
    }
    return moved;
}
