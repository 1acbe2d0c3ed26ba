/* Stands between the library and this process's own TCP sockets. Ranks inherit the switches. */
#ifndef TESTS_TRANSPORT_SOCKETS_H
#define TESTS_TRANSPORT_SOCKETS_H

#include <stdatomic.h>
#include <sys/socket.h>

#include "support/messages.h"

/* Reads and writes move a random part of what they could, or are interrupted. */
extern _Atomic bool sockets_chop;

/* If not 0, the size of new sockets' buffers. */
extern _Atomic int sockets_buffer_bytes;

/* Connecting fails, as behind a firewall that rejects. */
extern _Atomic bool sockets_refuse;

/* Runs once, before the next write of 64 KiB or more; `start` is the first byte to be written. */
typedef void sockets_trap(int socket, void *start);
void sockets_set_trap(sockets_trap *trap);

/* Calls that have written to a TCP socket. */
long sockets_writes(void);

/* TCP sockets that this process has made, not counting accepted ones. */
long sockets_opened(void);

/* Connected TCP sockets that have carried more than this since sockets_reset_counts, if any. */
int sockets_count(size_t bytes);
void sockets_reset_counts(void);

/* The same, calling `visit` for each with a NULL `start`. */
int sockets_visit(size_t bytes, sockets_trap *visit);

/* From now on the kernel drops all that comes for it. */
void sockets_drop_input(int socket, void *start);

#endif
