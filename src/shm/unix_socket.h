/* Unix sockets in the abstract namespace, which vanish with their last holder. They never block,
 * and talk only to this user's processes. */
#ifndef TT_SHM_UNIX_SOCKET_H
#define TT_SHM_UNIX_SOCKET_H

#include <sys/socket.h>
#include <sys/un.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "shm/ipc_message.h"

typedef struct {
    struct sockaddr_un un;
    socklen_t length;
} tt_unix_address;

#define TT_MAX_PASSED_FILES 2

tt_unix_address tt_unix_address_of(const char *purpose, uint64_t high, uint64_t low);

tutti_status tt_unix_open(tt_descriptor *socket, int type);

/* False, with errno set, if they fail. Connecting a datagram socket only looks the name up. */
bool tt_unix_bind(const tt_descriptor *socket, const tt_unix_address *address);
bool tt_unix_connect(const tt_descriptor *socket, const tt_unix_address *address);

/* Whether the other end of a connection is this user's. `pid` may be NULL. */
bool tt_unix_peer_is_trusted(int descriptor, pid_t *pid);

/* `to` is NULL on a connection. False, with errno set, if nothing was sent. */
bool tt_unix_send(int descriptor, const tt_unix_address *to, const tt_ipc_message *message,
                  const int *files, int file_count);

typedef enum {
    TT_RECEIVED,
    TT_RECEIVED_NOTHING, /* yet */
    TT_RECEIVED_INVALID  /* another user's or a malformed message, or the end of a connection */
} tt_receive_result;

/* Entries of `files` that did not arrive, as when descriptors run out, are -1. */
tt_receive_result tt_unix_receive(int descriptor, tt_ipc_message *message,
                                  int files[TT_MAX_PASSED_FILES]);

void tt_close_files(int files[TT_MAX_PASSED_FILES]);

#endif
