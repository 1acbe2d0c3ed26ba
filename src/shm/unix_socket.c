#include "shm/unix_socket.h"

#include <errno.h>
#include <inttypes.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

tt_unix_address tt_unix_address_of(const char *purpose, uint64_t high, uint64_t low)
{
    tt_unix_address address = {.un.sun_family = AF_UNIX};
    int length = snprintf(address.un.sun_path + 1, sizeof address.un.sun_path - 1,
                          "tutti-%s-%016" PRIx64 "%016" PRIx64, purpose, high, low);
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return address;
}

tutti_status tt_unix_open(tt_descriptor *socket, int type)
{
    return tt_descriptor_socket(socket, AF_UNIX, type)
               ? TUTTI_OK
               : TT_FAIL_SYSTEM("cannot open a Unix socket");
}

bool tt_unix_bind(const tt_descriptor *socket, const tt_unix_address *address)
{
    return bind(socket->number, (const struct sockaddr *)&address->un, address->length) == 0;
}

bool tt_unix_connect(const tt_descriptor *socket, const tt_unix_address *address)
{
    return connect(socket->number, (const struct sockaddr *)&address->un, address->length) == 0;
}

bool tt_unix_peer_is_trusted(int descriptor, pid_t *pid)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0)
        return false;
    if (pid)
        *pid = peer.pid;
    return peer.uid == geteuid();
}

typedef union {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(TT_MAX_PASSED_FILES * sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
} ancillary;

static size_t length_of(const tt_ipc_message *message)
{
    return message->type == TT_IPC_SEGMENT ? sizeof message->type : sizeof *message;
}

bool tt_unix_send(int descriptor, const tt_unix_address *to, const tt_ipc_message *message,
                  const int *files, int file_count)
{
    struct iovec body = {(void *)message, length_of(message)};
    struct msghdr header = {.msg_iov = &body, .msg_iovlen = 1};
    if (to) {
        header.msg_name = (void *)&to->un;
        header.msg_namelen = to->length;
    }
    ancillary extra = {.bytes = {0}};
    if (file_count > 0) {
        size_t file_bytes = (size_t)file_count * sizeof(int);
        header.msg_control = extra.bytes;
        header.msg_controllen = CMSG_SPACE(file_bytes);
        extra.alignment.cmsg_level = SOL_SOCKET;
        extra.alignment.cmsg_type = SCM_RIGHTS;
        extra.alignment.cmsg_len = CMSG_LEN(file_bytes);
        memcpy(extra.bytes + CMSG_LEN(0), files, file_bytes);
    }
    return sendmsg(descriptor, &header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

void tt_close_files(int files[TT_MAX_PASSED_FILES])
{
    for (int i = 0; i < TT_MAX_PASSED_FILES; i++) {
        if (files[i] >= 0)
            close(files[i]);
        files[i] = -1;
    }
}

/* False if the message carries another user's credentials. */
static bool read_ancillary(struct msghdr *header, int files[TT_MAX_PASSED_FILES])
{
    bool trusted = true;
    int kept = 0;
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        if (item->cmsg_type == SCM_CREDENTIALS) {
            struct ucred sender;
            memcpy(&sender, CMSG_DATA(item), sizeof sender);
            trusted = sender.uid == getuid();
        } else if (item->cmsg_type == SCM_RIGHTS) {
            for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= item->cmsg_len; at += sizeof(int)) {
                int file;
                memcpy(&file, CMSG_DATA(item) + at, sizeof file);
                if (kept < TT_MAX_PASSED_FILES)
                    files[kept++] = file;
                else
                    close(file);
            }
        }
    }
    return trusted;
}

tt_receive_result tt_unix_receive(int descriptor, tt_ipc_message *message,
                                  int files[TT_MAX_PASSED_FILES])
{
    for (int i = 0; i < TT_MAX_PASSED_FILES; i++)
        files[i] = -1;
    *message = (tt_ipc_message){0};
    struct iovec body = {message, sizeof *message};
    ancillary extra;
    struct msghdr header = {.msg_iov = &body,
                            .msg_iovlen = 1,
                            .msg_control = extra.bytes,
                            .msg_controllen = sizeof extra.bytes};
    ssize_t length = recvmsg(descriptor, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (length < 0)
        return errno == EAGAIN || errno == EINTR ? TT_RECEIVED_NOTHING : TT_RECEIVED_INVALID;
    if (read_ancillary(&header, files) && !(header.msg_flags & MSG_TRUNC) &&
        message->type >= TT_IPC_SEGMENT && message->type <= TT_IPC_FILE &&
        (size_t)length == length_of(message))
        return TT_RECEIVED;
    tt_close_files(files);
    return TT_RECEIVED_INVALID;
}
