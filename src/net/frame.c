#include "net/frame.h"

#include <string.h>

static const char magic[TT_FRAME_HEADER_BYTES - 1] = {'\x89', 't', 'u', 't', 't', 'i', '\n'};

/* Each kind carries one run of tt_frame's fields. */
static const struct {
    size_t offset;
    size_t bytes;
} bodies[TT_FRAME_KIND_LIMIT] = {
    [TT_FRAME_HELLO] = {offsetof(tt_frame, introduction), sizeof(tt_introduction)},
    [TT_FRAME_CHALLENGE] = {offsetof(tt_frame, introduction), sizeof(tt_introduction)},
    [TT_FRAME_PROOF] = {offsetof(tt_frame, signature), TT_SIGNATURE_BYTES},
    [TT_FRAME_COUNTERPROOF] = {offsetof(tt_frame, signature), TT_SIGNATURE_BYTES},
    [TT_FRAME_GREETING] = {offsetof(tt_frame, greeting), TT_GREETING_BYTES + TT_SIGNATURE_BYTES},
};

size_t tt_frame_encode(const tt_frame *frame, unsigned char bytes[TT_FRAME_MAX_BYTES])
{
    memcpy(bytes, magic, sizeof magic);
    bytes[sizeof magic] = (unsigned char)frame->kind;
    memcpy(bytes + TT_FRAME_HEADER_BYTES, (const char *)frame + bodies[frame->kind].offset,
           bodies[frame->kind].bytes);
    return TT_FRAME_HEADER_BYTES + bodies[frame->kind].bytes;
}

int tt_frame_decode(const unsigned char *bytes, size_t count, tt_frame *frame)
{
    if (memcmp(bytes, magic, TT_MIN(count, sizeof magic)) != 0)
        return -1;
    if (count < TT_FRAME_HEADER_BYTES)
        return (int)(TT_FRAME_HEADER_BYTES - count);
    unsigned kind = bytes[sizeof magic];
    if (kind < TT_FRAME_HELLO || kind >= TT_FRAME_KIND_LIMIT)
        return -1;
    size_t length = TT_FRAME_HEADER_BYTES + bodies[kind].bytes;
    if (count != length)
        return count < length ? (int)(length - count) : -1;
    *frame = (tt_frame){(tt_frame_kind)kind};
    memcpy((char *)frame + bodies[kind].offset, bytes + TT_FRAME_HEADER_BYTES, bodies[kind].bytes);
    return 0;
}
