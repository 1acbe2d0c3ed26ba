/* Services and dials for tests that would rather wait than be called back. */
#ifndef TESTS_NET_BLOCKING_H
#define TESTS_NET_BLOCKING_H

#include <pthread.h>

#include "base/clock.h"
#include "net/dial.h"
#include "support/check.h"

#define SERVER_SOCKETS 400
#define TEST_DEADLINE (30 * TT_SECOND)

extern const tt_secret test_secret;

typedef struct {
    tt_service *service;
    tt_contact contact;
    int accepted;
    int mismatches;
    int taken;
    tt_socket *sockets[SERVER_SOCKETS];
    unsigned char greetings[SERVER_SOCKETS][TT_GREETING_BYTES];
    char mismatch[256];
} server;

/* These two supply the callbacks, and test_secret unless the options have a secret. */
void server_open(server *self, tt_service_options options);
/* The next socket, which the test must close. `greeting` may be NULL. */
tt_socket *server_take(server *self, void *greeting);
const char *server_await_mismatch(server *self);
/* Checks that the service got no socket but those taken. */
void server_close(server *self);

typedef struct {
    tt_dial *dial;
    bool done;
    tt_dial_outcome outcome;
    tt_socket *socket;
    char message[TT_ERROR_BYTES];
} call;

void call_start(call *self, tt_dial_options options);
bool call_is_done(call *self);
/* Waits, checks the outcome and ends the dial. Returns the socket, if there is one. */
tt_socket *call_finish(call *self, tt_dial_outcome expected);
tt_socket *call_expect(call *self, tt_dial_options options, tt_dial_outcome expected);

/* Dials the server, sends a byte each way, and closes both ends. */
void check_reachable(server *self, tt_dial_options options);

void await_descriptor(int descriptor, short events);
void write_all(tt_socket *socket, const void *bytes, size_t count);
void read_all(tt_socket *socket, void *bytes, size_t count);
/* Discards bytes until the socket has ended, and returns errno. */
int read_to_end(tt_socket *socket);

/* Plain, blocking sockets on 127.0.0.1. */
int raw_connect(int port);
int raw_listen(int *port);
tt_contact loopback_contact(int port, uint64_t service);

/* Runs `body` in a child, which must succeed, and returns what that wrote to stderr. */
const char *stderr_of(void (*body)(void));
int count_entries(const char *folder);
void pause_for(int64_t nanoseconds);

#endif
