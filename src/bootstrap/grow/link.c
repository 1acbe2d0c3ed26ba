#include "bootstrap/grow/link.h"

#include <errno.h>

#include "bootstrap/grow/job.h"

uint64_t tt_link_proof(const tt_job *job, const char *whose)
{
    tt_bootstrap_handle handle = tt_job_secret(job);
    return tt_secret_digest(&handle.secret, whose, NULL, 0);
}

int tt_link_descriptor(const tt_link *link)
{
    return link->remote ? tt_socket_descriptor(link->remote) : link->local.number;
}

bool tt_link_send(tt_link *link, const void *message, size_t bytes)
{
    return link->remote
               ? tt_socket_write_short(link->remote, (struct iovec){(void *)message, bytes})
               : send(link->local.number, message, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

/* Returns as tt_socket_read does. */
static ssize_t read_some(tt_link *link, void *to, size_t bytes)
{
    if (link->remote)
        return tt_socket_read(link->remote, &(struct iovec){to, bytes}, 1);
    ssize_t got = recv(link->local.number, to, bytes, 0);
    return got > 0 ? got : got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

tt_link_state tt_link_receive(tt_link *link, void *message, size_t bytes)
{
    while (link->received < bytes) {
        ssize_t got = read_some(link, (char *)message + link->received, bytes - link->received);
        if (got <= 0)
            return got < 0 ? TT_LINK_ENDED : TT_LINK_PENDING;
        link->received += (size_t)got;
    }
    link->received = 0;
    return TT_LINK_RECEIVED;
}

bool tt_link_has_ended(tt_link *link)
{
    return read_some(link, &(char){0}, 1) != 0;
}

void tt_link_move(tt_link *from, tt_link *to)
{
    tt_descriptor_move(&from->local, &to->local);
    to->remote = from->remote;
    from->remote = NULL;
}

void tt_link_close(tt_link *link)
{
    tt_descriptor_close(&link->local);
    tt_socket_close(link->remote);
    *link = TT_LINK_CLOSED;
}
