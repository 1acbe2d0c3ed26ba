#include "shm/ipc.h"

#include <errno.h>
#include <poll.h>

#include "base/system.h"
#include "shm/import.h"
#include "shm/snapshot.h"
#include "shm/unix_socket.h"

static struct {
    pthread_mutex_t lifecycle; /* users, thread */
    pthread_mutex_t sending;   /* name, endpoint, prober; taken last */
    pthread_mutex_t watching;  /* watchers, stopping */
    int users;
    pthread_t thread;
    uint64_t name;
    tt_unix_socket endpoint;
    tt_unix_socket prober;
    tt_watcher *watchers;
    bool stopping;
} control;

static void reset(void)
{
    memset(&control, 0, sizeof control);
    pthread_mutex_init(&control.lifecycle, NULL);
    pthread_mutex_init(&control.sending, NULL);
    pthread_mutex_init(&control.watching, NULL);
    control.endpoint = control.prober = TT_UNIX_CLOSED;
}

__attribute__((constructor(TT_AFTER_SOCKETS))) static void watch_forks(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static tt_unix_address address_of(uint64_t process)
{
    return tt_unix_address_of("process", 0, process);
}

static void serve_one_message(void)
{
    tt_ipc_message message;
    int files[TT_MAX_PASSED_FILES];
    if (tt_unix_receive(control.endpoint.descriptor, &message, files) != TT_RECEIVED)
        return;
    if (message.type == TT_IPC_MAPPED || message.type == TT_IPC_UNMAPPED)
        tt_region_hear(&message);
    else
        tt_import_serve(&message, files[0]);
    tt_close_files(files);
}

static void *run(void *unused)
{
    tt_snapshot_set_caching(true);
    int64_t last_tick = tt_now();
    for (bool stopping = false; !stopping;) {
        int64_t until_tick = TT_MAX(last_tick + TT_CONTROL_TICK - tt_now(), 0);
        struct pollfd incoming = {control.endpoint.descriptor, POLLIN, 0};
        if (poll(&incoming, 1, (int)TT_DIVIDE_UP(until_tick, TT_MILLISECOND)) > 0)
            serve_one_message();

        int64_t elapsed = tt_now() - last_tick;
        bool due = elapsed >= TT_CONTROL_TICK;
        pthread_mutex_lock(&control.watching);
        for (tt_watcher *watcher = control.watchers; due && watcher; watcher = watcher->next)
            watcher->tick(watcher, TT_MIN(elapsed, TT_MAX_ELAPSED));
        stopping = control.stopping;
        pthread_mutex_unlock(&control.watching);
        if (due) {
            tt_import_tidy();
            tt_region_resend();
            tt_snapshot_tidy();
            last_tick += elapsed;
        }
    }
    tt_import_drop_all();
    tt_snapshot_set_caching(false);
    return unused;
}

static void close_sockets(void)
{
    pthread_mutex_lock(&control.sending);
    tt_unix_close(&control.endpoint);
    tt_unix_close(&control.prober);
    pthread_mutex_unlock(&control.sending);
}

static tutti_status open_sockets(void)
{
    TT_TRY(tt_random_fill(&control.name, sizeof control.name));
    control.name |= 1; /* zero means an unclaimed seat */
    TT_TRY(tt_unix_open(&control.prober, SOCK_DGRAM));
    TT_TRY(tt_unix_open(&control.endpoint, SOCK_DGRAM));
    tt_unix_address address = address_of(control.name);
    int descriptor = control.endpoint.descriptor;
    if (setsockopt(descriptor, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) != 0 ||
        bind(descriptor, (struct sockaddr *)&address.un, address.length) != 0)
        return TT_FAIL_SYSTEM("cannot set up the control socket");
    return TUTTI_OK;
}

static tutti_status start(void)
{
    pthread_mutex_lock(&control.sending);
    tutti_status status = open_sockets();
    pthread_mutex_unlock(&control.sending);
    control.stopping = false;
    if (status == TUTTI_OK)
        status = tt_thread_start(&control.thread, "tutti-control", run, NULL);
    if (status != TUTTI_OK)
        close_sockets();
    return status;
}

static void stop(void)
{
    pthread_mutex_lock(&control.watching);
    control.stopping = true;
    pthread_mutex_unlock(&control.watching);
    shutdown(control.endpoint.descriptor, SHUT_RD); /* ends its poll */
    pthread_join(control.thread, NULL);
    close_sockets();
    tt_region_resend(); /* drops what is left: peers unmap all that a vanished name shared */
}

tutti_status tt_ipc_acquire(uint64_t *process)
{
    pthread_mutex_lock(&control.lifecycle);
    tutti_status status = control.users == 0 ? start() : TUTTI_OK;
    if (status == TUTTI_OK) {
        control.users++;
        *process = control.name;
    }
    pthread_mutex_unlock(&control.lifecycle);
    return status;
}

void tt_ipc_release(void)
{
    pthread_mutex_lock(&control.lifecycle);
    if (--control.users == 0)
        stop();
    pthread_mutex_unlock(&control.lifecycle);
}

void tt_control_add_watcher(tt_watcher *watcher)
{
    pthread_mutex_lock(&control.watching);
    watcher->next = control.watchers;
    control.watchers = watcher;
    pthread_mutex_unlock(&control.watching);
}

void tt_control_remove_watcher(tt_watcher *watcher)
{
    pthread_mutex_lock(&control.watching);
    tt_watcher **link = &control.watchers;
    while (*link != watcher)
        link = &(*link)->next;
    *link = watcher->next;
    pthread_mutex_unlock(&control.watching);
}

tt_delivery tt_ipc_send(uint64_t process, tt_ipc_message message, int file)
{
    tt_unix_address address = address_of(process);
    pthread_mutex_lock(&control.sending);
    message.sender = control.name;
    bool sent = tt_unix_send(control.endpoint.descriptor, &address, &message, &file, file >= 0);
    bool congested = !sent && errno == EAGAIN;
    pthread_mutex_unlock(&control.sending);
    if (sent)
        return TT_DELIVERED;
    return congested ? TT_CONGESTED : TT_UNDELIVERABLE;
}

bool tt_process_has_ended(uint64_t process)
{
    /* Connecting a datagram socket looks the name up and sends nothing. */
    tt_unix_address address = address_of(process);
    pthread_mutex_lock(&control.sending);
    int prober = control.prober.descriptor;
    bool ended = connect(prober, (struct sockaddr *)&address.un, address.length) != 0 &&
                 errno == ECONNREFUSED;
    pthread_mutex_unlock(&control.sending);
    return ended;
}
