#include "net/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "net/socket_internal.h"

static tt_socket *finish(tt_socket *socket, const tt_sockaddr *peer)
{
    tt_descriptor_set(&socket->descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
    tt_sockaddr_describe(peer, socket->peer);
    return socket;
}

static tt_socket *abandon(tt_socket *socket)
{
    int cause = errno;
    tt_socket_close(socket);
    errno = cause;
    return NULL;
}

static bool bind_source(tt_socket *socket, const tt_ip *from)
{
    /* A port that bind picks could serve no connection to another peer. */
    tt_descriptor_set(&socket->descriptor, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    tt_sockaddr source = tt_sockaddr_of(from, 0, 0);
    return bind(socket->descriptor.number, &source.any, tt_sockaddr_bytes(&source)) == 0;
}

tt_socket *tt_socket_connect(const tt_sockaddr *to, const tt_ip *from)
{
    tt_socket *socket = calloc(1, sizeof *socket);
    if (!socket || !tt_descriptor_socket(&socket->descriptor, to->any.sa_family, SOCK_STREAM))
        return abandon(socket);
    /* Its ephemeral port may be the fixed port of a service that is yet to open. */
    tt_descriptor_set(&socket->descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
    if (from && !bind_source(socket, from))
        return abandon(socket);
    if (connect(socket->descriptor.number, &to->any, tt_sockaddr_bytes(to)) != 0 &&
        errno != EINPROGRESS)
        return abandon(socket);
    return finish(socket, to);
}

tt_socket *tt_socket_accept(int listener)
{
    tt_socket *socket = calloc(1, sizeof *socket);
    tt_sockaddr peer;
    if (!socket || !tt_descriptor_accept(&socket->descriptor, listener, &peer.any, sizeof peer))
        return abandon(socket);
    return finish(socket, &peer);
}

static ssize_t failed_transfer(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : -1;
}

ssize_t tt_socket_write(tt_socket *socket, const struct iovec *parts, int count)
{
    if (socket->tls)
        return tt_tls_write(socket->tls, parts, count);
    int descriptor = socket->descriptor.number;
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t sent = count == 1 ? send(descriptor, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
                              : sendmsg(descriptor, &message, MSG_NOSIGNAL);
    return sent >= 0 ? sent : failed_transfer();
}

bool tt_socket_write_short(tt_socket *socket, struct iovec part)
{
    while (part.iov_len > 0) {
        errno = 0;
        ssize_t sent = tt_socket_write(socket, &part, 1);
        if (sent < 0 || (sent == 0 && errno != EINTR))
            return false;
        part = (struct iovec){(char *)part.iov_base + sent, part.iov_len - (size_t)sent};
    }
    return true;
}

ssize_t tt_socket_read(tt_socket *socket, const struct iovec *parts, int count)
{
    if (socket->tls)
        return tt_tls_read(socket->tls, parts, count);
    int descriptor = socket->descriptor.number;
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t got = count == 1 ? recv(descriptor, parts->iov_base, parts->iov_len, 0)
                             : recvmsg(descriptor, &message, 0);
    if (got == 0)
        errno = 0;
    return got > 0 ? got : failed_transfer();
}

int tt_socket_descriptor(const tt_socket *socket)
{
    return socket->descriptor.number;
}

bool tt_socket_has_buffered(tt_socket *socket)
{
    return socket->tls && tt_tls_has_buffered(socket->tls);
}

const char *tt_socket_peer(const tt_socket *socket)
{
    return socket->peer;
}

uint64_t tt_socket_name(const tt_socket *socket)
{
    uint64_t name;
    memcpy(&name, socket->binding, sizeof name);
    return name;
}

void tt_socket_reset(tt_socket *socket)
{
    if (socket->descriptor.number >= 0)
        setsockopt(socket->descriptor.number, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    tt_tls_destroy(socket->tls);
    socket->tls = NULL;
    tt_descriptor_close(&socket->descriptor);
}

void tt_socket_close(tt_socket *socket)
{
    if (!socket)
        return;
    tt_tls_destroy(socket->tls);
    tt_descriptor_close(&socket->descriptor);
    free(socket);
}
