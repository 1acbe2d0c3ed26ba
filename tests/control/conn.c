/* Control connections that share a socket. */
#include "control/conn.h"

#include <sys/socket.h>

#include "support/check.h"
#include "support/resets.h"

#define TIMEOUT (60 * TT_SECOND)

typedef struct {
    tt_endpoint endpoint;
    tt_contact contact;
    int connected;
    int received;
    int ended;
    uint64_t message; /* the last */
    bool counts;      /* each connection's messages must be 0, 1, 2, ... */
    bool loses_answers;
    int ended_in_order;
    tt_dial_outcome outcome; /* of the last connection that ended */
} test_endpoint;

static void code(tt_codec *codec, void *message)
{
    tt_code_bytes(codec, message, sizeof(uint64_t));
}

static void on_connected(tt_endpoint *endpoint, tt_conn *conn)
{
    test_endpoint *self = (test_endpoint *)endpoint;
    self->connected++;
    if (self->loses_answers) {
        tt_mux *replies = tt_mux_route_reply(conn->mux, &(tt_mux_header){0});
        CHECK(tt_mux_backlog(replies) > 0);
        replies->queued = replies->sent;
    }
    tt_loop_notify(&tt_control_loop);
}

static bool on_received(tt_endpoint *endpoint, tt_conn *conn, const unsigned char *bytes,
                        size_t length)
{
    test_endpoint *self = (test_endpoint *)endpoint;
    self->received++;
    tt_loop_notify(&tt_control_loop);
    CHECK(tt_decode(code, bytes, length, 1, &self->message));
    CHECK(!self->counts || self->message == (uint64_t)conn->role++);
    return true;
}

static void on_ended(tt_endpoint *endpoint, tt_conn *conn, tt_dial_outcome outcome, const char *why)
{
    (void)why;
    test_endpoint *self = (test_endpoint *)endpoint;
    self->ended++;
    self->ended_in_order += conn->ended_in_order;
    self->outcome = outcome;
    tt_loop_notify(&tt_control_loop);
}

static void await(const int *counter, int count)
{
    for (int64_t until = tt_now() + TIMEOUT; *counter < count;)
        CHECK(tt_loop_wait(&tt_control_loop, until));
}

static void start(test_endpoint *self, const char *secret, bool tls)
{
    static const tt_endpoint_ops ops = {code, on_connected, on_received, on_ended};
    *self =
        (test_endpoint){{&ops, {tt_secret_from_text(secret), .loopback_only = true, .tls = tls}}};
    CHECK_OK(tt_endpoint_listen(&self->endpoint, 0, 0, &self->contact));
}

static tt_conn *dial(test_endpoint *from, const test_endpoint *to)
{
    tt_conn *conn = tt_conn_dial(&from->endpoint, &to->contact, (tt_greeting){0}, TIMEOUT, true);
    CHECK(conn);
    return conn;
}

static void check_delivery(tt_conn *conn, test_endpoint *to, uint64_t message)
{
    tt_conn_send(conn, &message);
    await(&to->received, to->received + 1);
    CHECK(to->message == message);
}

/* A socket that was dialled with one endpoint's secret gives no access to another endpoint. */
static void secrets_stay_apart(bool tls)
{
    test_endpoint first_caller, first, second_caller, second;
    tt_loop_lock(&tt_control_loop);
    start(&first_caller, "the first job's secret", tls);
    start(&first, "the first job's secret", tls);
    start(&second_caller, "the second job's secret", tls);
    start(&second, "the second job's secret", tls);
    tt_conn *to_first = dial(&first_caller, &first);
    await(&first_caller.connected, 1);

    /* The shared socket refuses it, and so does the new one that is dialled to confirm that. */
    tt_conn *intruder = dial(&first_caller, &second);
    CHECK(intruder->is_shared && tt_mux_find(&second.contact, tls) == to_first->mux);
    await(&first_caller.ended, 1);
    CHECK(first_caller.outcome == TT_DIAL_DENIED && second.connected == 0);

    tt_conn *to_second = dial(&second_caller, &second);
    await(&second_caller.connected, 1);
    CHECK(to_second->mux == to_first->mux);
    check_delivery(to_first, &first, 1);
    check_delivery(to_second, &second, 2);

    tt_conn_close(to_first);
    await(&first.ended, 1);
    check_delivery(to_second, &second, 3);
    CHECK(first.received == 1 && second.received == 2 && second.ended == 0);

    tt_endpoint_end(&first_caller.endpoint);
    tt_endpoint_end(&second_caller.endpoint);
    tt_endpoint_end(&first.endpoint);
    tt_endpoint_end(&second.endpoint);
    tt_loop_unlock(&tt_control_loop);
}

/* The socket that carries replies breaks, as the first sign of a death would. */
static void a_reply_waits_for_a_dying_caller(void)
{
    test_endpoint caller, callee;
    tt_loop_lock(&tt_control_loop);
    start(&caller, "a secret", false);
    start(&callee, "a secret", false);
    tt_conn *first = dial(&caller, &callee);
    await(&caller.connected, 1);
    dial(&caller, &callee);
    await(&caller.connected, 2);
    tt_conn *accepted = callee.endpoint.conns;
    tt_mux *mux = accepted->mux;
    first->mux->reusable = false;
    tt_conn *reverse = dial(&caller, &callee);
    await(&caller.connected, 3);

    int64_t broken_at = tt_now();
    CHECK(shutdown(tt_socket_descriptor(reverse->mux->socket), SHUT_RDWR) == 0);
    await(&caller.ended, 1);
    CHECK(mux->held_until > broken_at);
    tt_conn_close(accepted);
    CHECK(tt_mux_backlog(mux) > 0 || tt_now() >= mux->held_until);
    await(&caller.ended, 2);
    CHECK(tt_now() >= mux->held_until);
    check_delivery(first, &callee, 1);

    tt_endpoint_end(&caller.endpoint);
    tt_endpoint_end(&callee.endpoint);
    tt_loop_unlock(&tt_control_loop);
}

/* As when the socket that carries replies is closed at the caller's end in that moment. */
static void a_lost_answer_is_repeated(void)
{
    test_endpoint caller, callee, late;
    tt_loop_lock(&tt_control_loop);
    start(&caller, "a secret", false);
    start(&callee, "a secret", false);
    start(&late, "a secret", false);
    tt_endpoint_hold(&late.endpoint, true);
    dial(&caller, &callee);
    await(&caller.connected, 1);
    tt_conn *held = dial(&caller, &late);
    for (int64_t until = tt_now() + TIMEOUT; !held->is_held;) {
        CHECK(tt_now() < until);
        tt_loop_wait(&tt_control_loop, tt_now() + TT_MILLISECOND);
    }

    late.loses_answers = true;
    tt_endpoint_hold(&late.endpoint, false);
    await(&caller.connected, 2);
    check_delivery(held, &late, 1);
    CHECK(late.connected == 1);

    /* An answer that is given at once needs no new socket either. */
    tt_conn *prompt = dial(&caller, &late);
    await(&caller.connected, 3);
    CHECK(prompt->mux == held->mux && late.connected == 2);

    tt_endpoint_end(&caller.endpoint);
    tt_endpoint_end(&callee.endpoint);
    tt_endpoint_end(&late.endpoint);
    tt_loop_unlock(&tt_control_loop);
}

static void pause_for(int64_t time)
{
    for (int64_t until = tt_now() + time; tt_loop_wait(&tt_control_loop, until);)
        continue;
}

/* Several connections on one socket, and one that carries messages both ways. Resets also hit the
 * dials, and the closing of the sockets. */
static void messages_survive_resets(bool tls)
{
    enum { CONNS = 9, ROUNDS = 300, BURST = 5 };
    test_endpoint caller, callee;
    tt_loop_lock(&tt_control_loop);
    start(&caller, "a secret", tls);
    start(&callee, "a secret", tls);
    caller.counts = callee.counts = true;
    tt_conn *conns[CONNS];
    for (int i = 0; i < CONNS - 1; i++) {
        conns[i] = tt_conn_dial(&caller.endpoint, &callee.contact, (tt_greeting){0}, 0, i < 7);
        await(&caller.connected, i + 1);
    }
    conns[CONNS - 1] = callee.endpoint.conns;

    uint64_t random = 1;
    resets_start_easing(1, 1000, 30);
    for (uint64_t message = 0; message < ROUNDS * BURST; message++) {
        for (int i = 0; i < CONNS; i++)
            tt_conn_send(conns[i], &message);
        if (message % BURST != 0)
            continue;
        tt_conn_flush(conns[message % CONNS]);
        resets_some(&random, 10);
        pause_for(TT_MILLISECOND);
    }
    CHECK(conns[0]->mux == conns[6]->mux && caller.ended == 0 && callee.ended == 0);
    await(&caller.received, ROUNDS * BURST);
    for (int i = 0; i < CONNS - 1; i++)
        tt_conn_close(conns[i]);
    await(&callee.ended, CONNS - 1);
    CHECK(resets_stop() > 0);
    CHECK(callee.received == (CONNS - 1) * ROUNDS * BURST && callee.ended_in_order == CONNS - 1);
    CHECK(caller.received == ROUNDS * BURST);

    tt_endpoint_end(&caller.endpoint);
    tt_endpoint_end(&callee.endpoint);
    tt_loop_unlock(&tt_control_loop);
}

/* The room for resending is bounded, and a gap ends the connection, but not in good order. */
static void only_the_newest_bytes_are_kept(void)
{
    test_endpoint caller, callee;
    tt_loop_lock(&tt_control_loop);
    start(&caller, "a secret", false);
    start(&callee, "a secret", false);
    callee.counts = true;
    tt_conn *conn = dial(&caller, &callee);
    await(&caller.connected, 1);
    tt_conn_keep_alive(conn, TT_SECOND);
    for (uint64_t message = 0; message < 50000; message++) {
        tt_conn_send(conn, &message);
        if (message % 500 == 0)
            await(&callee.received, (int)message + 1);
        if (message % 5000 == 100) {
            tt_conn_flush(conn);
            resets_all();
        }
    }
    await(&callee.received, 50000);
    CHECK(conn->mux->out.capacity <= 8 * TT_RESUME_BYTES && conn->mux->resume.discarded > 0);

    callee.endpoint.conns->mux->resume.own.received = 0;
    CHECK(resets_all() > 0);
    await(&caller.ended, 1);
    CHECK(callee.received == 50000 && caller.ended_in_order + callee.ended_in_order == 0);

    tt_endpoint_end(&caller.endpoint);
    tt_endpoint_end(&callee.endpoint);
    tt_loop_unlock(&tt_control_loop);
}

int main(void)
{
    messages_survive_resets(false);
    messages_survive_resets(true);
    only_the_newest_bytes_are_kept();
    secrets_stay_apart(false);
    secrets_stay_apart(true);
    a_reply_waits_for_a_dying_caller();
    a_lost_answer_is_repeated();
    return 0;
}
