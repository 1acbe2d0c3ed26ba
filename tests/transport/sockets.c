#include "transport/sockets.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/tcp.h>
#include <netinet/in.h>

#define TRAPPED_BYTES (64 * KIB)
#define MAX_PARTS 1024
#define MAX_DESCRIPTOR 1024

_Atomic bool sockets_chop;
_Atomic bool sockets_refuse;
_Atomic int sockets_buffer_bytes;
static sockets_trap *_Atomic armed;
static _Atomic long writes;
static _Atomic long opened;
static size_t carried_at_reset[MAX_DESCRIPTOR];

/* A sanitizer's, if there is one. */
static int (*next_socket)(int, int, int);
static int (*next_connect)(int, __CONST_SOCKADDR_ARG, socklen_t);
static ssize_t (*next_sendmsg)(int, const struct msghdr *, int);
static ssize_t (*next_recvmsg)(int, struct msghdr *, int);

__attribute__((constructor)) static void find_next(void)
{
    *(void **)&next_socket = dlsym(RTLD_NEXT, "socket");
    *(void **)&next_connect = dlsym(RTLD_NEXT, "connect");
    *(void **)&next_sendmsg = dlsym(RTLD_NEXT, "sendmsg");
    *(void **)&next_recvmsg = dlsym(RTLD_NEXT, "recvmsg");
}

void sockets_set_trap(sockets_trap *trap)
{
    armed = trap;
}

long sockets_writes(void)
{
    return writes;
}

static bool is_tcp(int descriptor)
{
    int protocol = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    return protocol == IPPROTO_TCP;
}

long sockets_opened(void)
{
    return opened;
}

static size_t bytes_carried(int descriptor)
{
    struct tcp_info info = {0};
    getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

void sockets_reset_counts(void)
{
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++)
        carried_at_reset[descriptor] = bytes_carried(descriptor);
}

int sockets_visit(size_t bytes, sockets_trap *visit)
{
    int count = 0;
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++) {
        if (bytes_carried(descriptor) <= carried_at_reset[descriptor] + bytes)
            continue;
        count++;
        if (visit)
            visit(descriptor, NULL);
    }
    return count;
}

int sockets_count(size_t bytes)
{
    return sockets_visit(bytes, NULL);
}

void sockets_drop_input(int socket, void *start)
{
    (void)start;
    struct sock_fprog drop_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
    CHECK(setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof drop_all) == 0);
}

int socket(int domain, int type, int protocol)
{
    int descriptor = next_socket(domain, type, protocol);
    opened += is_tcp(descriptor);
    int bytes = sockets_buffer_bytes;
    if (descriptor >= 0 && bytes != 0 && is_tcp(descriptor)) {
        CHECK(setsockopt(descriptor, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes) == 0);
        CHECK(setsockopt(descriptor, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes) == 0);
    }
    return descriptor;
}

static size_t length_of(const struct msghdr *header)
{
    size_t bytes = 0;
    for (size_t i = 0; i < header->msg_iovlen; i++)
        bytes += header->msg_iov[i].iov_len;
    return bytes;
}

/* False for an interruption. Cuts often fall inside the first header. */
static bool chop(struct msghdr *header, struct iovec parts[MAX_PARTS])
{
    static _Thread_local uint64_t random;
    if (random == 0)
        random = random_fork(1, (uint64_t)gettid());
    size_t choice = random_below(&random, 8);
    if (choice == 0) {
        errno = EINTR;
        return false;
    }
    size_t left =
        choice > 4 ? SIZE_MAX : 1 + random_below(&random, choice < 3 ? 40 : length_of(header));
    size_t count = 0;
    for (; count < header->msg_iovlen && left > 0; count++) {
        parts[count] = header->msg_iov[count];
        if (parts[count].iov_len > left)
            parts[count].iov_len = left;
        left -= parts[count].iov_len;
    }
    header->msg_iov = parts;
    header->msg_iovlen = count;
    return true;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
int connect(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t bytes)
{
    if (!sockets_refuse || !is_tcp(descriptor))
        return next_connect(descriptor, address, bytes);
    errno = ECONNREFUSED;
    return -1;
}

ssize_t sendmsg(int descriptor, const struct msghdr *header, int flags)
{
    if (!is_tcp(descriptor))
        return next_sendmsg(descriptor, header, flags);
    writes++;
    sockets_trap *trap = length_of(header) >= TRAPPED_BYTES ? atomic_exchange(&armed, NULL) : NULL;
    if (trap)
        trap(descriptor, header->msg_iov[0].iov_base);
    struct iovec parts[MAX_PARTS];
    struct msghdr cut = *header;
    return sockets_chop && !chop(&cut, parts) ? -1 : next_sendmsg(descriptor, &cut, flags);
}

ssize_t recvmsg(int descriptor, struct msghdr *header, int flags)
{
    if (!sockets_chop || !is_tcp(descriptor))
        return next_recvmsg(descriptor, header, flags);
    struct iovec parts[MAX_PARTS];
    struct msghdr cut = *header;
    return chop(&cut, parts) ? next_recvmsg(descriptor, &cut, flags) : -1;
}

ssize_t send(int descriptor, const void *bytes, size_t count, int flags)
{
    struct iovec part = {(void *)bytes, count};
    return sendmsg(descriptor, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}

ssize_t recv(int descriptor, void *bytes, size_t count, int flags)
{
    struct iovec part = {bytes, count};
    return recvmsg(descriptor, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
