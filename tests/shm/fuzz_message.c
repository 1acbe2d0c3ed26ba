/* The libFuzzer target for IPC messages: whatever decodes must encode to the same bytes. */
#include <stdlib.h>
#include <string.h>

#include "shm/ipc_message.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    tt_ipc_message message;
    if (!tt_ipc_decode(bytes, length, &message))
        return 0;
    unsigned char again[TT_IPC_MAX_BYTES];
    if (tt_ipc_encode(&message, again) != length || memcmp(again, bytes, length) != 0)
        abort();
    return 0;
}
