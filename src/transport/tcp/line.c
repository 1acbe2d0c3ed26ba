/* Writes and reads the frames of one connection. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "transport/tcp/state.h"

#define PARTS_AT_ONCE 128

/* What follows an end in good order is of no interest. */
static void end(tt_line *line, int code)
{
    bool harmless = line->heard_goodbye || line->state == TT_LINE_NEW;
    tt_route_ended(line, harmless ? NULL : tt_socket_end_cause(code));
}

/* The data that follows the header here, and not on a stripe. */
static size_t data_bytes(const tt_frame *frame)
{
    return frame->route ? 0 : frame->bytes;
}

/* ---- Writing ---- */

void tt_line_queue(tt_line *line, tt_parcel *parcel)
{
    tt_carrier *carrier = line->carrier;
    tt_parcel_queue_add(&line->queue, parcel);
    line->last_use = ++carrier->uses;
    if (line->dirty || line->full)
        return;
    line->dirty = true;
    line->next_dirty = carrier->dirty;
    carrier->dirty = line;
}

void tt_line_retire(tt_line *line)
{
    if (line->state != TT_LINE_OPEN)
        return;
    tt_route_retiring(line);
    line->goodbye.frame.type = TT_FRAME_GOODBYE;
    tt_line_queue(line, &line->goodbye);
}

/* The end of the stream tells the other side that its goodbye, and so all before it, has come. */
static void hang_up_if_done(const tt_line *line)
{
    if (line->said_goodbye && line->heard_goodbye)
        shutdown(tt_socket_descriptor(line->stream), SHUT_WR);
}

static void set_full(tt_line *line, bool full)
{
    if (line->full == full)
        return;
    line->full = full;
    line->carrier->full_lines += full ? 1 : -1;
    tt_poller_update(line);
}

typedef struct {
    struct iovec parts[PARTS_AT_ONCE];
    int count;
    size_t skip;
    size_t bytes;
} gathering;

static void gather(gathering *all, const void *data, size_t bytes)
{
    size_t skipped = TT_MIN(all->skip, bytes);
    all->skip -= skipped;
    all->bytes += bytes - skipped;
    if (bytes > skipped)
        all->parts[all->count++] = (struct iovec){(char *)data + skipped, bytes - skipped};
}

static void finish_written(tt_line *line)
{
    for (tt_parcel *parcel; (parcel = line->queue.first);) {
        size_t bytes = sizeof parcel->frame + data_bytes(&parcel->frame);
        if (line->written < bytes)
            return;
        line->written -= bytes;
        line->queue.first = parcel->next;
        if (parcel == &line->goodbye) {
            line->said_goodbye = true;
            hang_up_if_done(line);
        } else if (parcel->frame.route) {
            parcel->finished = true;
        } else {
            tt_remote_finish(line->carrier->remote, parcel);
        }
    }
}

bool tt_line_write(tt_line *line)
{
    bool moved = false;
    while (line->queue.first) {
        gathering all;
        all.count = 0;
        all.bytes = 0;
        all.skip = line->written;
        for (tt_parcel *parcel = line->queue.first; parcel && all.count + 2 <= PARTS_AT_ONCE;
             parcel = parcel->next) {
            gather(&all, &parcel->frame, sizeof parcel->frame);
            gather(&all, parcel->data, data_bytes(&parcel->frame));
        }
        ssize_t taken = tt_socket_write(line->stream, all.parts, all.count);
        /* What the peer sent before is still there to be read, and reading will meet the end. */
        if (taken < 0) {
            line->write_error = errno ? errno : EPIPE;
            shutdown(tt_socket_descriptor(line->stream), SHUT_RD);
            break;
        }
        moved |= taken > 0;
        line->outflow.unconfirmed = true;
        line->outflow.writes += taken > 0;
        line->written += (size_t)taken;
        finish_written(line);
        if ((size_t)taken < all.bytes)
            break;
    }
    set_full(line, line->queue.first && !line->write_error);
    return moved;
}

/* ---- Reading ---- */

static bool hear_own_frame(tt_line *line, const tt_frame *frame)
{
    tt_frame plain = {.type = line->state == TT_LINE_NEW ? TT_FRAME_WELCOME : TT_FRAME_GOODBYE};
    if (line->heard_goodbye || memcmp(frame, &plain, sizeof plain) != 0) {
        tt_route_ended(line, "a frame came out of turn");
        return false;
    }
    if (frame->type == TT_FRAME_WELCOME) {
        if (line->write_error) /* this end's own welcome has failed */
            tt_route_ended(line, NULL);
        else
            (line->stripe ? tt_stripe_open : tt_route_opened)(line);
        return line->state != TT_LINE_OVER;
    }
    line->heard_goodbye = true;
    tt_line_retire(line);
    hang_up_if_done(line);
    return true;
}

/* Acts on the header that is complete. False if the line is over. */
static bool open_frame(tt_line *line, bool *awaited)
{
    tt_carrier *carrier = line->carrier;
    const tt_frame *frame = &line->frame;
    line->frame = line->next_frame;
    line->next_bytes = 0;
    if (frame->type >= TT_FRAME_CARRIER_OWN || line->state == TT_LINE_NEW || line->heard_goodbye)
        return hear_own_frame(line, frame);
    tt_berth berth;
    if (!tt_remote_admit(carrier->remote, line->peer, frame, &berth) ||
        (frame->route && !tt_stripe_expect(line, frame, berth.data))) {
        tt_route_ended(line, "an invalid frame came");
        return false;
    }
    line->last_use = ++carrier->uses;
    line->berth = berth.data;
    line->missing = data_bytes(frame);
    if (frame->bytes == 0)
        *awaited |= tt_remote_deliver(carrier->remote, line->peer, frame);
    return true;
}

static void note_data(tt_line *line, size_t bytes, bool *awaited)
{
    line->berth += bytes;
    line->missing -= bytes;
    if (line->missing == 0)
        *awaited |= tt_remote_deliver(line->carrier->remote, line->peer, &line->frame);
}

static bool absorb(tt_line *line, const char *bytes, size_t count, bool *awaited)
{
    for (size_t piece; count > 0; bytes += piece, count -= piece) {
        if (line->missing > 0) {
            piece = TT_MIN(count, line->missing);
            memcpy(line->berth, bytes, piece);
            note_data(line, piece, awaited);
            continue;
        }
        piece = TT_MIN(count, sizeof(tt_frame) - line->next_bytes);
        memcpy((char *)&line->next_frame + line->next_bytes, bytes, piece);
        line->next_bytes += piece;
        if (line->next_bytes == sizeof(tt_frame) && !open_frame(line, awaited))
            return false;
    }
    return true;
}

/* Long data goes straight to its berth. Only the next header is read with it, and is left unopened
 * if data follows: by the next read, the executor may have said where that belongs. */
static ssize_t read_directly(tt_line *line, bool *awaited, bool *drained)
{
    struct iovec parts[] = {{line->berth, line->missing}, {&line->next_frame, sizeof(tt_frame)}};
    ssize_t got = tt_socket_read(line->stream, parts, 2);
    if (got <= 0)
        return got;
    *drained = (size_t)got < line->missing + sizeof(tt_frame);
    size_t data = TT_MIN((size_t)got, line->missing);
    line->next_bytes = (size_t)got - data;
    note_data(line, data, awaited);
    if (line->next_bytes == sizeof(tt_frame) && data_bytes(&line->next_frame) == 0)
        open_frame(line, awaited);
    return got;
}

/* Many short frames come with one read. */
static ssize_t read_staged(tt_line *line, bool *awaited, bool *drained)
{
    char *staging = line->carrier->staging;
    ssize_t got = tt_socket_read(line->stream, &(struct iovec){staging, TT_TCP_STAGING_BYTES}, 1);
    if (got <= 0)
        return got;
    *drained = (size_t)got < TT_TCP_STAGING_BYTES;
    absorb(line, staging, (size_t)got, awaited);
    return got;
}

bool tt_line_read(tt_line *line)
{
    bool awaited = false;
    for (bool moved = false;; moved = true) {
        if (line->next_bytes == sizeof(tt_frame) && !open_frame(line, &awaited))
            return true;
        bool drained = true;
        ssize_t got = line->missing > 0 && line->frame.bytes >= TT_TCP_STAGING_BYTES
                          ? read_directly(line, &awaited, &drained)
                          : read_staged(line, &awaited, &drained);
        if (got == 0)
            return moved;
        if (got < 0)
            end(line, line->write_error ? line->write_error : errno);
        if (line->state == TT_LINE_OVER ||
            ((drained || awaited) && !tt_socket_has_buffered(line->stream)))
            return true;
    }
}
