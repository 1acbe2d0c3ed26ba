#include "bootstrap/rendezvous.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define MOMENT_MS 20
#define RETRY_MICROSECONDS 100

void tt_visit_start(tt_visit *visit, tt_bootstrap_id venue)
{
    *visit = (tt_visit){.address = tt_unix_address_of("venue", venue.high, venue.low),
                        .connection = TT_UNIX_CLOSED,
                        .listener = TT_UNIX_CLOSED,
                        .file = TT_UNIX_CLOSED};
}

static tutti_status found(tt_visit *visit, int rank, const tt_segment_shape *shape)
{
    if (shape->room > 1 && listen(visit->listener.descriptor, TT_MAX_LOCAL_RANKS) != 0)
        return TT_FAIL_SYSTEM("cannot listen for the other ranks");
    int file;
    tutti_status status = tt_segment_create(shape, rank, &file, &visit->segment);
    if (file >= 0)
        tt_unix_adopt(&visit->file, file);
    visit->founder = true;
    return status;
}

static tutti_status knock(tt_visit *visit)
{
    TT_TRY(tt_unix_open(&visit->connection, SOCK_STREAM));
    int descriptor = visit->connection.descriptor;
    if (connect(descriptor, (struct sockaddr *)&visit->address.un, visit->address.length) == 0)
        return tt_unix_peer_is_trusted(descriptor, &visit->founder_pid)
                   ? TUTTI_OK
                   : TT_FAIL(TUTTI_ERR_SYSTEM, "another user's process is using this id; all ranks "
                                               "must run as one user");
    /* The socket is bound but not yet listening, is being given up, or has a full queue. */
    if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR)
        return TT_FAIL_SYSTEM("cannot connect to the other ranks");
    tt_unix_close(&visit->connection);
    usleep(RETRY_MICROSECONDS);
    return TUTTI_OK;
}

static tutti_status await_welcome(tt_visit *visit, int rank)
{
    poll(&(struct pollfd){visit->connection.descriptor, POLLIN, 0}, 1, MOMENT_MS);
    tt_ipc_message message;
    int files[TT_MAX_PASSED_FILES];
    tt_receipt receipt = tt_unix_receive(visit->connection.descriptor, &message, files);
    if (receipt == TT_RECEIVED_NOTHING)
        return TUTTI_OK;
    tt_unix_close(&visit->connection);
    if (receipt == TT_RECEIVED_JUNK)
        return TUTTI_OK;
    if (files[1] < 0) {
        tt_close_files(files);
        errno = EMFILE;
        return TT_FAIL_SYSTEM("cannot receive the communicator's shared memory");
    }
    tt_unix_adopt(&visit->file, files[0]);
    tt_unix_adopt(&visit->listener, files[1]);
    return tt_segment_map(files[0], rank, &visit->segment);
}

tutti_status tt_visit_enter(tt_visit *visit, int rank, const tt_segment_shape *shape)
{
    if (shape->room == 1)
        return found(visit, rank, shape);
    if (visit->connection.descriptor >= 0)
        return await_welcome(visit, rank);
    TT_TRY(tt_unix_open(&visit->listener, SOCK_STREAM));
    const tt_unix_address *address = &visit->address;
    if (bind(visit->listener.descriptor, (const struct sockaddr *)&address->un, address->length) ==
        0)
        return found(visit, rank, shape);
    if (errno != EADDRINUSE)
        return TT_FAIL_SYSTEM("cannot bind a socket to meet the other ranks");
    tt_unix_close(&visit->listener);
    return knock(visit);
}

tutti_status tt_visit_serve(tt_visit *visit, bool eager, int bell)
{
    int listener = visit->listener.descriptor;
    poll((struct pollfd[]){{listener, eager ? POLLIN : 0, 0}, {bell, POLLIN, 0}}, 2, MOMENT_MS);
    /* Bounded, so that a client that keeps reconnecting cannot hold this rank here. */
    for (int served = 0; listener >= 0 && served < TT_MAX_LOCAL_RANKS; served++) {
        int guest = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (guest < 0 && (errno == EMFILE || errno == ENFILE))
            return TT_FAIL_SYSTEM("cannot let the other ranks in");
        if (guest < 0)
            break;
        int files[] = {visit->file.descriptor, listener};
        if (tt_unix_peer_is_trusted(guest, NULL))
            tt_unix_send(guest, NULL, &(tt_ipc_message){.type = TT_IPC_SEGMENT}, files, 2);
        close(guest);
    }
    return TUTTI_OK;
}

void tt_visit_close_doors(tt_visit *visit)
{
    if (visit->listener.descriptor >= 0)
        shutdown(visit->listener.descriptor, SHUT_RDWR);
}

void tt_visit_end(tt_visit *visit)
{
    tt_unix_close(&visit->connection);
    tt_unix_close(&visit->listener);
    tt_unix_close(&visit->file);
}
