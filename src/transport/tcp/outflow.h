/* Whether what was written to a stream has reached the peer's kernel. */
#ifndef TT_TRANSPORT_TCP_OUTFLOW_H
#define TT_TRANSPORT_TCP_OUTFLOW_H

#include <linux/sockios.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "net/socket.h"

#define TT_STUCK_CAUSE "nothing that is sent over it arrives"

typedef struct {
    bool unconfirmed; /* the writer sets this ... */
    uint32_t writes;  /* ... and counts this up */
    uint32_t writes_at_tick;
    int bytes_at_tick;
    int64_t stuck_for;
} tt_outflow;

/* The bytes that have not been acknowledged. */
static inline int tt_outflow_outstanding(tt_outflow *outflow, const tt_socket *stream)
{
    int bytes = 0;
    if (outflow->unconfirmed)
        ioctl(tt_socket_descriptor(stream), SIOCOUTQ, &bytes);
    outflow->unconfirmed = bytes > 0;
    return bytes;
}

/* For every tick. The kernel doubles its pauses between attempts, so an outage may seem twice as
 * long as it was. Its own TCP_USER_TIMEOUT would count time in which the whole job was stopped. */
static inline bool tt_outflow_is_stuck(tt_outflow *outflow, const tt_socket *stream,
                                       int64_t elapsed, int64_t patience)
{
    bool busy = outflow->writes != outflow->writes_at_tick;
    int bytes = busy ? 0 : tt_outflow_outstanding(outflow, stream);
    bool still = bytes > 0 && bytes == outflow->bytes_at_tick;
    outflow->stuck_for = still ? outflow->stuck_for + elapsed : 0;
    outflow->bytes_at_tick = bytes;
    outflow->writes_at_tick = outflow->writes;
    return patience != 0 && outflow->stuck_for >= 2 * patience;
}

#endif
