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

/* Runs once, before the next write of 64 KiB or more; `start` is the first byte to be written. */
typedef void sockets_trap(int socket, void *start);
void sockets_set_trap(sockets_trap *trap);

/* Calls that have written to a TCP socket. */
long sockets_writes(void);

/* Connected TCP sockets that have carried more than this. */
int sockets_count(size_t bytes);

#endif
