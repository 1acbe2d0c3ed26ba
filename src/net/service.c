#include "net/service.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"
#include "net/handshake.h"
#include "net/key.h"
#include "net/port.h"
#include "net/socket_internal.h"

/* A client is NAMED once it has named a service. Until it is PROVEN, limits on number and time
 * apply. */
typedef enum { UNNAMED, NAMED, PROVEN, STAGE_COUNT } client_stage;

#define MAX_UNNAMED 8
#define MAX_NAMED 64
#define PROOF_TIMEOUT (10 * TT_SECOND)
/* At MAX_NAMED, new clients wait in the backlog until the oldest has had this long. */
#define PROOF_GRACE TT_SECOND
#define ACCEPT_PAUSE (20 * TT_MILLISECOND)
/* Accepting slows down this close to RLIMIT_NOFILE, to leave descriptors for this process's dials.
 */
#define SPARE_DESCRIPTORS 32
/* A service warns once of each host that it rejects, and of no more hosts than this. */
#define MAX_WARNINGS 8
#define SERVICE_BUCKETS 127

typedef struct client {
    struct acceptor *acceptor;
    tt_service *service; /* once named */
    client_stage stage;
    int64_t arrival;
    tt_handler handler;
    tt_handshake handshake;
    TAILQ_ENTRY(client) link;
} client;

/* A port, the services behind it, and their clients. */
typedef struct acceptor {
    tt_port port;
    bool fixed;
    bool warned;
    tt_handler pause;
    LIST_HEAD(, tt_service) services[SERVICE_BUCKETS]; /* by their names */
    int service_count;
    TAILQ_HEAD(, client) clients[STAGE_COUNT]; /* oldest first */
    int counts[STAGE_COUNT];
    LIST_ENTRY(acceptor) link;
} acceptor;

struct tt_service {
    tt_service_options options;
    acceptor *acceptor;
    char interface[IF_NAMESIZE];
    int warnings;
    char warned_of[MAX_WARNINGS][TT_SOCKADDR_TEXT_BYTES];
    LIST_ENTRY(tt_service) link;
};

static LIST_HEAD(, acceptor) acceptors;

static void forget_in_child(void)
{
    /* Keeps the parent's list reachable, for leak checkers. */
    __attribute__((used)) static acceptor *inherited;
    inherited = LIST_EMPTY(&acceptors) ? inherited : LIST_FIRST(&acceptors);
    LIST_INIT(&acceptors);
}

TT_AT_FORK(NULL, NULL, forget_in_child)

static void enter_stage(client *self, client_stage stage)
{
    self->stage = stage;
    TAILQ_INSERT_TAIL(&self->acceptor->clients[stage], self, link);
    self->acceptor->counts[stage]++;
}

static void leave_stage(client *self)
{
    TAILQ_REMOVE(&self->acceptor->clients[self->stage], self, link);
    self->acceptor->counts[self->stage]--;
}

static tt_socket *release(client *self)
{
    tt_socket *socket = self->handshake.socket;
    tt_handler_stop(&self->handler);
    leave_stage(self);
    free(self);
    return socket;
}

static void drop_client(void *self)
{
    tt_socket_close(release(self));
}

static tt_service *find_service(const acceptor *owner, uint64_t name)
{
    tt_service *service = LIST_FIRST(&owner->services[name % SERVICE_BUCKETS]);
    while (service && service->options.name != name)
        service = LIST_NEXT(service, link);
    return service;
}

static void deliver(client *self, tt_handshake_state state)
{
    const tt_service *service = self->service;
    _Alignas(max_align_t) unsigned char greeting[TT_GREETING_BYTES];
    memcpy(greeting, self->handshake.greeting, sizeof greeting);
    bool mismatched = state != TT_HANDSHAKE_DONE;
    char message[256];
    if (state == TT_HANDSHAKE_FAILED)
        snprintf(message, sizeof message, "%s", tutti_last_error());
    else if (mismatched)
        tt_handshake_describe_mismatch(&self->handshake, message, sizeof message);
    tt_socket *socket = release(self);
    if (mismatched) {
        tt_socket_close(socket);
        if (service->options.mismatched)
            service->options.mismatched(service->options.context, message, greeting);
    } else {
        service->options.accepted(service->options.context, socket, greeting);
    }
}

static bool deserves_warning(tt_service *service, const char *peer)
{
    size_t host_length = (size_t)(strrchr(peer, ':') + 1 - peer);
    for (int i = 0; i < service->warnings; i++)
        if (strncmp(service->warned_of[i], peer, host_length) == 0)
            return false;
    if (service->warnings == MAX_WARNINGS)
        return false;
    snprintf(service->warned_of[service->warnings++], TT_SOCKADDR_TEXT_BYTES, "%s", peer);
    return true;
}

static void log_refusal(const client *self, const char *why)
{
    const char *peer = tt_socket_peer(self->handshake.socket);
    bool warns = why && self->service && deserves_warning(self->service, peer);
    tt_log(warns ? TT_LOG_WARN : TT_LOG_DEBUG, -1, "turned away %s: %s", peer,
           why ? why : "it is no client of a service here");
}

/* If the key cannot be read, a random secret denies the client at once, instead of a timeout. */
static tt_handshake_state answer(client *self)
{
    self->service = find_service(self->acceptor, tt_handshake_name(&self->handshake));
    if (!self->service)
        return tt_handshake_answer(&self->handshake, NULL, false);
    leave_stage(self);
    enter_stage(self, NAMED);
    tt_service_options *options = &self->service->options;
    if (options->needs_key)
        options->needs_key = tt_key_bind(&options->secret) != TUTTI_OK;
    tt_secret secret = options->secret;
    if (options->needs_key) {
        log_refusal(self, tutti_last_error());
        if (tt_secret_random(&secret) != TUTTI_OK)
            return TT_HANDSHAKE_FAILED;
    }
    return tt_handshake_answer(&self->handshake, &secret, options->tls);
}

static void on_readable(void *owner, uint32_t events)
{
    (void)events;
    client *self = owner;
    tt_handshake_state state = tt_handshake_continue(&self->handshake);
    if (state == TT_HANDSHAKE_NAMED)
        state = answer(self);
    if (state == TT_HANDSHAKE_FAILED)
        log_refusal(self, tutti_last_error());
    if (state == TT_HANDSHAKE_DONE || state == TT_HANDSHAKE_MISMATCH ||
        (state == TT_HANDSHAKE_FAILED && self->handshake.proven)) {
        deliver(self, state);
    } else if (state != TT_HANDSHAKE_WAITING) {
        if (state == TT_HANDSHAKE_DENIED)
            log_refusal(self, "its secret is wrong; if it is a rank of this job, it needs the same "
                              "TUTTI_SECRET, or else the same key file");
        else if (state != TT_HANDSHAKE_FAILED)
            log_refusal(self, NULL);
        drop_client(self);
    } else if (self->handshake.proven && self->stage != PROVEN) {
        /* It may already count itself connected, so it must not be dropped for being slow. */
        tt_handler_cancel_timer(&self->handler);
        leave_stage(self);
        enter_stage(self, PROVEN);
    }
}

static void resume(void *context)
{
    acceptor *owner = context;
    tt_port_set_accepting(&owner->port, true);
}

static void pause_accepting(acceptor *owner)
{
    tt_port_set_accepting(&owner->port, false);
    tt_handler_set_timer(&owner->pause, ACCEPT_PAUSE);
}

static bool make_room(acceptor *owner)
{
    if (owner->counts[NAMED] >= MAX_NAMED) {
        client *oldest = TAILQ_FIRST(&owner->clients[NAMED]);
        if (tt_now() - oldest->arrival < PROOF_GRACE)
            return false;
        drop_client(oldest);
    }
    if (owner->counts[UNNAMED] >= MAX_UNNAMED)
        drop_client(TAILQ_FIRST(&owner->clients[UNNAMED]));
    return true;
}

static void on_resource_shortage(acceptor *owner)
{
    if (owner->counts[UNNAMED] > 0) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a dropped client has left the list. */
        drop_client(TAILQ_FIRST(&owner->clients[UNNAMED]));
        return;
    }
    tt_error_set_system("cannot accept connections on port %d", owner->port.number);
    if (!owner->warned)
        tt_log(TT_LOG_WARN, -1, "%s", tutti_last_error());
    owner->warned = true;
    pause_accepting(owner);
}

/* The kernel gives out the lowest free number, so a high one means that few are left. */
static bool is_near_limit(int descriptor)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)descriptor + SPARE_DESCRIPTORS >= limit.rlim_cur;
}

static void on_connection(void *on_ready, uint32_t events)
{
    (void)events;
    const tt_listener *listener = on_ready;
    acceptor *owner = listener->owner;
    if (!make_room(owner)) {
        pause_accepting(owner);
        return;
    }
    client *self = malloc(sizeof *self);
    tt_socket *socket = self ? tt_socket_accept(listener->socket.number) : NULL;
    if (!socket) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
            on_resource_shortage(owner);
        free(self);
        return;
    }
    *self = (client){.acceptor = owner,
                     .arrival = tt_now(),
                     .handler = {&tt_control_loop, self, on_readable, drop_client}};
    tt_handshake_accept(&self->handshake, socket);
    enter_stage(self, UNNAMED);
    if (!tt_handler_watch(&self->handler, socket->descriptor.number, EPOLLIN)) {
        drop_client(self);
        return;
    }
    tt_handler_set_timer(&self->handler, PROOF_TIMEOUT);
    if (is_near_limit(socket->descriptor.number))
        pause_accepting(owner);
    on_readable(self, EPOLLIN);
}

static tutti_status find_acceptor(const tt_interfaces *interfaces, int number, acceptor **found)
{
    for (acceptor *owner = LIST_FIRST(&acceptors); owner; owner = LIST_NEXT(owner, link)) {
        *found = owner;
        if (tt_port_suits(&owner->port, interfaces) &&
            (number ? owner->port.number == number : !owner->fixed))
            return TUTTI_OK;
    }
    acceptor *owner = calloc(1, sizeof *owner);
    if (!owner)
        return TT_FAIL_SYSTEM("cannot allocate a port");
    tutti_status status = tt_port_open(&owner->port, interfaces, number, on_connection, owner);
    if (status != TUTTI_OK) {
        free(owner);
        return status;
    }
    owner->fixed = number != 0;
    owner->pause = (tt_handler){&tt_control_loop, owner, .expired = resume};
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        TAILQ_INIT(&owner->clients[stage]);
    LIST_INSERT_HEAD(&acceptors, owner, link);
    *found = owner;
    return TUTTI_OK;
}

static void drop_clients_of(acceptor *owner, const tt_service *service)
{
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        for (client *self = TAILQ_FIRST(&owner->clients[stage]), *next; self; self = next) {
            next = TAILQ_NEXT(self, link);
            if (self->service == service)
                drop_client(self);
        }
}

static void close_acceptor(acceptor *owner)
{
    drop_clients_of(owner, NULL);
    tt_handler_stop(&owner->pause);
    tt_port_close(&owner->port);
    LIST_REMOVE(owner, link);
    free(owner);
}

static tutti_status add_to_acceptor(tt_service *service)
{
    if (find_service(service->acceptor, service->options.name)) {
        tt_error_set("port %d already has this service", service->acceptor->port.number);
        errno = EADDRINUSE;
        return TUTTI_ERR_SYSTEM;
    }
    LIST_INSERT_HEAD(&service->acceptor->services[service->options.name % SERVICE_BUCKETS], service,
                     link);
    service->acceptor->service_count++;
    return TUTTI_OK;
}

static tutti_status add_service(tt_service *service, const tt_interfaces *interfaces)
{
    TT_TRY(find_acceptor(interfaces, service->options.port, &service->acceptor));
    return add_to_acceptor(service);
}

tutti_status tt_service_open(const tt_service_options *options, tt_service **service,
                             tt_contact *contact)
{
    if (options->port < 0 || options->port > UINT16_MAX)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "port %d is not between 1 and 65535", options->port);
    tt_interfaces interfaces;
    TT_TRY(tt_interfaces_select(options->loopback_only, &options->near, &interfaces));
    uint64_t name = options->name;
    while (name == 0)
        TT_TRY(tt_random_fill(&name, sizeof name));
    tt_service *self = malloc(sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a service");
    *self = (tt_service){*options};
    self->options.name = name;
    memcpy(self->interface, interfaces.items[0].name, sizeof self->interface);

    tt_loop_lock(&tt_control_loop);
    tutti_status status = tt_loop_retain(&tt_control_loop);
    if (status == TUTTI_OK && (status = add_service(self, &interfaces)) != TUTTI_OK)
        tt_loop_release(&tt_control_loop);
    int cause = errno;
    if (status == TUTTI_OK) {
        *contact = (tt_contact){.service = name, .port = (uint16_t)self->acceptor->port.number};
        tt_contact_set_addresses(contact, &interfaces);
        *service = self;
    } else {
        free(self);
    }
    tt_loop_unlock(&tt_control_loop);
    errno = cause;
    return status;
}

tutti_status tt_service_open_beside(const tt_service *other, const tt_service_options *options,
                                    tt_service **service)
{
    tt_service *self = malloc(sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a service");
    *self = (tt_service){*options, other->acceptor};
    memcpy(self->interface, other->interface, sizeof self->interface);
    tutti_status status = add_to_acceptor(self);
    if (status != TUTTI_OK) {
        free(self);
        return status;
    }
    *service = self;
    /* It cannot fail, since the other service has the thread running. */
    return tt_loop_retain(&tt_control_loop);
}

const tt_secret *tt_service_secret(const tt_service *service)
{
    return &service->options.secret;
}

const char *tt_service_interface(const tt_service *service)
{
    return service->interface;
}

const tt_service_options *tt_service_find(int port, uint64_t name)
{
    for (const acceptor *owner = LIST_FIRST(&acceptors); owner; owner = LIST_NEXT(owner, link)) {
        const tt_service *service = owner->port.number == port ? find_service(owner, name) : NULL;
        if (service)
            return &service->options;
    }
    return NULL;
}

void tt_service_set_secret(tt_service *service, const tt_secret *secret, bool needs_key)
{
    tt_loop_lock(&tt_control_loop);
    service->options.secret = *secret;
    service->options.needs_key = needs_key;
    tt_loop_unlock(&tt_control_loop);
}

void tt_service_close(tt_service *service)
{
    if (!service)
        return;
    tt_loop_lock(&tt_control_loop);
    acceptor *owner = service->acceptor;
    drop_clients_of(owner, service);
    LIST_REMOVE(service, link);
    free(service);
    if (--owner->service_count == 0)
        close_acceptor(owner);
    tt_loop_release(&tt_control_loop);
    tt_loop_unlock(&tt_control_loop);
}
