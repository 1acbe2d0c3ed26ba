/* Each outcome of a dial, and the lifetimes of services, dials and the control thread. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "net/blocking.h"
#include "support/ranks.h"

static server host, other;
static call outcome;

static void services_share_a_port(void)
{
    server_open(&host, (tt_service_options){0});
    server_open(&other, (tt_service_options){.secret = {"another"}, .tls = true});
    CHECK(host.contact.port == other.contact.port && host.contact.service != other.contact.service);
    check_reachable(&host, (tt_dial_options){0});
    check_reachable(&other, (tt_dial_options){.secret = {"another"}, .tls = true});
    server_close(&other);
    call_expect(&outcome, (tt_dial_options){other.contact}, TT_DIAL_REFUSED);
    CHECK_CONTAINS(outcome.message, "not, or no longer, in this job");
    check_reachable(&host, (tt_dial_options){0});
    server_close(&host);
    call_expect(&outcome, (tt_dial_options){host.contact}, TT_DIAL_REFUSED);
    CHECK_CONTAINS(outcome.message, "tried 127.0.0.1:");
}

static void a_wrong_secret_is_denied(void)
{
    server_open(&host, (tt_service_options){0});
    call_expect(&outcome, (tt_dial_options){host.contact, {"wrong"}, .waits_for_service = true},
                TT_DIAL_DENIED);
    CHECK_CONTAINS(outcome.message, "another secret");
    server_close(&host);
}

static void both_ends_learn_that_tls_differs(bool tls)
{
    server_open(&host, (tt_service_options){.tls = tls});
    call_expect(&outcome,
                (tt_dial_options){host.contact, .tls = !tls, .greeting = "me", .greeting_bytes = 2},
                TT_DIAL_MISMATCH);
    CHECK_CONTAINS(outcome.message, tls ? "TUTTI_TLS is 1 at 127" : "TUTTI_TLS is 0 at 127");
    const char *heard = server_await_mismatch(&host);
    CHECK_CONTAINS(heard, tls ? "me: TUTTI_TLS is 0" : "me: TUTTI_TLS is 1");
    server_close(&host);
}

static void silence_is_no_refusal(void)
{
    int port;
    int listener = raw_listen(&port);
    tt_dial_options options = {loopback_contact(port, 1), .timeout = 300 * TT_MILLISECOND};
    call_expect(&outcome, options, TT_DIAL_SILENT);
    CHECK_CONTAINS(outcome.message, "no answer");
    close(listener);
    call_expect(&outcome, (tt_dial_options){0}, TT_DIAL_SILENT);
    CHECK_CONTAINS(outcome.message, "no address");
}

static void a_dial_can_wait_for_its_service(void)
{
    server_open(&other, (tt_service_options){0});
    int port = other.contact.port;
    tt_contact contact;
    CHECK_OK(tt_contact_resolve(" localhost ", port, 77, &contact));
    call_expect(&outcome,
                (tt_dial_options){contact, .waits_for_service = true, .timeout = TT_SECOND},
                TT_DIAL_REFUSED);
    call_start(&outcome, (tt_dial_options){contact, .waits_for_service = true});
    char text[256] = "";
    for (; !strstr(text, "in this job"); pause_for(TT_MILLISECOND))
        tt_dial_describe(outcome.dial, text, sizeof text);
    server_open(&host, (tt_service_options){.name = 77, .port = port});
    tt_socket_close(call_finish(&outcome, TT_DIAL_CONNECTED));
    tt_socket_close(server_take(&host, NULL));
    server_close(&host);
    server_close(&other);
}

static void taken_ports_and_names_are_reported(void)
{
    tt_service *service;
    tt_contact contact;
    tt_service_options options = {.name = 5};
    int listener = raw_listen(&options.port);
    CHECK_STATUS(tt_service_open(&options, &service, &contact), TUTTI_ERR_SYSTEM);
    CHECK(errno == EADDRINUSE);
    CHECK_CONTAINS(tutti_last_error(), "cannot listen on port");
    close(listener);
    server_open(&host, (tt_service_options){.name = 5});
    options.port = 0;
    CHECK_STATUS(tt_service_open(&options, &service, &contact), TUTTI_ERR_SYSTEM);
    CHECK(errno == EADDRINUSE);
    options.port = 65536;
    CHECK_STATUS(tt_service_open(&options, &service, &contact), TUTTI_ERR_ARGUMENT);
    server_close(&host);
}

static void many_clients_connect(bool tls)
{
    enum { CLIENTS = 100 }; /* more than a port takes on at once */
    static call calls[CLIENTS];
    server_open(&host, (tt_service_options){.tls = tls});
    for (int i = 0; i < CLIENTS; i++)
        call_start(&calls[i], (tt_dial_options){host.contact, .tls = tls, .greeting = &i,
                                                .greeting_bytes = sizeof i});
    bool seen[CLIENTS] = {false};
    for (int i = 0; i < CLIENTS; i++) {
        int greeting[TT_GREETING_BYTES / sizeof(int)];
        tt_socket_close(call_finish(&calls[i], TT_DIAL_CONNECTED));
        tt_socket_close(server_take(&host, greeting));
        CHECK(!seen[greeting[0]]);
        seen[greeting[0]] = true;
    }
    server_close(&host);
}

typedef struct {
    tt_service *service;
    tt_dial *dial;
    atomic_int ended;
} one_dial;

static void accept_once(void *context, tt_socket *socket, const void *greeting)
{
    (void)greeting;
    one_dial *self = context;
    tt_socket_close(socket);
    tt_service_close(self->service);
    self->ended++;
}

static void end_own_dial(void *context, const tt_dial_result *result)
{
    one_dial *self = context;
    CHECK(result->outcome == TT_DIAL_CONNECTED);
    tt_socket_close(result->socket);
    tt_dial_end(self->dial);
    self->ended++;
}

static void callbacks_may_end_their_owners(void)
{
    one_dial self = {0};
    tt_dial_options dial = {.done = end_own_dial, .context = &self};
    CHECK_OK(tt_service_open(&(tt_service_options){.accepted = accept_once, .context = &self},
                             &self.service, &dial.contact));
    CHECK_OK(tt_dial_start(&dial, &self.dial));
    while (self.ended < 2)
        pause_for(TT_MILLISECOND);
}

/* Under a sanitizer, a callback that came after its owner's end would touch freed memory. */
static void count_socket(void *context, tt_socket *socket, const void *greeting)
{
    (void)greeting;
    pause_for(100 * TT_MICROSECOND);
    ++*(int *)context;
    tt_socket_close(socket);
}

static void count_result(void *context, const tt_dial_result *result)
{
    count_socket(context, result->socket, NULL);
}

static void *end_at_any_moment(void *unused)
{
    for (int round = 0; round < 200; round++) {
        int *counts[2] = {calloc(1, sizeof(int)), calloc(1, sizeof(int))};
        CHECK(counts[0] && counts[1]);
        tt_service *service;
        tt_dial *dial;
        tt_dial_options options = {.done = count_result, .context = counts[1]};
        CHECK_OK(
            tt_service_open(&(tt_service_options){.accepted = count_socket, .context = counts[0]},
                            &service, &options.contact));
        CHECK_OK(tt_dial_start(&options, &dial));
        pause_for(round * 5 * TT_MICROSECOND);
        tt_service_close(service);
        CHECK(*counts[0] <= 1);
        free(counts[0]);
        tt_dial_end(dial);
        CHECK(*counts[1] <= 1);
        free(counts[1]);
    }
    return unused;
}

static void ends_race_with_callbacks(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, end_at_any_moment, NULL) == 0);
    end_at_any_moment(NULL);
    CHECK(pthread_join(thread, NULL) == 0);
}

static void dial_from_child(void)
{
    tt_socket *socket = call_expect(&outcome, (tt_dial_options){host.contact}, TT_DIAL_CONNECTED);
    server_open(&other, (tt_service_options){0});
    CHECK(other.contact.port != host.contact.port);
    check_reachable(&other, (tt_dial_options){0});
    server_close(&other);
    tt_socket_close(socket);
}

static void a_child_starts_afresh(void)
{
    server_open(&host, (tt_service_options){0});
    check_reachable(&host, (tt_dial_options){0});
    stderr_of(dial_from_child);
    tt_socket_close(server_take(&host, NULL));
    check_reachable(&host, (tt_dial_options){0});
    server_close(&host);
}

static void time_spent_stopped_does_not_count(void)
{
    int port;
    int listener = raw_listen(&port);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        call_start(&outcome,
                   (tt_dial_options){loopback_contact(port, 1), .timeout = 2 * TT_SECOND});
        CHECK(accept(listener, NULL, NULL) >= 0);
        pause_for(100 * TT_MILLISECOND);
        CHECK(raise(SIGSTOP) == 0);
        pause_for(100 * TT_MILLISECOND);
        CHECK(!call_is_done(&outcome));
        call_finish(&outcome, TT_DIAL_SILENT);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    pause_for(2200 * TT_MILLISECOND);
    CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, 0) == child && status == 0);
    close(listener);
}

/* Raises the limit one by one until a service opens, and then until a dial gets its socket. */
static void descriptors_run_out(void)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    rlim_t usual = limit.rlim_cur;
    tt_service *service;
    tt_dial_options options = {0};
    tt_service_options wanted = {.secret = test_secret};
    for (limit.rlim_cur = 3;; limit.rlim_cur++) {
        CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
        if (tt_service_open(&wanted, &service, &options.contact) == TUTTI_OK)
            break;
        CHECK_CONTAINS(tutti_last_error(), "ulimit -n");
    }
    limit.rlim_cur++;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    options.timeout = 500 * TT_MILLISECOND;
    call_expect(&outcome, options, TT_DIAL_SILENT);
    limit.rlim_cur = usual;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    options = (tt_dial_options){options.contact, {"wrong"}};
    call_expect(&outcome, options, TT_DIAL_DENIED);
    tt_service_close(service);
}

static void await_count(const char *folder, int count)
{
    for (int64_t deadline = tt_now() + TEST_DEADLINE; count_entries(folder) > count;) {
        CHECK(tt_now() < deadline);
        pause_for(TT_MILLISECOND);
    }
}

/* ThreadSanitizer would end a child that starts a thread. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "die_after_fork=0";
}

int main(void)
{
    int descriptors = count_entries("/proc/self/fd");
    services_share_a_port();
    int threads = UNDER_SANITIZER ? count_entries("/proc/self/task") : 1;
    a_wrong_secret_is_denied();
    silence_is_no_refusal();
    a_dial_can_wait_for_its_service();
    taken_ports_and_names_are_reported();
    for (int tls = 0; tls < 2; tls++) {
        both_ends_learn_that_tls_differs(tls);
        many_clients_connect(tls);
    }
    time_spent_stopped_does_not_count();
    /* Sanitizers need descriptors of their own, and cannot follow a child whose new thread
     * gets the stack of one of its parent's. */
    if (!UNDER_SANITIZER) {
        const char *log = stderr_of(descriptors_run_out);
        CHECK_CONTAINS(log, "cannot accept connections on port");
        a_child_starts_afresh();
    }
    ends_race_with_callbacks();
    callbacks_may_end_their_owners();
    await_count("/proc/self/task", threads);
    CHECK(count_entries("/proc/self/fd") == descriptors);
    return 0;
}
