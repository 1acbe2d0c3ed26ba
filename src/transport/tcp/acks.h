/* Whether what was written to a socket has reached the peer's kernel. */
#ifndef TT_TRANSPORT_TCP_ACKS_H
#define TT_TRANSPORT_TCP_ACKS_H

#include <linux/sockios.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "net/socket.h"

#define TT_STUCK_CAUSE "nothing that is sent over it arrives"
/* A connection is replaced once it has been stuck for one part in so many of the timeout. */
#define TT_STUCK_SHARE 4

typedef struct {
    bool unconfirmed; /* the writer sets this ... */
    uint32_t writes;  /* ... and counts this up */
    uint32_t writes_at_tick;
    int bytes_at_tick;
    int64_t stuck_for;
} tt_acks;

/* The bytes that have not been acknowledged. */
static inline int tt_acks_outstanding(tt_acks *acks, const tt_socket *socket)
{
    int bytes = 0;
    if (acks->unconfirmed)
        ioctl(tt_socket_descriptor(socket), SIOCOUTQ, &bytes);
    acks->unconfirmed = bytes > 0;
    return bytes;
}

/* For every tick. A firewall that has forgotten a connection may drop its packets without a reset.
 * The kernel's own TCP_USER_TIMEOUT would count time in which the whole job was stopped. */
static inline bool tt_acks_are_stuck(tt_acks *acks, const tt_socket *socket, int64_t elapsed,
                                     int64_t timeout)
{
    bool busy = acks->writes != acks->writes_at_tick;
    int bytes = busy ? 0 : tt_acks_outstanding(acks, socket);
    bool still = bytes > 0 && bytes == acks->bytes_at_tick;
    acks->stuck_for = still ? acks->stuck_for + elapsed : 0;
    acks->bytes_at_tick = bytes;
    acks->writes_at_tick = acks->writes;
    return timeout != 0 && acks->stuck_for >= timeout / TT_STUCK_SHARE;
}

#endif
