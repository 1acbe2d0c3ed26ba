#include "transport/tcp/socket_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/loop.h"
#include "net/handshake.h"
#include "transport/tcp/budget.h"

/* Without an answer by then, a firewall may have forgotten the idle socket. */
#define REUSE_TIMEOUT TT_SECOND

enum { REQUEST = 1, ACCEPT };

/* What is signed. The answer repeats the request, but for its type. */
typedef struct {
    uint64_t type;
    uint64_t service;
    unsigned char greeting[TT_GREETING_BYTES];
} reuse_claim;

typedef struct {
    reuse_claim claim;
    unsigned char signature[TT_SIGNATURE_BYTES];
} reuse_message;

struct tt_pooled_socket {
    tt_handler handler;
    TAILQ_ENTRY(tt_pooled_socket) link;
    tt_socket *socket;
    bool dialled;
    tt_dial_options options; /* only `contact` and `tls` until it is being reused */
    reuse_claim claim;
    reuse_message incoming;
    size_t received;
};

/* Under the control loop's lock. The oldest comes first. */
static TAILQ_HEAD(, tt_pooled_socket) pool = TAILQ_HEAD_INITIALIZER(pool);
static int references;
static void (*accept_socket)(void *, tt_socket *, const void *);

static void forget_in_child(void)
{
    /* Keeps the parent's reachable, for leak checkers. */
    __attribute__((used)) static tt_pooled_socket *inherited;
    inherited = TAILQ_EMPTY(&pool) ? inherited : TAILQ_FIRST(&pool);
    TAILQ_INIT(&pool);
    references = 0;
}

TT_AT_FORK(NULL, NULL, forget_in_child)

static tt_socket *take_out(tt_pooled_socket *entry)
{
    tt_socket *socket = entry->socket;
    tt_handler_stop(&entry->handler);
    TAILQ_REMOVE(&pool, entry, link);
    free(entry);
    tt_budget_return();
    return socket;
}

/* The oldest that is not being reused: of all, or of those that a dial with these options can use.
 */
static tt_pooled_socket *find(const tt_dial_options *options)
{
    for (tt_pooled_socket *entry = TAILQ_FIRST(&pool); entry; entry = TAILQ_NEXT(entry, link)) {
        if (entry->options.done)
            continue;
        if (!options)
            return entry;
        tt_contact contact = entry->options.contact;
        contact.service = options->contact.service;
        if (entry->dialled && entry->options.tls == options->tls &&
            memcmp(&contact, &options->contact, sizeof contact) == 0)
            return entry;
    }
    return NULL;
}

/* ---- The exchange, on the control thread ---- */

static bool send_claim(tt_pooled_socket *entry, uint64_t type, const tt_secret *secret)
{
    entry->claim.type = type;
    reuse_message message = {entry->claim};
    return tt_socket_sign(entry->socket, secret, &message.claim, sizeof message.claim,
                          message.signature) &&
           tt_socket_write_short(entry->socket, (struct iovec){&message, sizeof message});
}

static bool has_received_claim(tt_pooled_socket *entry, uint64_t type, const tt_secret *secret)
{
    entry->claim.type = type;
    return tt_socket_verify(entry->socket, secret, &entry->claim, sizeof entry->claim,
                            entry->incoming.signature);
}

/* Removes the entry, and tells whoever was reusing it. */
static void finish(tt_pooled_socket *entry, bool connected)
{
    tt_dial_options options = entry->options;
    tt_dial_result result = {TT_DIAL_CONNECTED, take_out(entry), ""};
    if (!connected) {
        tt_socket_close(result.socket);
        result = (tt_dial_result){TT_DIAL_SILENT, NULL, ""};
    }
    if (options.done)
        options.done(options.context, &result);
}

/* A refusal just closes the socket: the dial that follows finds the cause. */
static void on_request(tt_pooled_socket *entry)
{
    reuse_claim claim = entry->claim = entry->incoming.claim;
    const tt_service_options *service = tt_service_find(entry->options.contact.port, claim.service);
    if (service && service->accepted == accept_socket && service->tls == entry->options.tls &&
        has_received_claim(entry, REQUEST, &service->secret) &&
        send_claim(entry, ACCEPT, &service->secret))
        accept_socket(service->context, take_out(entry), claim.greeting);
    else
        finish(entry, false);
}

static void on_ready(void *owner, uint32_t events)
{
    (void)events;
    tt_pooled_socket *entry = owner;
    ssize_t got = 1;
    while (got > 0 && entry->received < sizeof entry->incoming) {
        struct iovec rest = {(char *)&entry->incoming + entry->received,
                             sizeof entry->incoming - entry->received};
        got = tt_socket_read(entry->socket, &rest, 1);
        entry->received += (size_t)TT_MAX(got, 0);
    }
    if (got > 0 && !entry->dialled)
        on_request(entry);
    else if (got != 0)
        finish(entry, got > 0 && entry->options.done &&
                          has_received_claim(entry, ACCEPT, &entry->options.secret));
}

/* The other sockets to that process have probably been forgotten too. */
static void on_timeout(void *owner)
{
    tt_pooled_socket *entry = owner;
    for (tt_pooled_socket *other; (other = find(&entry->options));)
        tt_socket_pool_close(other); /* NOLINT(clang-analyzer-unix.Malloc): it leaves the list. */
    finish(entry, false);
}

/* ---- Any thread ---- */

void tt_socket_pool_add(tt_socket *socket, const tt_contact *contact, bool dialled, bool tls)
{
    tt_pooled_socket *entry = malloc(sizeof *entry);
    if (!entry) {
        tt_socket_close(socket);
        tt_budget_return();
        return;
    }
    *entry = (tt_pooled_socket){.handler = {&tt_control_loop, entry, on_ready, on_timeout},
                                .socket = socket,
                                .dialled = dialled,
                                .options = {.contact = *contact, .tls = tls}};
    tt_loop_lock(&tt_control_loop);
    TAILQ_INSERT_TAIL(&pool, entry, link);
    if (!tt_handler_watch(&entry->handler, tt_socket_descriptor(socket), EPOLLIN))
        tt_socket_pool_close(entry);
    tt_loop_unlock(&tt_control_loop);
}

tt_pooled_socket *tt_socket_pool_reuse(const tt_dial_options *options)
{
    tt_loop_lock(&tt_control_loop);
    tt_pooled_socket *entry = find(options);
    if (entry) {
        entry->options = *options;
        entry->claim.service = options->contact.service;
        memcpy(entry->claim.greeting, options->greeting, options->greeting_bytes);
        bool sent = send_claim(entry, REQUEST, &options->secret);
        tt_handler_set_timer(&entry->handler, sent ? REUSE_TIMEOUT : 0);
    }
    tt_loop_unlock(&tt_control_loop);
    return entry;
}

void tt_socket_pool_close(tt_pooled_socket *entry)
{
    tt_loop_lock(&tt_control_loop);
    tt_socket_close(take_out(entry));
    tt_loop_unlock(&tt_control_loop);
}

bool tt_socket_pool_shrink(void)
{
    tt_loop_lock(&tt_control_loop);
    tt_pooled_socket *oldest = find(NULL);
    bool found = oldest != NULL;
    if (found)
        tt_socket_pool_close(oldest);
    tt_loop_unlock(&tt_control_loop);
    return found;
}

void tt_socket_pool_retain(void (*accepted)(void *, tt_socket *, const void *))
{
    tt_loop_lock(&tt_control_loop);
    references++;
    accept_socket = accepted;
    tt_loop_unlock(&tt_control_loop);
}

void tt_socket_pool_release(void)
{
    tt_loop_lock(&tt_control_loop);
    for (references--; references == 0 && tt_socket_pool_shrink();)
        continue;
    tt_loop_unlock(&tt_control_loop);
}
