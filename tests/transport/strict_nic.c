/* The target's side of the strict provider's reads: a thread for each range of GPU memory, behind a
 * local socket that is named after the endpoint and the key. Like a NIC, it needs no progress from
 * its rank. The tcp provider's own reads will not do: in 1.17 they crash rxm if the endpoint closes
 * in the middle of one. */
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "transport/strict_state.h"

typedef struct {
    uint64_t address;
    uint64_t bytes;
} request;

static struct sockaddr_un name_of(const struct sockaddr_in *endpoint, uint64_t key)
{
    struct sockaddr_un name = {AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "strict provider %u %" PRIu64,
             ntohs(endpoint->sin_port), key);
    return name;
}

static void answer(const strict_region *memory, int client)
{
    request read;
    if (recv(client, &read, sizeof read, MSG_WAITALL) != sizeof read)
        return;
    bool is_virtual = memory->domain->mr_mode & FI_MR_VIRT_ADDR;
    uint64_t offset = read.address - (is_virtual ? (uintptr_t)memory->start : 0);
    CHECK(memory->access & FI_REMOTE_READ);
    CHECK(offset <= memory->bytes && read.bytes <= memory->bytes - offset);
    send(client, memory->nic_view + offset, read.bytes, MSG_NOSIGNAL);
}

static void *serve(void *argument)
{
    const strict_region *memory = argument;
    for (int client; (client = accept4(memory->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
         close(client))
        answer(memory, client);
    return NULL;
}

void strict_nic_start(strict_region *memory)
{
    struct sockaddr_un name = name_of(&memory->domain->name, memory->key);
    memory->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(memory->listener >= 0);
    CHECK(bind(memory->listener, (struct sockaddr *)&name, sizeof name) == 0);
    CHECK(listen(memory->listener, SOMAXCONN) == 0);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    CHECK(pthread_create(&memory->nic, NULL, serve, memory) == 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void strict_nic_stop(strict_region *memory)
{
    CHECK(shutdown(memory->listener, SHUT_RDWR) == 0 && pthread_join(memory->nic, NULL) == 0);
    CHECK(close(memory->listener) == 0);
}

bool strict_nic_read(const strict_read *read, char *to)
{
    struct sockaddr_un name = name_of(&read->target, read->key);
    request asked = {read->address, read->bytes};
    int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(server >= 0);
    bool has_come = connect(server, (struct sockaddr *)&name, sizeof name) == 0 &&
                    send(server, &asked, sizeof asked, MSG_NOSIGNAL) == sizeof asked &&
                    recv(server, to, read->bytes, MSG_WAITALL) == (ssize_t)read->bytes;
    close(server);
    return has_come;
}
