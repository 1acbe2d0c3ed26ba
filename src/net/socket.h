/* A TCP connection whose other end has proved the secret. It is non-blocking, has TCP_NODELAY,
 * never raises SIGPIPE, and is closed in a forked child. One thread may write while another reads.
 */
#ifndef TT_NET_SOCKET_H
#define TT_NET_SOCKET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

typedef struct tt_socket tt_socket;

/* Both return the bytes moved; 0 if they would block; or -1 once the connection has ended, with
 * errno the cause, or 0 for an orderly close. The parts must hold at least a byte.
 *
 * Bytes that a write reports as moved are with the kernel. The rest must be passed again next,
 * unchanged, because TLS may have begun to send them. */
ssize_t tt_socket_write(tt_socket *socket, const struct iovec *parts, int count);
ssize_t tt_socket_read(tt_socket *socket, const struct iovec *parts, int count);

/* All of a few bytes, on a socket that is sure to have room for them. */
bool tt_socket_write_short(tt_socket *socket, struct iovec part);

/* For the owner's poll set and socket options; nobody else watches it. -1 in a forked child. */
int tt_socket_descriptor(const tt_socket *socket);

/* Whether a read may yield bytes that poll will not announce. False after a read that gave 0. */
bool tt_socket_has_buffered(tt_socket *socket);

#define TT_SOCKADDR_TEXT_BYTES 64

/* The other end, as "10.0.0.2:4100". Lasts as long as the socket. */
const char *tt_socket_peer(const tt_socket *socket);

/* A random number that is the same at both ends. */
uint64_t tt_socket_name(const tt_socket *socket);

/* Ends the connection so that the other end sees a reset. The socket must still be closed. */
void tt_socket_reset(tt_socket *socket);

/* Also frees it. Takes NULL. */
void tt_socket_close(tt_socket *socket);

#endif
