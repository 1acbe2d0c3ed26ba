#include "net/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "net/connection.h"

static tt_socket *finish(tt_socket *stream, const tt_sockaddr *peer)
{
    tt_descriptor_set(&stream->socket, IPPROTO_TCP, TCP_NODELAY, 1);
    tt_sockaddr_describe(peer, stream->peer);
    return stream;
}

static tt_socket *abandon(tt_socket *stream)
{
    int cause = errno;
    tt_socket_close(stream);
    errno = cause;
    return NULL;
}

tt_socket *tt_socket_connect(const tt_sockaddr *to)
{
    tt_socket *stream = calloc(1, sizeof *stream);
    if (!stream || !tt_descriptor_socket(&stream->socket, to->any.sa_family, SOCK_STREAM))
        return abandon(stream);
    /* The port that this is given may be the fixed one of a service that is yet to open. */
    tt_descriptor_set(&stream->socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (connect(stream->socket.number, &to->any, tt_sockaddr_bytes(to)) != 0 &&
        errno != EINPROGRESS)
        return abandon(stream);
    return finish(stream, to);
}

tt_socket *tt_socket_accept(int listener)
{
    tt_socket *stream = calloc(1, sizeof *stream);
    tt_sockaddr peer;
    if (!stream || !tt_descriptor_accept(&stream->socket, listener, &peer.any, sizeof peer))
        return abandon(stream);
    return finish(stream, &peer);
}

static ssize_t failed_transfer(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : -1;
}

ssize_t tt_socket_write(tt_socket *stream, const struct iovec *parts, int count)
{
    if (stream->tls)
        return tt_tls_write(stream->tls, parts, count);
    int socket = stream->socket.number;
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t sent = count == 1 ? send(socket, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
                              : sendmsg(socket, &message, MSG_NOSIGNAL);
    return sent >= 0 ? sent : failed_transfer();
}

bool tt_socket_write_short(tt_socket *stream, struct iovec part)
{
    while (part.iov_len > 0) {
        errno = 0;
        ssize_t sent = tt_socket_write(stream, &part, 1);
        if (sent < 0 || (sent == 0 && errno != EINTR))
            return false;
        part = (struct iovec){(char *)part.iov_base + sent, part.iov_len - (size_t)sent};
    }
    return true;
}

ssize_t tt_socket_read(tt_socket *stream, const struct iovec *parts, int count)
{
    if (stream->tls)
        return tt_tls_read(stream->tls, parts, count);
    int socket = stream->socket.number;
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t got = count == 1 ? recv(socket, parts->iov_base, parts->iov_len, 0)
                             : recvmsg(socket, &message, 0);
    if (got == 0)
        errno = 0;
    return got > 0 ? got : failed_transfer();
}

int tt_socket_descriptor(const tt_socket *stream)
{
    return stream->socket.number;
}

bool tt_socket_has_buffered(tt_socket *stream)
{
    return stream->tls && tt_tls_has_buffered(stream->tls);
}

const char *tt_socket_peer(const tt_socket *stream)
{
    return stream->peer;
}

uint64_t tt_socket_name(const tt_socket *stream)
{
    uint64_t name;
    memcpy(&name, stream->binding, sizeof name);
    return name;
}

void tt_socket_close(tt_socket *stream)
{
    if (!stream)
        return;
    tt_tls_destroy(stream->tls);
    tt_descriptor_close(&stream->socket);
    free(stream);
}
