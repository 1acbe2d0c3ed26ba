/* A job's ports reveal nothing to an unauthenticated process, and its traffic and log do not reveal
 * the secret. Each job here has two ranks, on hosts 0 and 1. The third process is the outsider, on
 * host 2. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>

#include "bootstrap/handle.h"
#include "net/auth_message.h"
#include "support/capture.h"
#include "support/host_jobs.h"

#define OUTSIDER 2
#define MAX_PORTS 8
#define IDLERS 100
#define SECRET "what only the ranks of this job know"
#define PAYLOAD "gradients that are nobody else's business"

/* A challenge, and then a denial. */
#define MOST_ANSWERED (2 * TT_AUTH_HEADER_BYTES + sizeof(tt_auth_hello))

enum { READY, JOINED, DONE };

static const char magic[] = "\x89tutti\n";

static int connect_and_send(struct sockaddr_in to, const void *bytes, size_t count)
{
    int end = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(end >= 0);
    if (connect(end, (struct sockaddr *)&to, sizeof to) != 0) {
        close(end);
        return -1;
    }
    send(end, bytes, count, MSG_NOSIGNAL);
    return end;
}

/* Returns how many bytes the other end sends before it closes. */
static size_t read_until_closed(int end)
{
    size_t total = 0;
    for (ssize_t got = 1; end >= 0 && got > 0; total += (size_t)TT_MAX(got, 0)) {
        CHECK(poll(&(struct pollfd){end, POLLIN}, 1, 30000) == 1);
        got = read(end, (char[512]){0}, 512);
    }
    close(end);
    return total;
}

/* The idle connections last as long as the process. */
static void send_junk(struct sockaddr_in to)
{
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    CHECK(read_until_closed(connect_and_send(to, request, strlen(request))) == 0);
    unsigned char oversized[4096];
    memset(oversized, 0xff, sizeof oversized);
    CHECK(read_until_closed(connect_and_send(to, oversized, sizeof oversized)) == 0);
    memcpy(oversized, magic, sizeof magic - 1);
    oversized[sizeof magic - 1] = TT_AUTH_HELLO;
    CHECK(read_until_closed(connect_and_send(to, oversized, sizeof oversized)) <=
          TT_AUTH_HEADER_BYTES);
    int end = connect_and_send(to, magic, 4);
    CHECK(setsockopt(end, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) ==
          0);
    close(end);
    for (size_t i = 0; i < IDLERS; i++)
        CHECK(connect_and_send(to, magic, i % 2 * 4) >= 0);
}

static void send_junk_to_host(int host)
{
    int ports[MAX_PORTS];
    hosts_enter(host);
    int count = job_open_ports(ports, MAX_PORTS);
    CHECK(count > 0);
    hosts_enter(OUTSIDER);
    for (int i = 0; i < count; i++)
        send_junk((struct sockaddr_in){
            AF_INET, htons((uint16_t)ports[i]), {inet_addr(hosts_address(host))}});
}

/* Stray clients connect while rank 0 waits for rank 1, and again before the ranks' first message.
 */
static void stray_clients(const rank_context *self)
{
    if (self->rank == OUTSIDER) {
        job_id(self);
        send_junk_to_host(0);
        job_raise_flag(self, READY);
        job_wait_flag(self, JOINED, 2);
        send_junk_to_host(0);
        send_junk_to_host(1);
        job_raise_flag(self, READY);
        job_wait_flag(self, DONE, 2);
        return;
    }
    if (self->rank == 1)
        job_wait_flag(self, READY, 1);
    tutti_comm *comm = job_join_by_id(self, self->rank, 2);
    job_raise_flag(self, JOINED);
    job_wait_flag(self, READY, 2);
    tutti_comm *part;
    CHECK_OK(tutti_split(comm, 0, 0, &part, NULL));
    job_finish(part);
    job_finish(comm);
    job_raise_flag(self, DONE);
}

static void fail_to_join(const char *words)
{
    hosts_enter(OUTSIDER);
    job_set_place(1, 2, hosts_address(0));
    tutti_comm *comm;
    CHECK(tutti_init(&comm, NULL) != TUTTI_OK);
    CHECK_CONTAINS(tutti_last_error(), words);
    CHECK_OK(tutti_destroy(comm));
}

/* The outsider claims rank 1 before the real one does. */
static void wrong_secret(const rank_context *self)
{
    if (self->rank == OUTSIDER) {
        set_setting("TUTTI_SECRET", "a guess");
        fail_to_join("secret");
        job_raise_flag(self, READY);
        return;
    }
    if (self->rank == 1)
        job_wait_flag(self, READY, 1);
    job_finish(job_join_by_name(self->rank, self->rank, 2, hosts_address(0)));
}

/* The job was restarted with the same name and secret, but one of its old ranks lived on. */
static void rank_of_an_earlier_job(const rank_context *self)
{
    if (self->rank == OUTSIDER) {
        job_wait_flag(self, JOINED, 2);
        set_setting("TUTTI_TIMEOUT", "1");
        fail_to_join("");
        job_raise_flag(self, READY);
        return;
    }
    tutti_comm *comm = job_join_by_name(self->rank, self->rank, 2, hosts_address(0));
    job_raise_flag(self, JOINED);
    job_wait_flag(self, READY, 1);
    job_finish(comm);
}

/* The earlier job's id has the very port of the present job's bootstrap root. */
static void id_of_an_earlier_job(const rank_context *self)
{
    tutti_id *earlier = (tutti_id *)job_shared(self) + 1;
    tutti_comm *comm;
    hosts_enter(self->rank);
    if (self->rank == 0)
        CHECK_OK(tutti_id_create(earlier));
    job_id(self);
    if (self->rank != OUTSIDER) {
        CHECK_OK(tutti_init_rank(&comm, earlier, self->rank, 2, NULL));
        job_finish(comm);
        job_raise_flag(self, DONE);
        if (self->rank == 1)
            job_wait_flag(self, READY, 1);
        job_finish(job_join_by_id(self, self->rank, 2));
        return;
    }
    job_wait_flag(self, DONE, 2);
    set_setting("TUTTI_TIMEOUT", "1");
    CHECK(tutti_init_rank(&comm, earlier, 1, 2, NULL) != TUTTI_OK);
    CHECK_OK(tutti_destroy(comm));
    job_raise_flag(self, READY);
}

static tt_secret secret_of(const tutti_id *id)
{
    tt_bootstrap_handle bootstrap_handle;
    CHECK_OK(tt_handle_from_id(id, &bootstrap_handle));
    return bootstrap_handle.secret;
}

static void replay(const capture *traffic)
{
    hosts_enter(OUTSIDER);
    int challenged = 0;
    for (const flow *call = traffic->flows; call < traffic->flows + traffic->count; call++)
        if (call->from_caller) {
            size_t answered =
                read_until_closed(connect_and_send(call->to, call->bytes, call->length));
            CHECK(answered <= MOST_ANSWERED);
            challenged += answered > TT_AUTH_HEADER_BYTES;
        }
    CHECK(challenged > 0);
}

static void eavesdrop(const rank_context *self, bool tls)
{
    static capture traffic;
    capture_start(&traffic, 1);
    job_raise_flag(self, READY);
    while (job_flag(self, JOINED) < 2)
        capture_collect(&traffic);
    capture_collect(&traffic);
    tt_secret secret = secret_of(job_id(self));
    CHECK(!capture_saw(&traffic, secret.bytes, 8) && !capture_saw(&traffic, secret.bytes + 8, 8));
    CHECK(!capture_saw(&traffic, SECRET, 8));
    CHECK(capture_saw(&traffic, PAYLOAD, sizeof PAYLOAD) == !tls);
    replay(&traffic);
    job_raise_flag(self, READY);
}

static void check_log(const char *log, tt_secret secret)
{
    char hex[16];
    snprintf(hex, sizeof hex, "%02x%02x%02x%02x%02x", secret.bytes[0], secret.bytes[1],
             secret.bytes[2], secret.bytes[3], secret.bytes[4]);
    CHECK(*log && !strcasestr(log, hex) && !strstr(log, SECRET));
}

static void traffic_and_log(const rank_context *self)
{
    bool tls = job_argument(self);
    if (self->rank == OUTSIDER) {
        eavesdrop(self, tls);
        return;
    }
    set_setting("TUTTI_TLS", tls ? "1" : "0");
    set_setting("TUTTI_IFACE", "10.77.0.0/24");
    set_setting("TUTTI_LOG", "debug");
    job_wait_flag(self, READY, 1);
    log_capture();
    tutti_comm *comms[] = {job_join_by_id(self, self->rank, 2),
                           job_join_by_name(self->rank, self->rank, 2, hosts_address(0))};
    check_log(log_release(), secret_of(job_id(self)));
    for (int root = 0; root < 2; root++) {
        char text[sizeof PAYLOAD];
        CHECK_OK(
            tutti_broadcast(comms[root], PAYLOAD, text, sizeof text, TUTTI_U8, root, TUTTI_HOST));
        CHECK(strcmp(text, PAYLOAD) == 0);
    }
    job_raise_flag(self, JOINED);
    log_capture();
    job_wait_flag(self, READY, 2);
    job_finish(comms[0]);
    job_finish(comms[1]);
    CHECK(!strstr(log_release(), SECRET));
}

static void tls_on_one_side(const rank_context *self)
{
    hosts_enter(self->rank);
    job_set_place(self->rank, 2, hosts_address(0));
    set_setting("TUTTI_TLS", self->rank == job_argument(self) ? "1" : "0");
    tutti_comm *comm;
    CHECK_STATUS(tutti_init(&comm, NULL), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_TLS");
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    hosts_create(3);
    set_setting("TUTTI_SECRET", SECRET);
    RUN_JOB(stray_clients, 3);
    RUN_JOB(wrong_secret, 3);
    RUN_JOB(rank_of_an_earlier_job, 3);
    RUN_JOB(id_of_an_earlier_job, 3);
    for (int variant = 0; variant < 2; variant++) {
        RUN_JOB(traffic_and_log, 3, .argument = variant);
        RUN_JOB(tls_on_one_side, 2, .argument = variant);
    }
    return 0;
}
