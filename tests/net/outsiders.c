/* Stray clients, replays and damaged handshakes get nothing, and cost a service nothing. */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/log.h"
#include "net/frame.h"
#include "net/tap.h"

#define INTRODUCTION_BYTES (TT_FRAME_HEADER_BYTES + sizeof(tt_introduction))
#define PROOF_BYTES (TT_FRAME_HEADER_BYTES + TT_SIGNATURE_BYTES)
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

/* Reads until the other end hangs up, and returns how much it had said. */
static size_t hear_out(int end)
{
    size_t total = 0;
    for (ssize_t got = 1; got > 0; total += (size_t)TT_MAX(got, 0)) {
        await_descriptor(end, POLLIN);
        got = read(end, (char[512]){0}, 512);
    }
    close(end);
    return total;
}

static void record_a_call(bool tls)
{
    recording = (tap){0};
    tap_start(&recording, &host.contact);
    tt_dial_options options = {recording.contact, .tls = tls, .greeting = GREETING,
                               .greeting_bytes = sizeof GREETING};
    tt_socket *caller = call_expect(&outcome, options, TT_DIAL_CONNECTED);
    write_all(caller, PAYLOAD, sizeof PAYLOAD);
    tt_socket *callee = server_take(&host, NULL);
    read_all(callee, (char[sizeof PAYLOAD]){0}, sizeof PAYLOAD);
    tt_socket_close(caller);
    tt_socket_close(callee);
    tap_finish(&recording);
    CHECK(!tap_saw(&recording, test_secret.bytes, 8));
    CHECK(tap_saw(&recording, GREETING, sizeof GREETING) == !tls);
    CHECK(tap_saw(&recording, PAYLOAD, sizeof PAYLOAD) == !tls);
}

static void junk_gets_no_answer(void)
{
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    CHECK(hear_out(connect_and_say(request, strlen(request))) == 0);
    unsigned char huge[64];
    memset(huge, 0xff, sizeof huge);
    memcpy(huge, recording.bytes[TO_SERVICE], TT_FRAME_HEADER_BYTES - 1);
    CHECK(hear_out(connect_and_say(huge, sizeof huge)) == 0);
    /* A greeting without the proofs before it. */
    CHECK(hear_out(connect_and_say(recording.bytes[TO_SERVICE] + INTRODUCTION_BYTES + PROOF_BYTES,
                                   TT_FRAME_MAX_BYTES)) == 0);
    for (size_t said = 0; said <= INTRODUCTION_BYTES; said += 4) {
        int end = connect_and_say(recording.bytes[TO_SERVICE], said);
        struct linger reset = {1, 0};
        CHECK(setsockopt(end, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0 && close(end) == 0);
    }
    check_reachable(&host, (tt_dial_options){0});
}

static void idlers_neither_block_nor_pile_up(size_t said, int most_descriptors)
{
    enum { IDLERS = 100 };
    int before = count_entries("/proc/self/fd");
    int idlers[IDLERS];
    for (int i = 0; i < IDLERS; i++)
        idlers[i] = connect_and_say(recording.bytes[TO_SERVICE], said);
    check_reachable(&host, (tt_dial_options){.timeout = 8 * TT_SECOND});
    CHECK(count_entries("/proc/self/fd") - before - IDLERS <= most_descriptors);
    for (int i = 0; i < IDLERS; i++)
        close(idlers[i]);
}

static void a_replayed_caller_is_denied(void)
{
    int end = connect_and_say(recording.bytes[TO_SERVICE], INTRODUCTION_BYTES + PROOF_BYTES);
    CHECK(hear_out(end) == INTRODUCTION_BYTES + TT_FRAME_HEADER_BYTES);
}

static int answer_a_call(int *listener)
{
    int port;
    *listener = raw_listen(&port);
    call_start(&outcome,
               (tt_dial_options){loopback_contact(port, host.contact.service), .greeting = GREETING,
                                 .greeting_bytes = sizeof GREETING});
    int end = accept(*listener, NULL, NULL);
    CHECK(recv(end, (char[INTRODUCTION_BYTES]){0}, INTRODUCTION_BYTES, MSG_WAITALL) > 0);
    return end;
}

/* It answers the caller's proof with an old counterproof, or with that same proof. */
static void an_impostor_hears_no_greeting(bool reflects)
{
    int listener;
    int end = answer_a_call(&listener);
    unsigned char proof[PROOF_BYTES];
    CHECK(write(end, recording.bytes[TO_CALLER], INTRODUCTION_BYTES) > 0);
    CHECK(recv(end, proof, sizeof proof, MSG_WAITALL) == sizeof proof);
    memcpy(proof, recording.bytes[TO_CALLER] + INTRODUCTION_BYTES,
           reflects ? TT_FRAME_HEADER_BYTES : PROOF_BYTES);
    CHECK(write(end, proof, sizeof proof) > 0);
    call_finish(&outcome, TT_DIAL_DENIED);
    CHECK(hear_out(end) == 0);
    close(listener);
}

static void another_program_is_nobody(void)
{
    int listener;
    int end = answer_a_call(&listener);
    CHECK(write(end, "SSH-2.0\r\n", 9) == 9);
    call_finish(&outcome, TT_DIAL_REFUSED);
    CHECK_CONTAINS(outcome.message, "another program");
    close(end);
    close(listener);
}

static void a_dropped_call_is_made_again(void)
{
    int listener;
    close(answer_a_call(&listener));
    await_descriptor(listener, POLLIN);
    CHECK(!call_is_done(&outcome));
    close(listener);
    call_finish(&outcome, TT_DIAL_REFUSED);
}

/* server_close checks that none of these led to a stream. */
static void every_byte_is_covered(int direction, size_t bytes)
{
    for (size_t at = 1; at <= bytes; at++) {
        static tap meddler;
        meddler = (tap){0};
        meddler.damage_at[direction] = (long)at;
        tap_start(&meddler, &host.contact);
        call_start(&outcome, (tt_dial_options){meddler.contact});
        tap_finish(&meddler);
        tt_dial_end(outcome.dial);
        CHECK(!outcome.stream || at > INTRODUCTION_BYTES + PROOF_BYTES);
        tt_socket_close(outcome.stream);
    }
}

static void tls_notices_damage(void)
{
    record_a_call(true);
    tap meddler = {.damage_at = {(long)recording.lengths[TO_SERVICE] + 100}};
    tap_start(&meddler, &host.contact);
    tt_socket *caller =
        call_expect(&outcome, (tt_dial_options){meddler.contact, .tls = true}, TT_DIAL_CONNECTED);
    tt_socket *callee = server_take(&host, NULL);
    write_all(caller, (char[1000]){0}, 1000);
    CHECK(read_to_end(callee) == EBADMSG);
    tt_socket_close(caller);
    tt_socket_close(callee);
    tap_finish(&meddler);
}

static void deny_aloud(void)
{
    tt_log_set_level(TT_LOG_DEBUG);
    server_open(&host, (tt_service_options){0});
    call_expect(&outcome, (tt_dial_options){host.contact, {"a wrong secret"}}, TT_DIAL_DENIED);
    fputs(outcome.message, stderr);
    server_close(&host);
}

int main(void)
{
    const char *log = stderr_of(deny_aloud);
    CHECK_CONTAINS(log, "its secret is wrong");
    CHECK(!strstr(log, "a wrong") && !strstr(log, "a test"));

    server_open(&host, (tt_service_options){0});
    record_a_call(false);
    junk_gets_no_answer();
    idlers_neither_block_nor_pile_up(0, 0);
    idlers_neither_block_nor_pile_up(4, 8);
    idlers_neither_block_nor_pile_up(INTRODUCTION_BYTES, 64 + 8);
    int laggard = connect_and_say(recording.bytes[TO_SERVICE], INTRODUCTION_BYTES);
    a_replayed_caller_is_denied();
    an_impostor_hears_no_greeting(false);
    an_impostor_hears_no_greeting(true);
    another_program_is_nobody();
    a_dropped_call_is_made_again();
    every_byte_is_covered(TO_SERVICE, INTRODUCTION_BYTES + PROOF_BYTES + TT_FRAME_MAX_BYTES);
    every_byte_is_covered(TO_CALLER, INTRODUCTION_BYTES + PROOF_BYTES);
    CHECK(hear_out(laggard) == INTRODUCTION_BYTES);
    server_close(&host);

    server_open(&host, (tt_service_options){.tls = true});
    tls_notices_damage();
    server_close(&host);
    return 0;
}
