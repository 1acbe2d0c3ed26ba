/* A message is "tutti", two zero bytes and its type, then the fields that the type uses, with
 * numbers little-endian. A welcome is the same in every version. */
#include "shm/ipc_message.h"

#include <endian.h>
#include <string.h>

#define MAGIC_BYTES 7

static const unsigned char magic[MAGIC_BYTES] = "tutti";

/* Moves the fields between a message and its bytes, so that one description serves both ways. */
typedef struct {
    unsigned char *to;         /* NULL when decoding */
    const unsigned char *from; /* NULL when encoding */
    size_t length;
    size_t at;
} codec;

static void code_bytes(codec *coder, void *field, size_t bytes)
{
    if (coder->to)
        memcpy(coder->to + coder->at, field, bytes);
    else if (coder->at + bytes <= coder->length)
        memcpy(field, coder->from + coder->at, bytes);
    coder->at += bytes;
}

static void code_number(codec *coder, uint64_t *field)
{
    uint64_t wire = htole64(*field);
    code_bytes(coder, &wire, sizeof wire);
    *field = le64toh(wire);
}

static void code_fields(codec *coder, tt_ipc_message *message)
{
    coder->at = MAGIC_BYTES + 1;
    if (message->type == TT_IPC_SEGMENT)
        return;
    code_number(coder, &message->sender);
    code_number(coder, &message->region);
    code_bytes(coder, message->device, sizeof message->device);
    if (message->type == TT_IPC_MAPPED)
        code_number(coder, &message->address);
    if (message->type == TT_IPC_MAP_GPU)
        code_bytes(coder, message->handle, sizeof message->handle);
}

size_t tt_ipc_encode(const tt_ipc_message *message, unsigned char bytes[TT_IPC_MAX_BYTES])
{
    memcpy(bytes, magic, MAGIC_BYTES);
    bytes[MAGIC_BYTES] = (unsigned char)message->type;
    codec coder = {.to = bytes};
    tt_ipc_message fields = *message;
    code_fields(&coder, &fields);
    return coder.at;
}

bool tt_ipc_decode(const unsigned char *bytes, size_t length, tt_ipc_message *message)
{
    if (length <= MAGIC_BYTES || memcmp(bytes, magic, MAGIC_BYTES) != 0)
        return false;
    unsigned type = bytes[MAGIC_BYTES];
    if (type < TT_IPC_SEGMENT || type > TT_IPC_UNMAPPED)
        return false;
    *message = (tt_ipc_message){.type = (tt_ipc_type)type};
    codec coder = {.from = bytes, .length = length};
    code_fields(&coder, message);
    return coder.at == length;
}
