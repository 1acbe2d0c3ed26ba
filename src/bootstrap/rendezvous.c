#include "bootstrap/rendezvous.h"
#include "base/loop.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

/* Arrivals and completion end a poll at once; only faults wait for its timeout, which grows with
 * the number of ranks that poll. */
#define MIN_POLL (20 * TT_MILLISECOND)
#define POLL_PER_RANK (500 * TT_MICROSECOND)
#define RETRY_MICROSECONDS 100

void tt_rendezvous_start(tt_rendezvous *rendezvous, tt_bootstrap_id id, int size)
{
    int64_t poll_for = TT_MAX(MIN_POLL, TT_MIN(size * POLL_PER_RANK, TT_SLOW_TICK));
    *rendezvous = (tt_rendezvous){.address = tt_unix_address_of("bootstrap", id.high, id.low),
                                  .poll_ms = (int)(poll_for / TT_MILLISECOND),
                                  .connection = TT_DESCRIPTOR_CLOSED,
                                  .listener = TT_DESCRIPTOR_CLOSED,
                                  .file = TT_DESCRIPTOR_CLOSED};
}

static tutti_status create_segment(tt_rendezvous *rendezvous, int rank,
                                   const tt_segment_layout *layout)
{
    if (layout->is_shared && listen(rendezvous->listener.number, TT_MAX_LOCAL_RANKS) != 0)
        return TT_FAIL_SYSTEM("cannot listen for the other ranks");
    int file;
    tutti_status status = tt_segment_create(layout, rank, &file, &rendezvous->segment);
    if (file >= 0)
        tt_descriptor_adopt(&rendezvous->file, file);
    rendezvous->is_creator = true;
    return status;
}

static tutti_status connect_to_creator(tt_rendezvous *rendezvous)
{
    TT_TRY(tt_unix_open(&rendezvous->connection, SOCK_STREAM));
    int descriptor = rendezvous->connection.number;
    if (tt_unix_connect(&rendezvous->connection, &rendezvous->address))
        return tt_unix_peer_is_trusted(descriptor, &rendezvous->creator_pid)
                   ? TUTTI_OK
                   : TT_FAIL(TUTTI_ERR_SYSTEM, "another user's process is using this id; all ranks "
                                               "must run as one user");
    /* The socket is bound but not yet listening, is being closed, or has a full queue. */
    if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR)
        return TT_FAIL_SYSTEM("cannot connect to the other ranks");
    tt_descriptor_close(&rendezvous->connection);
    usleep(RETRY_MICROSECONDS);
    return TUTTI_OK;
}

static tutti_status receive_segment(tt_rendezvous *rendezvous, int rank)
{
    poll(&(struct pollfd){rendezvous->connection.number, POLLIN, 0}, 1, rendezvous->poll_ms);
    tt_ipc_message message;
    int files[TT_MAX_PASSED_FILES];
    tt_receive_result result = tt_unix_receive(rendezvous->connection.number, &message, files);
    if (result == TT_RECEIVED_NOTHING)
        return TUTTI_OK;
    tt_descriptor_close(&rendezvous->connection);
    if (result == TT_RECEIVED_INVALID)
        return TUTTI_OK;
    if (files[1] < 0) {
        tt_close_files(files);
        errno = EMFILE;
        return TT_FAIL_SYSTEM("cannot receive the communicator's shared memory");
    }
    tt_descriptor_adopt(&rendezvous->file, files[0]);
    tt_descriptor_adopt(&rendezvous->listener, files[1]);
    return tt_segment_map(files[0], rank, &rendezvous->segment);
}

tutti_status tt_rendezvous_try(tt_rendezvous *rendezvous, int rank, const tt_segment_layout *layout)
{
    if (!layout->is_shared)
        return create_segment(rendezvous, rank, layout);
    if (rendezvous->connection.number >= 0)
        return receive_segment(rendezvous, rank);
    TT_TRY(tt_unix_open(&rendezvous->listener, SOCK_STREAM));
    if (tt_unix_bind(&rendezvous->listener, &rendezvous->address))
        return create_segment(rendezvous, rank, layout);
    if (errno != EADDRINUSE)
        return TT_FAIL_SYSTEM("cannot bind a socket to find the other ranks");
    tt_descriptor_close(&rendezvous->listener);
    return connect_to_creator(rendezvous);
}

tutti_status tt_rendezvous_serve(tt_rendezvous *rendezvous, bool wakes_on_connect, int event)
{
    int listener = rendezvous->listener.number;
    poll((struct pollfd[]){{listener, wakes_on_connect ? POLLIN : 0, 0}, {event, POLLIN, 0}}, 2,
         rendezvous->poll_ms);
    /* Bounded, so that a client that keeps reconnecting cannot hold this rank here. */
    for (int served = 0; listener >= 0 && served < TT_MAX_LOCAL_RANKS; served++) {
        tt_descriptor peer;
        if (!tt_descriptor_accept(&peer, listener, NULL, 0))
            return errno == EMFILE || errno == ENFILE
                       ? TT_FAIL_SYSTEM("cannot accept the other ranks' connections")
                       : TUTTI_OK;
        int files[] = {rendezvous->file.number, listener};
        if (tt_unix_peer_is_trusted(peer.number, NULL))
            tt_unix_send(peer.number, NULL, &(tt_ipc_message){.type = TT_IPC_SEGMENT}, files, 2);
        tt_descriptor_close(&peer);
    }
    return TUTTI_OK;
}

void tt_rendezvous_wake_all(tt_rendezvous *rendezvous)
{
    if (rendezvous->listener.number >= 0)
        shutdown(rendezvous->listener.number, SHUT_RDWR);
}

void tt_rendezvous_end(tt_rendezvous *rendezvous)
{
    tt_descriptor_close(&rendezvous->connection);
    tt_descriptor_close(&rendezvous->listener);
    tt_descriptor_close(&rendezvous->file);
}
