/* A mux outlives its TCP connection. When that breaks, the end that dialled it dials again, each
 * end says how many bytes it has received, and the other goes on from there. So frames arrive in
 * order and exactly once. tests/control/resume.pml is a model of it.
 *
 * Each end has a service for the mux, whose name and secret derive from the first connection's
 * handshake, so a refusal means that the mux or its process has gone. The end that accepted dials
 * only to find that out. Hence the two never race to replace the connection.
 *
 * There are no acknowledgements, which would lie unread at a process that dies (see mux.h). A mux
 * keeps what the kernel has yet to deliver and TT_RESUME_BYTES more, and ends if that is too few.
 */
#ifndef TT_CONTROL_RESUME_H
#define TT_CONTROL_RESUME_H

#include "base/loop.h"
#include "net/dial.h"

#define TT_RESUME_BYTES ((size_t)64 << 10)
/* Without heartbeats it may be a bootstrap's, which cannot dial anew: room for the largest table.
 */
#define TT_RESUME_BOOTSTRAP_BYTES ((size_t)16 << 20)
/* A mux that stays broken for this long ends. A mesh then dials anew, and repeats its events. */
#define TT_RESUME_TIMEOUT (60 * TT_SECOND)

struct tt_mux;
struct tt_mux_header;
struct tt_mux_options;

typedef enum {
    TT_STREAM_OPEN,
    TT_STREAM_BROKEN,  /* there is no TCP connection */
    TT_STREAM_RESUMING /* there is a new one, but the other end's tt_resume_point has yet to come */
} tt_stream_state;

/* The first bytes that each end sends on a new connection. */
typedef struct {
    uint64_t received; /* bytes, since the mux began */
    uint64_t serial;   /* counts this end's new connections */
} tt_resume_point;

typedef struct {
    tt_stream_state state;
    /* The dialler has yet to resend all that it had queued, so its close shows no orderly end. */
    bool is_behind;
    tt_resume_point own;
    tt_resume_point peer;
    size_t peer_bytes;  /* of `peer`, that have come */
    uint64_t discarded; /* bytes that were sent before the first one in the mux's `out` */

    tt_secret secret;
    bool loopback_only;
    tt_service *service;
    tt_contact contact; /* of the other end's service; empty until it is known */
    tt_dial *dial;
    tt_handler retry;
    int64_t retry_after;
    tt_handler deadline;
    int64_t unchecked_for;
} tt_resume;

/* ---- For mux.c ---- */

/* It must be ended even if this fails. */
tutti_status tt_resume_start(struct tt_mux *mux, const struct tt_mux_options *options);
void tt_resume_end(struct tt_mux *mux);

/* The TCP connection has ended with this errno. */
void tt_resume_on_break(struct tt_mux *mux, int error);

/* For TT_MUX_CONTACT and TT_MUX_CAUGHT_UP. */
void tt_resume_on_frame(struct tt_mux *mux, const struct tt_mux_header *header,
                        const unsigned char *bytes);

/* In TT_STREAM_RESUMING, when there may be something to read. */
void tt_resume_read(struct tt_mux *mux);

/* After all that was queued has been written: frees the room of what cannot be needed again. */
void tt_resume_trim(struct tt_mux *mux);

/* For a mux with heartbeats: replaces a connection whose packets are dropped without a reset. */
void tt_resume_tick(struct tt_mux *mux, int64_t elapsed);

#endif
