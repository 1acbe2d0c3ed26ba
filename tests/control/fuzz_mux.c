/* libFuzzer target for what a control socket reads. An input is a list of connections that replace
 * each other, each a length byte and then all that the other end sends. The event loop, services
 * and dials are stood in for, so nothing is ever dialled. */
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "control/mux.h"
#include "net/socket_internal.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

#define QUEUED_BYTES 40

static tt_service_options opened;
static tt_dial_options started;

static void require(bool condition)
{
    if (!condition)
        abort();
}

struct tt_loop {
    char unused;
} tt_control_loop;

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
/* clang-format off */
tutti_status tt_loop_retain(tt_loop *loop) { return TUTTI_OK; }
void tt_loop_release(tt_loop *loop) {}
void tt_loop_notify(tt_loop *loop) {}
bool tt_handler_watch(tt_handler *handler, int descriptor, uint32_t events) { return true; }
void tt_handler_unwatch(tt_handler *handler) {}
void tt_handler_set_timer(tt_handler *handler, int64_t delay) {}
void tt_handler_cancel_timer(tt_handler *handler) {}
void tt_handler_set_period(tt_handler *handler, int64_t period) {}
void tt_handler_wake(tt_handler *handler) {}
void tt_handler_stop(tt_handler *handler) {}
void tt_dial_end(tt_dial *dial) {}
void tt_service_close(tt_service *service) {}
void tt_conn_on_no_memory(tt_mux *mux) {}
void tt_conn_on_end(tt_mux *mux, int error) {}
/* clang-format on */

tutti_status tt_dial_start(const tt_dial_options *options, tt_dial **dial)
{
    started = *options;
    return TUTTI_OK;
}

tutti_status tt_service_open_beside(const tt_service *other, const tt_service_options *options,
                                    tt_service **service)
{
    opened = *options;
    return TUTTI_OK;
}
/* NOLINTEND(misc-unused-parameters) */

void tt_conn_on_frame(tt_mux *mux, const tt_mux_header *header, const unsigned char *bytes)
{
    require(bytes + header->bytes <= (unsigned char *)mux->in.data + mux->received);
}

static tt_socket *socket_with(const uint8_t *bytes, size_t count, int *other_end)
{
    int ends[2];
    tt_socket *socket = calloc(1, sizeof *socket);
    require(socket && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(write(ends[1], bytes, count) == (ssize_t)count);
    tt_descriptor_adopt(&socket->descriptor, ends[0]);
    *other_end = ends[1];
    return socket;
}

static tt_mux *create(tt_socket *socket, bool dialled)
{
    tt_mux *mux = tt_mux_create(socket, &(tt_mux_options){.dialled = dialled,
                                                          .own_contact = &(tt_contact){0},
                                                          .secret = &(tt_secret){{0}}});
    require(mux);
    mux->conn_count = 1;
    void *room = tt_mux_queue(mux, (tt_mux_header){TT_MUX_DATA, 1, QUEUED_BYTES}, true);
    require(room);
    memset(room, 0, QUEUED_BYTES);
    return mux;
}

static void replace(tt_mux *mux, tt_socket *socket)
{
    mux->resume.retry.expired(mux);
    require(started.contact.count <= TT_CONTACT_ADDRESSES);
    if (mux->dialled)
        started.done(mux, &(tt_dial_result){TT_DIAL_CONNECTED, socket});
    else
        opened.accepted(mux, socket, NULL);
}

static void fuzz(const uint8_t *bytes, size_t count, bool dialled)
{
    tt_mux *mux = NULL;
    for (size_t at = 0, length; at < count && (!mux || mux->socket); at += 1 + length) {
        length = TT_MIN(bytes[at], count - at - 1);
        int other_end;
        tt_socket *socket = socket_with(bytes + at + 1, length, &other_end);
        if (mux)
            replace(mux, socket);
        else
            mux = create(socket, dialled);
        mux->handler.ready(mux, EPOLLIN | EPOLLOUT);
        require(mux->sent <= mux->queued && mux->resume.own.received <= count);
        close(other_end);
    }
    if (mux && mux->socket)
        tt_mux_fail(mux, 0);
    if (mux)
        mux->handler.tick(mux, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    fuzz(bytes, count, false);
    fuzz(bytes, count, true);
    return 0;
}
