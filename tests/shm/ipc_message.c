/* A Unix socket delivers an IPC message only if its type and its length agree. */
#include <unistd.h>

#include "shm/unix_socket.h"
#include "support/check.h"

static int ends[2];

static void check_round_trip(tt_ipc_message sent)
{
    tt_ipc_message got;
    int files[TT_MAX_PASSED_FILES];
    CHECK(tt_unix_send(ends[0], NULL, &sent, &ends[0], 1));
    CHECK(tt_unix_receive(ends[1], &got, files) == TT_RECEIVED);
    CHECK(memcmp(&got, &sent, sizeof got) == 0 && files[0] >= 0 && files[1] == -1);
    tt_close_files(files);
}

static void check_lengths(uint64_t type, size_t valid_length)
{
    tt_ipc_message sent[2] = {{type}};
    for (size_t length = 1; length <= sizeof sent; length++) {
        CHECK(write(ends[0], sent, length) == (ssize_t)length);
        tt_receive_result result =
            tt_unix_receive(ends[1], &(tt_ipc_message){0}, (int[TT_MAX_PASSED_FILES]){0});
        CHECK(result == (length == valid_length ? TT_RECEIVED : TT_RECEIVED_INVALID));
    }
}

int main(void)
{
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    check_round_trip((tt_ipc_message){TT_IPC_SEGMENT});
    check_round_trip((tt_ipc_message){TT_IPC_MAP_GPU, 1, 2, 3, "device", "handle"});
    check_lengths(TT_IPC_SEGMENT, sizeof(uint64_t));
    for (uint64_t type = TT_IPC_MAP_HOST; type <= TT_IPC_FILE; type++)
        check_lengths(type, sizeof(tt_ipc_message));
    check_lengths(0, 0);
    check_lengths(TT_IPC_FILE + 1, 0);
    return 0;
}
