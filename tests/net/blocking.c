#include "net/blocking.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/system.h"
#include "net/ip.h"

const tt_secret test_secret = {"a test's secret"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_condition changed;

TT_AT_LOAD static void init_changed(void)
{
    tt_condition_init(&changed);
}

#define AWAIT_LOCKED(condition)                                                                    \
    do {                                                                                           \
        int64_t deadline_ = tt_now() + TEST_DEADLINE;                                              \
        pthread_mutex_lock(&lock);                                                                 \
        while (!(condition))                                                                       \
            if (!tt_condition_wait_until(&changed, &lock, deadline_))                              \
                FAIL("still waiting for %s", #condition);                                          \
    } while (0)

static void announce_and_unlock(void)
{
    pthread_cond_broadcast(&changed.base);
    pthread_mutex_unlock(&lock);
}

static tt_secret or_test_secret(tt_secret secret)
{
    return memcmp(&secret, &(tt_secret){{0}}, sizeof secret) == 0 ? test_secret : secret;
}

static void on_accepted(void *context, tt_socket *socket, const void *greeting)
{
    server *self = context;
    pthread_mutex_lock(&lock);
    CHECK(self->accepted - self->taken < SERVER_SOCKETS);
    memcpy(self->greetings[self->accepted % SERVER_SOCKETS], greeting, TT_GREETING_BYTES);
    self->sockets[self->accepted++ % SERVER_SOCKETS] = socket;
    announce_and_unlock();
}

static void on_mismatched(void *context, const char *message, const void *greeting)
{
    server *self = context;
    pthread_mutex_lock(&lock);
    snprintf(self->mismatch, sizeof self->mismatch, "%.64s: %s", (const char *)greeting, message);
    self->mismatches++;
    announce_and_unlock();
}

void server_open(server *self, tt_service_options options)
{
    memset(self, 0, sizeof *self);
    options.secret = or_test_secret(options.secret);
    options.accepted = on_accepted;
    options.mismatched = on_mismatched;
    options.context = self;
    CHECK_OK(tt_service_open(&options, &self->service, &self->contact));
}

tt_socket *server_take(server *self, void *greeting)
{
    AWAIT_LOCKED(self->accepted > self->taken);
    int at = self->taken++ % SERVER_SOCKETS;
    if (greeting)
        memcpy(greeting, self->greetings[at], TT_GREETING_BYTES);
    pthread_mutex_unlock(&lock);
    return self->sockets[at];
}

const char *server_await_mismatch(server *self)
{
    AWAIT_LOCKED(self->mismatches > 0);
    self->mismatches--;
    pthread_mutex_unlock(&lock);
    return self->mismatch;
}

void server_close(server *self)
{
    tt_service_close(self->service);
    CHECK(self->accepted == self->taken && self->mismatches == 0);
}

static void on_done(void *context, const tt_dial_result *result)
{
    call *self = context;
    pthread_mutex_lock(&lock);
    CHECK(!self->done);
    self->done = true;
    self->outcome = result->outcome;
    self->socket = result->socket;
    snprintf(self->message, sizeof self->message, "%s", result->message);
    announce_and_unlock();
}

void call_start(call *self, tt_dial_options options)
{
    *self = (call){0};
    options.secret = or_test_secret(options.secret);
    options.done = on_done;
    options.context = self;
    CHECK_OK(tt_dial_start(&options, &self->dial));
}

bool call_is_done(call *self)
{
    pthread_mutex_lock(&lock);
    bool done = self->done;
    pthread_mutex_unlock(&lock);
    return done;
}

tt_socket *call_finish(call *self, tt_dial_outcome expected)
{
    AWAIT_LOCKED(self->done);
    pthread_mutex_unlock(&lock);
    tt_dial_end(self->dial);
    if (self->outcome != expected)
        FAIL("the outcome is %d, not %d: %s", self->outcome, expected, self->message);
    CHECK((self->socket != NULL) == (expected == TT_DIAL_CONNECTED));
    return self->socket;
}

tt_socket *call_expect(call *self, tt_dial_options options, tt_dial_outcome expected)
{
    call_start(self, options);
    return call_finish(self, expected);
}

void check_reachable(server *self, tt_dial_options options)
{
    if (options.contact.port == 0)
        options.contact = self->contact;
    tt_socket *ends[2];
    ends[0] = call_expect(&(call){0}, options, TT_DIAL_CONNECTED);
    ends[1] = server_take(self, NULL);
    for (int from = 0; from < 2; from++) {
        char byte = 0;
        write_all(ends[from], "x", 1);
        read_all(ends[!from], &byte, 1);
        CHECK(byte == 'x');
    }
    tt_socket_close(ends[0]);
    tt_socket_close(ends[1]);
}

void await_descriptor(int descriptor, short events)
{
    int ready;
    do
        ready = poll(&(struct pollfd){descriptor, events}, 1, TEST_DEADLINE / TT_MILLISECOND);
    while (ready < 0 && errno == EINTR);
    CHECK(ready == 1);
}

void write_all(tt_socket *socket, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        await_descriptor(tt_socket_descriptor(socket), POLLOUT);
        ssize_t sent =
            tt_socket_write(socket, &(struct iovec){(char *)bytes + done, count - done}, 1);
        CHECK(sent >= 0);
        done += (size_t)sent;
    }
}

static ssize_t read_some(tt_socket *socket, void *bytes, size_t count)
{
    if (!tt_socket_has_buffered(socket))
        await_descriptor(tt_socket_descriptor(socket), POLLIN);
    return tt_socket_read(socket, &(struct iovec){bytes, count}, 1);
}

void read_all(tt_socket *socket, void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t got = read_some(socket, (char *)bytes + done, count - done);
        CHECK(got >= 0);
        done += (size_t)got;
    }
}

int read_to_end(tt_socket *socket)
{
    char bytes[4096];
    while (read_some(socket, bytes, sizeof bytes) >= 0)
        continue;
    return errno;
}

static tt_sockaddr loopback_endpoint(int port)
{
    return tt_sockaddr_of(loopback_contact(port, 1).addresses, 0, port);
}

int raw_connect(int port)
{
    tt_sockaddr to = loopback_endpoint(port);
    int end = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(end >= 0 && connect(end, &to.any, sizeof to.v4) == 0);
    return end;
}

int raw_listen(int *port)
{
    tt_sockaddr at = loopback_endpoint(0);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(listener >= 0 && bind(listener, &at.any, sizeof at.v4) == 0 && listen(listener, 64) == 0);
    CHECK(getsockname(listener, &at.any, &(socklen_t){sizeof at}) == 0);
    *port = tt_sockaddr_port(&at);
    return listener;
}

tt_contact loopback_contact(int port, uint64_t service)
{
    tt_contact contact = {.service = service, .port = (uint16_t)port, .count = 1};
    CHECK(tt_ip_parse("127.0.0.1", contact.addresses));
    return contact;
}

const char *stderr_of(void (*body)(void))
{
    static char text[65536];
    FILE *file = tmpfile();
    CHECK(file);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(dup2(fileno(file), STDERR_FILENO) == STDERR_FILENO);
        body();
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    ssize_t length = pread(fileno(file), text, sizeof text - 1, 0);
    CHECK(length >= 0 && fclose(file) == 0);
    text[length] = '\0';
    if (status != 0)
        FAIL("a child failed: %s", text);
    return text;
}

int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    CHECK(listing);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    closedir(listing);
    return count;
}

void pause_for(int64_t nanoseconds)
{
    struct timespec left = {nanoseconds / TT_SECOND, nanoseconds % TT_SECOND};
    while (nanosleep(&left, &left) != 0)
        CHECK(errno == EINTR);
}
