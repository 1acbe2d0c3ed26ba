/* The libFuzzer target for what comes over a TCP connection. The input is a peer's bytes, after one
 * that says how they are cut into reads, and one that says how many come before a reset. The rest
 * come in the next epoch. Connections, stripes and lanes are real; sockets and threads are not. */
#include <errno.h>

#include "transport/fuzz_lanes.h"
#include "transport/tcp/socket_thread.h"
#include "transport/tcp/state.h"

struct tt_socket {
    const uint8_t *bytes;
    size_t left;
    size_t most;
};

ssize_t tt_socket_read(tt_socket *socket, const struct iovec *parts, int count)
{
    /* A long message's data is made up, so that inputs can be short. */
    size_t got = count == 2 ? TT_MIN(parts[0].iov_len, socket->most) : 0;
    memset(parts[0].iov_base, 1, got);
    size_t piece = TT_MIN(TT_MIN(parts[count - 1].iov_len, socket->left), socket->most - got);
    memcpy(parts[count - 1].iov_base, socket->bytes, piece);
    socket->bytes += piece;
    socket->left -= piece;
    got += piece;
    errno = 0;
    return got > 0 ? (ssize_t)got : -1;
}

int tt_socket_descriptor(const tt_socket *socket)
{
    (void)socket;
    return -1;
}

bool tt_socket_has_buffered(tt_socket *socket)
{
    (void)socket;
    return false;
}

const char *tt_socket_peer(const tt_socket *socket)
{
    (void)socket;
    return "";
}

void tt_socket_thread_post(tt_socket_thread *thread, uint32_t count)
{
    for (; thread->completed != count; thread->completed++) {
        struct iovec buffer = thread->buffers[thread->completed % TT_SOCKET_THREAD_DEPTH];
        memset(buffer.iov_base, 1, buffer.iov_len);
    }
}

static void read_to_end(fuzz_lanes *lanes, tt_network *network, tt_socket socket, uint32_t epoch)
{
    tt_tcp_conn conn = {.network = network, .peer = FUZZ_PEER, .epoch = epoch, .socket = &socket};
    while (conn.state != TT_CONN_OVER) {
        fuzz_lanes_execute(lanes);
        tt_tcp_conn_read(&conn);
        tt_stripes_collect(network);
    }
    network->dirty = NULL;
    /* An open connection never ends unnoticed without LEAVE. */
    const tt_tcp_pair *pair = network->pairs[FUZZ_PEER];
    if (conn.last_use != 0 && !pair->has_left && !pair->is_interrupted && !lanes->broken)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    if (length < 2)
        return 0;
    fuzz_lanes lanes;
    fuzz_lanes_open(&lanes);
    tt_tcp_pair pair = {.peer = FUZZ_PEER};
    tt_network network = {
        .remote = &lanes.remote, .team = &(tt_team){0}, .pairs = (tt_tcp_pair *[]){NULL, &pair}};
    size_t most = 1 + (size_t)bytes[0] * bytes[0];
    size_t first = TT_MIN(bytes[1], length - 2);
    read_to_end(&lanes, &network, (tt_socket){bytes + 2, first, most}, 0);
    read_to_end(&lanes, &network, (tt_socket){bytes + 2 + first, length - 2 - first, most}, 1);
    tt_stripes_free(&network);
    fuzz_lanes_close(&lanes);
    return 0;
}
