/* Stray clients, replays and damaged handshakes get nothing, and cost a service nothing. */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/log.h"
#include "net/auth_message.h"
#include "net/tap.h"

#define HELLO_BYTES (TT_AUTH_HEADER_BYTES + sizeof(tt_auth_hello))
#define PROOF_BYTES (TT_AUTH_HEADER_BYTES + TT_SIGNATURE_BYTES)
#define GREETING "a private greeting"
#define PAYLOAD "a private payload"

static server host;
static call outcome;
static tap recording;

static int connect_and_say(const void *bytes, size_t count)
{
    int end = raw_connect(host.contact.port);
    CHECK(send(end, bytes, count, MSG_NOSIGNAL) == (ssize_t)count);
    return end;
}

/* Reads until the other end hangs up, and returns how much it had sent. */
static size_t read_until_closed(int end)
{
    size_t total = 0;
    for (ssize_t got = 1; got > 0; total += (size_t)TT_MAX(got, 0)) {
        await_descriptor(end, POLLIN);
        got = read(end, (char[512]){0}, 512);
    }
    close(end);
    return total;
}

static void record_a_handshake(bool tls)
{
    recording = (tap){0};
    tap_start(&recording, &host.contact);
    tt_dial_options options = {recording.contact, .tls = tls, .greeting = GREETING,
                               .greeting_bytes = sizeof GREETING};
    tt_socket *client = call_expect(&outcome, options, TT_DIAL_CONNECTED);
    write_all(client, PAYLOAD, sizeof PAYLOAD);
    tt_socket *accepted = server_take(&host, NULL);
    read_all(accepted, (char[sizeof PAYLOAD]){0}, sizeof PAYLOAD);
    tt_socket_close(client);
    tt_socket_close(accepted);
    tap_finish(&recording);
    CHECK(!tap_saw(&recording, test_secret.bytes, 8));
    CHECK(tap_saw(&recording, GREETING, sizeof GREETING) == !tls);
    CHECK(tap_saw(&recording, PAYLOAD, sizeof PAYLOAD) == !tls);
}

static void malformed_input_gets_no_answer(void)
{
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    CHECK(read_until_closed(connect_and_say(request, strlen(request))) == 0);
    unsigned char huge[64];
    memset(huge, 0xff, sizeof huge);
    memcpy(huge, recording.bytes[TO_SERVICE], TT_AUTH_HEADER_BYTES - 1);
    CHECK(read_until_closed(connect_and_say(huge, sizeof huge)) == 0);
    /* A greeting without the proofs before it. */
    CHECK(read_until_closed(connect_and_say(recording.bytes[TO_SERVICE] + HELLO_BYTES + PROOF_BYTES,
                                            TT_AUTH_MAX_BYTES)) == 0);
    for (size_t said = 0; said <= HELLO_BYTES; said += 4) {
        int end = connect_and_say(recording.bytes[TO_SERVICE], said);
        struct linger reset = {1, 0};
        CHECK(setsockopt(end, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0 && close(end) == 0);
    }
    check_reachable(&host, (tt_dial_options){0});
}

static void idle_clients_neither_block_nor_pile_up(size_t said, int most_descriptors)
{
    enum { IDLE_CLIENTS = 100 };
    int before = count_entries("/proc/self/fd");
    int idle_clients[IDLE_CLIENTS];
    for (int i = 0; i < IDLE_CLIENTS; i++)
        idle_clients[i] = connect_and_say(recording.bytes[TO_SERVICE], said);
    check_reachable(&host, (tt_dial_options){.timeout = 8 * TT_SECOND});
    CHECK(count_entries("/proc/self/fd") - before - IDLE_CLIENTS <= most_descriptors);
    for (int i = 0; i < IDLE_CLIENTS; i++)
        close(idle_clients[i]);
}

static void a_replayed_client_is_denied(void)
{
    int end = connect_and_say(recording.bytes[TO_SERVICE], HELLO_BYTES + PROOF_BYTES);
    CHECK(read_until_closed(end) == HELLO_BYTES + TT_AUTH_HEADER_BYTES);
}

static int accept_a_dial(int *listener)
{
    int port;
    *listener = raw_listen(&port);
    call_start(&outcome,
               (tt_dial_options){loopback_contact(port, host.contact.service), .greeting = GREETING,
                                 .greeting_bytes = sizeof GREETING});
    int end = accept(*listener, NULL, NULL);
    CHECK(recv(end, (char[HELLO_BYTES]){0}, HELLO_BYTES, MSG_WAITALL) > 0);
    return end;
}

/* It answers the client's proof with an old service proof, or with that same proof. */
static void a_false_service_gets_no_greeting(bool reflects)
{
    int listener;
    int end = accept_a_dial(&listener);
    unsigned char proof[PROOF_BYTES];
    CHECK(write(end, recording.bytes[TO_CLIENT], HELLO_BYTES) > 0);
    CHECK(recv(end, proof, sizeof proof, MSG_WAITALL) == sizeof proof);
    memcpy(proof, recording.bytes[TO_CLIENT] + HELLO_BYTES,
           reflects ? TT_AUTH_HEADER_BYTES : PROOF_BYTES);
    CHECK(write(end, proof, sizeof proof) > 0);
    call_finish(&outcome, TT_DIAL_DENIED);
    CHECK(read_until_closed(end) == 0);
    close(listener);
}

static void another_program_is_a_refusal(void)
{
    int listener;
    int end = accept_a_dial(&listener);
    CHECK(write(end, "SSH-2.0\r\n", 9) == 9);
    call_finish(&outcome, TT_DIAL_REFUSED);
    CHECK_CONTAINS(outcome.message, "another program");
    close(end);
    close(listener);
}

static void a_dropped_connection_is_retried(void)
{
    int listener;
    close(accept_a_dial(&listener));
    await_descriptor(listener, POLLIN);
    CHECK(!call_is_done(&outcome));
    close(listener);
    call_finish(&outcome, TT_DIAL_REFUSED);
}

/* server_close checks that none of these led to a socket. */
static void every_byte_is_covered(int direction, size_t bytes)
{
    for (size_t at = 1; at <= bytes; at++) {
        static tap corrupter;
        corrupter = (tap){0};
        corrupter.damage_at[direction] = (long)at;
        tap_start(&corrupter, &host.contact);
        call_start(&outcome, (tt_dial_options){corrupter.contact});
        tap_finish(&corrupter);
        tt_dial_end(outcome.dial);
        CHECK(!outcome.socket || at > HELLO_BYTES + PROOF_BYTES);
        tt_socket_close(outcome.socket);
    }
}

static void tls_notices_damage(void)
{
    record_a_handshake(true);
    tap corrupter = {.damage_at = {(long)recording.lengths[TO_SERVICE] + 100}};
    tap_start(&corrupter, &host.contact);
    tt_socket *client =
        call_expect(&outcome, (tt_dial_options){corrupter.contact, .tls = true}, TT_DIAL_CONNECTED);
    tt_socket *accepted = server_take(&host, NULL);
    write_all(client, (char[1000]){0}, 1000);
    CHECK(read_to_end(accepted) == EBADMSG);
    tt_socket_close(client);
    tt_socket_close(accepted);
    tap_finish(&corrupter);
}

static void deny_with_logging(void)
{
    tt_log_set_level(TT_LOG_DEBUG);
    server_open(&host, (tt_service_options){0});
    call_expect(&outcome, (tt_dial_options){host.contact, {"a wrong secret"}}, TT_DIAL_DENIED);
    fputs(outcome.message, stderr);
    server_close(&host);
}

int main(void)
{
    const char *log = stderr_of(deny_with_logging);
    CHECK_CONTAINS(log, "its secret is wrong");
    CHECK(!strstr(log, "a wrong") && !strstr(log, "a test"));

    server_open(&host, (tt_service_options){0});
    record_a_handshake(false);
    malformed_input_gets_no_answer();
    idle_clients_neither_block_nor_pile_up(0, 0);
    idle_clients_neither_block_nor_pile_up(4, 8);
    idle_clients_neither_block_nor_pile_up(HELLO_BYTES, 64 + 8);
    int slow_client = connect_and_say(recording.bytes[TO_SERVICE], HELLO_BYTES);
    a_replayed_client_is_denied();
    a_false_service_gets_no_greeting(false);
    a_false_service_gets_no_greeting(true);
    another_program_is_a_refusal();
    a_dropped_connection_is_retried();
    every_byte_is_covered(TO_SERVICE, HELLO_BYTES + PROOF_BYTES + TT_AUTH_MAX_BYTES);
    every_byte_is_covered(TO_CLIENT, HELLO_BYTES + PROOF_BYTES);
    CHECK(read_until_closed(slow_client) == HELLO_BYTES);
    server_close(&host);

    server_open(&host, (tt_service_options){.tls = true});
    tls_notices_damage();
    server_close(&host);
    return 0;
}
