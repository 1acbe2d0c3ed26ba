#include "bootstrap/rendezvous.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define MOMENT_MS 20
#define RETRY_MICROSECONDS 100

void tt_visit_start(tt_visit *visit, tt_bootstrap_id venue)
{
    *visit = (tt_visit){.address = tt_unix_address_of("venue", venue.high, venue.low),
                        .connection = TT_DESCRIPTOR_CLOSED,
                        .listener = TT_DESCRIPTOR_CLOSED,
                        .file = TT_DESCRIPTOR_CLOSED};
}

static tutti_status found(tt_visit *visit, int rank, const tt_segment_layout *layout)
{
    if (layout->is_shared && listen(visit->listener.number, TT_MAX_LOCAL_RANKS) != 0)
        return TT_FAIL_SYSTEM("cannot listen for the other ranks");
    int file;
    tutti_status status = tt_segment_create(layout, rank, &file, &visit->segment);
    if (file >= 0)
        tt_descriptor_adopt(&visit->file, file);
    visit->founder = true;
    return status;
}

static tutti_status knock(tt_visit *visit)
{
    TT_TRY(tt_unix_open(&visit->connection, SOCK_STREAM));
    int descriptor = visit->connection.number;
    if (tt_unix_connect(&visit->connection, &visit->address))
        return tt_unix_peer_is_trusted(descriptor, &visit->founder_pid)
                   ? TUTTI_OK
                   : TT_FAIL(TUTTI_ERR_SYSTEM, "another user's process is using this id; all ranks "
                                               "must run as one user");
    /* The socket is bound but not yet listening, is being given up, or has a full queue. */
    if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR)
        return TT_FAIL_SYSTEM("cannot connect to the other ranks");
    tt_descriptor_close(&visit->connection);
    usleep(RETRY_MICROSECONDS);
    return TUTTI_OK;
}

static tutti_status await_welcome(tt_visit *visit, int rank)
{
    poll(&(struct pollfd){visit->connection.number, POLLIN, 0}, 1, MOMENT_MS);
    tt_ipc_message message;
    int files[TT_MAX_PASSED_FILES];
    tt_receipt receipt = tt_unix_receive(visit->connection.number, &message, files);
    if (receipt == TT_RECEIVED_NOTHING)
        return TUTTI_OK;
    tt_descriptor_close(&visit->connection);
    if (receipt == TT_RECEIVED_JUNK)
        return TUTTI_OK;
    if (files[1] < 0) {
        tt_close_files(files);
        errno = EMFILE;
        return TT_FAIL_SYSTEM("cannot receive the communicator's shared memory");
    }
    tt_descriptor_adopt(&visit->file, files[0]);
    tt_descriptor_adopt(&visit->listener, files[1]);
    return tt_segment_map(files[0], rank, &visit->segment);
}

tutti_status tt_visit_enter(tt_visit *visit, int rank, const tt_segment_layout *layout)
{
    if (!layout->is_shared)
        return found(visit, rank, layout);
    if (visit->connection.number >= 0)
        return await_welcome(visit, rank);
    TT_TRY(tt_unix_open(&visit->listener, SOCK_STREAM));
    if (tt_unix_bind(&visit->listener, &visit->address))
        return found(visit, rank, layout);
    if (errno != EADDRINUSE)
        return TT_FAIL_SYSTEM("cannot bind a socket to meet the other ranks");
    tt_descriptor_close(&visit->listener);
    return knock(visit);
}

tutti_status tt_visit_serve(tt_visit *visit, bool eager, int bell)
{
    int listener = visit->listener.number;
    poll((struct pollfd[]){{listener, eager ? POLLIN : 0, 0}, {bell, POLLIN, 0}}, 2, MOMENT_MS);
    /* Bounded, so that a client that keeps reconnecting cannot hold this rank here. */
    for (int served = 0; listener >= 0 && served < TT_MAX_LOCAL_RANKS; served++) {
        int guest = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (guest < 0 && (errno == EMFILE || errno == ENFILE))
            return TT_FAIL_SYSTEM("cannot let the other ranks in");
        if (guest < 0)
            break;
        int files[] = {visit->file.number, listener};
        if (tt_unix_peer_is_trusted(guest, NULL))
            tt_unix_send(guest, NULL, &(tt_ipc_message){.type = TT_IPC_SEGMENT}, files, 2);
        close(guest);
    }
    return TUTTI_OK;
}

void tt_visit_close_doors(tt_visit *visit)
{
    if (visit->listener.number >= 0)
        shutdown(visit->listener.number, SHUT_RDWR);
}

void tt_visit_end(tt_visit *visit)
{
    tt_descriptor_close(&visit->connection);
    tt_descriptor_close(&visit->listener);
    tt_descriptor_close(&visit->file);
}
