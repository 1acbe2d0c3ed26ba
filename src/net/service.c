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
#include "net/connection.h"
#include "net/handshake.h"
#include "net/key.h"
#include "net/port.h"

/* How far a caller has got. Those who have proved nothing are limited in number and in time. */
typedef enum { UNNAMED, NAMED, PROVEN, STAGE_COUNT } caller_stage;

#define MAX_UNNAMED 8
#define MAX_NAMED 64
#define PROOF_DEADLINE (10 * TT_SECOND)
/* With MAX_NAMED reached, newcomers wait in the kernel until the oldest has had this long. */
#define PROOF_GRACE TT_SECOND
#define ACCEPT_PAUSE (20 * TT_MILLISECOND)
/* A crowd of callers is slowed down before it takes those that this process's own dials need. */
#define SPARE_DESCRIPTORS 32
/* A service warns once of each host that it turns away, and of no more hosts than this. */
#define MAX_WARNINGS 8
#define SERVICE_BUCKETS 127

typedef struct caller {
    struct lobby *lobby;
    tt_service *service; /* once named */
    caller_stage stage;
    int64_t arrival;
    tt_handler handler;
    tt_handshake shake;
    TAILQ_ENTRY(caller) link;
} caller;

/* A port, the services behind it, and their callers. */
typedef struct lobby {
    tt_port port;
    bool fixed;
    bool warned;
    bool paused;
    tt_handler pause;
    LIST_HEAD(, tt_service) services[SERVICE_BUCKETS]; /* by their names */
    int service_count;
    TAILQ_HEAD(, caller) callers[STAGE_COUNT]; /* oldest first */
    int counts[STAGE_COUNT];
    LIST_ENTRY(lobby) link;
} lobby;

struct tt_service {
    tt_service_options options;
    lobby *lobby;
    int warnings;
    char warned_of[MAX_WARNINGS][TT_SOCKADDR_TEXT_BYTES];
    LIST_ENTRY(tt_service) link;
};

static LIST_HEAD(, lobby) lobbies;

static void forget_in_child(void)
{
    /* Keeps the parent's reachable, for leak checkers. */
    __attribute__((used)) static lobby *inherited;
    inherited = LIST_EMPTY(&lobbies) ? inherited : LIST_FIRST(&lobbies);
    LIST_INIT(&lobbies);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void enter_stage(caller *self, caller_stage stage)
{
    self->stage = stage;
    TAILQ_INSERT_TAIL(&self->lobby->callers[stage], self, link);
    self->lobby->counts[stage]++;
}

static void leave_stage(caller *self)
{
    TAILQ_REMOVE(&self->lobby->callers[self->stage], self, link);
    self->lobby->counts[self->stage]--;
    tt_port_set_accepting(&self->lobby->port, !self->lobby->paused);
}

static tt_socket *release(caller *self)
{
    tt_socket *stream = self->shake.stream;
    tt_handler_stop(&self->handler);
    leave_stage(self);
    free(self);
    return stream;
}

static void dismiss(void *self)
{
    tt_socket_close(release(self));
}

static tt_service *find_service(const lobby *place, uint64_t name)
{
    tt_service *service = LIST_FIRST(&place->services[name % SERVICE_BUCKETS]);
    while (service && service->options.name != name)
        service = LIST_NEXT(service, link);
    return service;
}

static void deliver(caller *self, tt_shake state)
{
    const tt_service *service = self->service;
    _Alignas(max_align_t) unsigned char greeting[TT_GREETING_BYTES];
    memcpy(greeting, self->shake.greeting, sizeof greeting);
    bool mismatched = state != TT_SHAKE_DONE;
    char message[256];
    if (state == TT_SHAKE_FAILED)
        snprintf(message, sizeof message, "%s", tutti_last_error());
    else if (mismatched)
        tt_handshake_describe_mismatch(&self->shake, message, sizeof message);
    tt_socket *stream = release(self);
    if (mismatched) {
        tt_socket_close(stream);
        if (service->options.mismatched)
            service->options.mismatched(service->options.context, message, greeting);
    } else {
        service->options.accepted(service->options.context, stream, greeting);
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

static void log_refusal(const caller *self, const char *why)
{
    const char *peer = tt_socket_peer(self->shake.stream);
    bool warns = why && self->service && deserves_warning(self->service, peer);
    tt_log(warns ? TT_LOG_WARN : TT_LOG_DEBUG, -1, "turned away %s: %s", peer,
           why ? why : "it is no caller of a service here");
}

/* Without its key, a service denies everybody, so that a rank need not wait for the deadline. */
static tt_shake answer(caller *self)
{
    self->service = find_service(self->lobby, tt_handshake_name(&self->shake));
    if (!self->service)
        return tt_handshake_answer(&self->shake, NULL, false);
    leave_stage(self);
    enter_stage(self, NAMED);
    tt_service_options *options = &self->service->options;
    if (options->needs_key)
        options->needs_key = tt_key_bind(&options->secret) != TUTTI_OK;
    tt_secret secret = options->secret;
    if (options->needs_key) {
        log_refusal(self, tutti_last_error());
        if (tt_secret_random(&secret) != TUTTI_OK)
            return TT_SHAKE_FAILED;
    }
    return tt_handshake_answer(&self->shake, &secret, options->tls);
}

static void hear(void *owner, uint32_t events)
{
    (void)events;
    caller *self = owner;
    tt_shake state = tt_handshake_continue(&self->shake);
    if (state == TT_SHAKE_NAMED)
        state = answer(self);
    if (state == TT_SHAKE_FAILED)
        log_refusal(self, tutti_last_error());
    if (state == TT_SHAKE_DONE || state == TT_SHAKE_MISMATCH ||
        (state == TT_SHAKE_FAILED && self->shake.proven)) {
        deliver(self, state);
    } else if (state != TT_SHAKE_WAITING) {
        if (state == TT_SHAKE_DENIED)
            log_refusal(self, "its secret is wrong; if it is a rank of this job, it needs the same "
                              "TUTTI_SECRET, or else the same key file");
        else if (state != TT_SHAKE_FAILED)
            log_refusal(self, NULL);
        dismiss(self);
    } else if (self->shake.proven && self->stage != PROVEN) {
        /* It may already count itself connected, so it must not be dropped for being slow. */
        tt_handler_cancel_timer(&self->handler);
        leave_stage(self);
        enter_stage(self, PROVEN);
    }
}

static void resume(void *owner)
{
    lobby *place = owner;
    place->paused = false;
    tt_port_set_accepting(&place->port, true);
}

static void pause_accepting(lobby *place)
{
    place->paused = true;
    tt_port_set_accepting(&place->port, false);
    tt_handler_set_timer(&place->pause, ACCEPT_PAUSE);
}

static bool make_room(lobby *place)
{
    if (place->counts[NAMED] >= MAX_NAMED) {
        caller *oldest = TAILQ_FIRST(&place->callers[NAMED]);
        if (tt_now() - oldest->arrival < PROOF_GRACE)
            return false;
        dismiss(oldest);
    }
    if (place->counts[UNNAMED] >= MAX_UNNAMED)
        dismiss(TAILQ_FIRST(&place->callers[UNNAMED]));
    return true;
}

static void cope_with_shortage(lobby *place)
{
    if (place->counts[UNNAMED] > 0) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a dismissed caller has left the list. */
        dismiss(TAILQ_FIRST(&place->callers[UNNAMED]));
        return;
    }
    tt_error_set_system("cannot accept connections on port %d", place->port.number);
    if (!place->warned)
        tt_log(TT_LOG_WARN, -1, "%s", tutti_last_error());
    place->warned = true;
    pause_accepting(place);
}

/* The kernel gives out the lowest free number, so a high one means that few are left. */
static bool is_among_the_last(int descriptor)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)descriptor + SPARE_DESCRIPTORS >= limit.rlim_cur;
}

static void admit(void *knocked, uint32_t events)
{
    (void)events;
    const tt_listener *listener = knocked;
    lobby *place = listener->owner;
    if (!make_room(place)) {
        pause_accepting(place);
        return;
    }
    caller *self = malloc(sizeof *self);
    tt_socket *stream = self ? tt_socket_accept(listener->socket.number) : NULL;
    if (!stream) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
            cope_with_shortage(place);
        free(self);
        return;
    }
    *self = (caller){
        .lobby = place, .arrival = tt_now(), .handler = {&tt_control_loop, self, hear, dismiss}};
    tt_handshake_listen(&self->shake, stream);
    enter_stage(self, UNNAMED);
    if (!tt_handler_watch(&self->handler, stream->socket.number, EPOLLIN)) {
        dismiss(self);
        return;
    }
    tt_handler_set_timer(&self->handler, PROOF_DEADLINE);
    if (is_among_the_last(stream->socket.number))
        pause_accepting(place);
    hear(self, EPOLLIN);
}

static tutti_status find_lobby(const tt_interfaces *interfaces, int number, lobby **found)
{
    for (lobby *place = LIST_FIRST(&lobbies); place; place = LIST_NEXT(place, link)) {
        *found = place;
        if (tt_port_suits(&place->port, interfaces) &&
            (number ? place->port.number == number : !place->fixed))
            return TUTTI_OK;
    }
    lobby *place = calloc(1, sizeof *place);
    if (!place)
        return TT_FAIL_SYSTEM("cannot allocate a port");
    tutti_status status = tt_port_open(&place->port, interfaces, number, admit, place);
    if (status != TUTTI_OK) {
        free(place);
        return status;
    }
    place->fixed = number != 0;
    place->pause = (tt_handler){&tt_control_loop, place, .expired = resume};
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        TAILQ_INIT(&place->callers[stage]);
    LIST_INSERT_HEAD(&lobbies, place, link);
    *found = place;
    return TUTTI_OK;
}

static void dismiss_callers_of(lobby *place, const tt_service *service)
{
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        for (caller *self = TAILQ_FIRST(&place->callers[stage]), *next; self; self = next) {
            next = TAILQ_NEXT(self, link);
            if (self->service == service)
                dismiss(self);
        }
}

static void close_lobby(lobby *place)
{
    dismiss_callers_of(place, NULL);
    tt_handler_stop(&place->pause);
    tt_port_close(&place->port);
    LIST_REMOVE(place, link);
    free(place);
}

/* The last place is loopback's, if the port has it. */
static tt_contact contact_of(const tt_service *service, const tt_interfaces *interfaces)
{
    tt_contact contact = {service->options.name, tt_interfaces_home(),
                          (uint16_t)service->lobby->port.number};
    for (int i = 0; i < interfaces->count; i++) {
        const tt_interface *item = &interfaces->items[i];
        if (contact.count < TT_CONTACT_ADDRESSES)
            contact.addresses[contact.count++] = item->address;
        else if (item->loopback)
            contact.addresses[contact.count - 1] = item->address;
        if (item->loopback)
            break;
    }
    return contact;
}

static tutti_status enlist(tt_service *service, const tt_interfaces *interfaces)
{
    TT_TRY(find_lobby(interfaces, service->options.port, &service->lobby));
    if (find_service(service->lobby, service->options.name)) {
        tt_error_set("port %d already has this service", service->lobby->port.number);
        errno = EADDRINUSE;
        return TUTTI_ERR_SYSTEM;
    }
    LIST_INSERT_HEAD(&service->lobby->services[service->options.name % SERVICE_BUCKETS], service,
                     link);
    service->lobby->service_count++;
    return TUTTI_OK;
}

tutti_status tt_service_open(const tt_service_options *options, tt_service **service,
                             tt_contact *contact)
{
    if (options->port < 0 || options->port > UINT16_MAX)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "port %d is not between 1 and 65535", options->port);
    tt_interfaces interfaces;
    TT_TRY(tt_interfaces_select(options->loopback_only, options->near, &interfaces));
    uint64_t name = options->name;
    while (name == 0)
        TT_TRY(tt_random_fill(&name, sizeof name));
    tt_service *self = malloc(sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a service");
    *self = (tt_service){*options};
    self->options.name = name;

    tt_loop_lock(&tt_control_loop);
    tutti_status status = tt_loop_retain(&tt_control_loop);
    bool held = status == TUTTI_OK;
    if (held && (status = enlist(self, &interfaces)) == TUTTI_OK) {
        *contact = contact_of(self, &interfaces);
        *service = self;
        tt_loop_unlock(&tt_control_loop);
        return TUTTI_OK;
    }
    int cause = errno;
    if (held)
        tt_loop_release(&tt_control_loop);
    tt_loop_unlock(&tt_control_loop);
    free(self);
    errno = cause;
    return status;
}

const tt_service_options *tt_service_find(int port, uint64_t name)
{
    for (const lobby *place = LIST_FIRST(&lobbies); place; place = LIST_NEXT(place, link)) {
        const tt_service *service = place->port.number == port ? find_service(place, name) : NULL;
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
    lobby *place = service->lobby;
    dismiss_callers_of(place, service);
    LIST_REMOVE(service, link);
    free(service);
    if (--place->service_count == 0)
        close_lobby(place);
    tt_loop_release(&tt_control_loop);
    tt_loop_unlock(&tt_control_loop);
}
