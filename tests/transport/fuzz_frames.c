/* The libFuzzer target for what comes over a line. The input is a peer's stream, after one byte
 * that says how it is cut into reads. The line, the stripes and the lanes are real; sockets
 * and threads are not. */
#include <errno.h>

#include "transport/fuzz_lanes.h"
#include "transport/tcp/porter.h"
#include "transport/tcp/state.h"

struct tt_socket {
    const uint8_t *bytes;
    size_t left;
    size_t most;
};

ssize_t tt_socket_read(tt_socket *stream, const struct iovec *parts, int count)
{
    /* A long message's data is made up, so that inputs can be short. */
    size_t got = count == 2 ? TT_MIN(parts[0].iov_len, stream->most) : 0;
    memset(parts[0].iov_base, 1, got);
    size_t piece = TT_MIN(TT_MIN(parts[count - 1].iov_len, stream->left), stream->most - got);
    memcpy(parts[count - 1].iov_base, stream->bytes, piece);
    stream->bytes += piece;
    stream->left -= piece;
    got += piece;
    errno = 0;
    return got > 0 ? (ssize_t)got : -1;
}

int tt_socket_descriptor(const tt_socket *stream)
{
    (void)stream;
    return -1;
}

bool tt_socket_has_buffered(tt_socket *stream)
{
    (void)stream;
    return false;
}

const char *tt_socket_peer(const tt_socket *stream)
{
    (void)stream;
    return "";
}

void tt_porter_give(tt_porter *porter, uint32_t count)
{
    for (; porter->carried != count; porter->carried++) {
        struct iovec cargo = porter->cargoes[porter->carried % TT_PORTER_CARGOES];
        memset(cargo.iov_base, 1, cargo.iov_len);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    if (length == 0)
        return 0;
    fuzz_lanes lanes;
    fuzz_lanes_open(&lanes);
    tt_route route = {.peer = FUZZ_PEER};
    tt_carrier carrier = {.remote = &lanes.remote, .routes = (tt_route *[]){NULL, &route}};
    tt_socket stream = {bytes + 1, length - 1, 1 + (size_t)bytes[0] * bytes[0]};
    tt_line line = {
        .carrier = &carrier, .peer = FUZZ_PEER, .dialler = FUZZ_PEER, .stream = &stream};
    while (line.state != TT_LINE_OVER) {
        fuzz_lanes_execute(&lanes);
        tt_line_read(&line);
        tt_stripes_collect(&carrier);
    }
    /* An open line never ends unnoticed without a goodbye. */
    if (line.last_use != 0 && !line.heard_goodbye && !lanes.broken)
        abort();
    tt_stripes_free(&carrier);
    fuzz_lanes_close(&lanes);
    return 0;
}
