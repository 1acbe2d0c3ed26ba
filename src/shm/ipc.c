#include "shm/ipc.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/loop.h"
#include "base/system.h"
#include "shm/import.h"
#include "shm/inbox.h"
#include "shm/snapshot.h"
#include "shm/unix_socket.h"

static struct {
    pthread_mutex_t lifecycle; /* users; taken before the control loop's lock */
    pthread_mutex_t sending;   /* name, endpoint, prober; taken after the regions' lock */
    int users;
    uint64_t name;
    tt_descriptor endpoint;
    tt_descriptor prober;
    tt_handler handler;
} ipc;

__attribute__((constructor)) static void reset(void)
{
    memset(&ipc, 0, sizeof ipc);
    pthread_mutex_init(&ipc.lifecycle, NULL);
    pthread_mutex_init(&ipc.sending, NULL);
    ipc.endpoint = ipc.prober = TT_DESCRIPTOR_CLOSED;
}

TT_AT_FORK(NULL, NULL, reset)

static tt_unix_address address_of(uint64_t process)
{
    return tt_unix_address_of("process", 0, process);
}

static void on_message(void *unused, uint32_t events)
{
    (void)unused, (void)events;
    tt_ipc_message message;
    int files[TT_MAX_PASSED_FILES];
    if (tt_unix_receive(ipc.endpoint.number, &message, files) != TT_RECEIVED)
        return;
    if (message.type == TT_IPC_MAPPED || message.type == TT_IPC_UNMAPPED) {
        tt_region_on_answer(&message);
    } else if (message.type == TT_IPC_FILE) {
        tt_inbox_deliver(&message, files[0]);
        files[0] = -1;
    } else {
        tt_import_serve(&message, files[0]);
    }
    tt_close_files(files);
}

static void on_tick(void *unused, int64_t elapsed)
{
    (void)unused, (void)elapsed;
    tt_import_tick();
    tt_region_resend();
    tt_snapshot_tick();
}

static tutti_status open_sockets(void)
{
    TT_TRY(tt_random_fill(&ipc.name, sizeof ipc.name));
    ipc.name |= 1; /* even numbers are free to mean no process */
    TT_TRY(tt_unix_open(&ipc.prober, SOCK_DGRAM));
    TT_TRY(tt_unix_open(&ipc.endpoint, SOCK_DGRAM));
    tt_unix_address address = address_of(ipc.name);
    if (setsockopt(ipc.endpoint.number, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) != 0 ||
        !tt_unix_bind(&ipc.endpoint, &address))
        return TT_FAIL_SYSTEM("cannot set up the control socket");
    return TUTTI_OK;
}

static void close_sockets(void)
{
    pthread_mutex_lock(&ipc.sending);
    tt_descriptor_close(&ipc.endpoint);
    tt_descriptor_close(&ipc.prober);
    pthread_mutex_unlock(&ipc.sending);
}

static tutti_status add_handler(void)
{
    ipc.handler = (tt_handler){&tt_control_loop, .ready = on_message, .tick = on_tick};
    TT_TRY(tt_loop_retain(&tt_control_loop));
    if (!tt_handler_watch(&ipc.handler, ipc.endpoint.number, EPOLLIN)) {
        tt_loop_release(&tt_control_loop);
        return TT_FAIL_SYSTEM("cannot watch the control socket");
    }
    tt_handler_set_period(&ipc.handler, TT_SLOW_TICK);
    return TUTTI_OK;
}

static tutti_status start(void)
{
    pthread_mutex_lock(&ipc.sending);
    tutti_status status = open_sockets();
    pthread_mutex_unlock(&ipc.sending);
    tt_loop_lock(&tt_control_loop);
    status = status == TUTTI_OK ? add_handler() : status;
    tt_loop_unlock(&tt_control_loop);
    if (status == TUTTI_OK)
        tt_snapshot_set_caching(true);
    else
        close_sockets();
    return status;
}

static void stop(void)
{
    tt_loop_lock(&tt_control_loop);
    tt_handler_stop(&ipc.handler);
    tt_loop_release(&tt_control_loop);
    tt_loop_unlock(&tt_control_loop);
    tt_import_drop_all();
    tt_snapshot_set_caching(false);
    close_sockets();
    tt_region_resend(); /* drops the rest: peers unmap a process's memory once its socket is gone */
}

tutti_status tt_ipc_acquire(uint64_t *process)
{
    pthread_mutex_lock(&ipc.lifecycle);
    tutti_status status = ipc.users == 0 ? start() : TUTTI_OK;
    if (status == TUTTI_OK) {
        ipc.users++;
        *process = ipc.name;
    }
    pthread_mutex_unlock(&ipc.lifecycle);
    return status;
}

void tt_ipc_release(void)
{
    pthread_mutex_lock(&ipc.lifecycle);
    if (--ipc.users == 0)
        stop();
    pthread_mutex_unlock(&ipc.lifecycle);
}

tt_send_result tt_ipc_send(uint64_t process, tt_ipc_message message, int file)
{
    tt_unix_address address = address_of(process);
    pthread_mutex_lock(&ipc.sending);
    message.sender = ipc.name;
    bool sent = tt_unix_send(ipc.endpoint.number, &address, &message, &file, file >= 0);
    /* The second means that too many of this user's descriptors are in flight. */
    bool congested = !sent && (errno == EAGAIN || errno == ETOOMANYREFS);
    pthread_mutex_unlock(&ipc.sending);
    if (sent)
        return TT_SENT;
    return congested ? TT_CONGESTED : TT_UNDELIVERABLE;
}

bool tt_process_has_ended(uint64_t process)
{
    tt_unix_address address = address_of(process);
    pthread_mutex_lock(&ipc.sending);
    bool ended = !tt_unix_connect(&ipc.prober, &address) && errno == ECONNREFUSED;
    pthread_mutex_unlock(&ipc.sending);
    return ended;
}
