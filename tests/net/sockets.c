/* Bytes arrive whole and in order, plain and under TLS, and an end is noticed. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "net/blocking.h"
#include "net/tls.h"
#include "support/data.h"

#define FLOOD_BYTES (12 << 20)
#define MAX_PARTS 5

static unsigned char *pattern;

static void connect_pair(bool tls, tt_socket *ends[2])
{
    static server host;
    server_open(&host, (tt_service_options){.tls = tls});
    tt_dial_options options = {host.contact, .tls = tls, .greeting = "hello", .greeting_bytes = 5};
    ends[0] = call_expect(&(call){0}, options, TT_DIAL_CONNECTED);
    char greeting[TT_GREETING_BYTES];
    ends[1] = server_take(&host, greeting);
    CHECK(memcmp(greeting, (char[TT_GREETING_BYTES]){"hello"}, sizeof greeting) == 0);
    CHECK_CONTAINS(tt_socket_peer(ends[1]), "127.0.0.1:");
    server_close(&host);
}

/* The first part has a byte at least; the others may be empty. */
static int draw_parts(uint64_t *random, unsigned char *from, size_t left, struct iovec *parts)
{
    int count = 1 + (int)random_below(random, MAX_PARTS);
    for (int i = 0; i < count; i++) {
        size_t bytes = (i == 0) + random_below(random, (size_t)1 << random_below(random, 19));
        parts[i] = (struct iovec){from, TT_MIN(bytes, left)};
        from += parts[i].iov_len;
        left -= parts[i].iov_len;
    }
    return count;
}

static void *flood(void *socket)
{
    uint64_t random = 1;
    struct iovec parts[MAX_PARTS];
    for (size_t done = 0; done < FLOOD_BYTES;) {
        int count = draw_parts(&random, pattern + done, FLOOD_BYTES - done, parts);
        ssize_t sent = tt_socket_write(socket, parts, count);
        CHECK(sent >= 0);
        if (sent == 0)
            await_descriptor(tt_socket_descriptor(socket), POLLOUT);
        done += (size_t)sent;
    }
    return NULL;
}

static void *drain(void *socket)
{
    uint64_t random = 2;
    struct iovec parts[MAX_PARTS];
    unsigned char *bytes = malloc(FLOOD_BYTES);
    CHECK(bytes);
    for (size_t done = 0; done < FLOOD_BYTES;) {
        if (!tt_socket_has_buffered(socket))
            await_descriptor(tt_socket_descriptor(socket), POLLIN);
        int count = draw_parts(&random, bytes + done, FLOOD_BYTES - done, parts);
        ssize_t got = tt_socket_read(socket, parts, count);
        CHECK(got > 0 || (got == 0 && !tt_socket_has_buffered(socket)));
        done += (size_t)got;
    }
    CHECK(memcmp(bytes, pattern, FLOOD_BYTES) == 0);
    free(bytes);
    return NULL;
}

static void floods_in_both_directions(bool tls)
{
    tt_socket *ends[2];
    connect_pair(tls, ends);
    pthread_t threads[4];
    for (int i = 0; i < 2; i++) {
        /* So that most writes are cut short. */
        CHECK(setsockopt(tt_socket_descriptor(ends[i]), SOL_SOCKET, SO_SNDBUF, &(int){70000},
                         sizeof(int)) == 0);
        CHECK(pthread_create(&threads[i], NULL, flood, ends[i]) == 0);
        CHECK(pthread_create(&threads[2 + i], NULL, drain, ends[i]) == 0);
    }
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    tt_socket_close(ends[0]);
    tt_socket_close(ends[1]);
}

static void last_bytes_come_before_the_end(bool tls)
{
    tt_socket *ends[2];
    connect_pair(tls, ends);
    char word[4];
    CHECK(tt_socket_read(ends[1], &(struct iovec){word, 1}, 1) == 0);
    write_all(ends[0], "bye", 4);
    tt_socket_close(ends[0]);
    for (int i = 0; i < 4; i++)
        read_all(ends[1], word + i, 1);
    CHECK(strcmp(word, "bye") == 0);
    CHECK(read_to_end(ends[1]) == 0);
    /* SIGPIPE would end this test. */
    while (tt_socket_write(ends[1], &(struct iovec){pattern, 1000}, 1) >= 0)
        continue;
    CHECK(errno == EPIPE || errno == ECONNRESET);
    tt_socket_close(ends[1]);
}

static void a_reset_is_told_from_an_end(bool tls)
{
    tt_socket *ends[2];
    connect_pair(tls, ends);
    write_all(ends[1], "unread", 6);
    await_descriptor(tt_socket_descriptor(ends[0]), POLLIN);
    tt_socket_close(ends[0]);
    CHECK(read_to_end(ends[1]) == ECONNRESET);
    tt_socket_close(ends[1]);
}

static void a_child_keeps_nothing_open(bool tls)
{
    tt_socket *ends[2];
    connect_pair(tls, ends);
    int hold[2];
    CHECK(pipe(hold) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(tt_socket_descriptor(ends[0]) == -1);
        CHECK(tt_socket_write(ends[0], &(struct iovec){pattern, 1}, 1) == -1);
        tt_socket_close(ends[1]);
        _exit(read(hold[0], &(char){0}, 1) != 1);
    }
    tt_socket_close(ends[0]);
    CHECK(read_to_end(ends[1]) == 0);
    tt_socket_close(ends[1]);
    int status;
    CHECK(write(hold[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    close(hold[0]);
    close(hold[1]);
}

/* More records than one key is used for. */
static void tls_outlasts_its_first_key(void)
{
    tt_socket *ends[2];
    connect_pair(true, ends);
    unsigned char bytes[256];
    for (size_t at = 0; at < TT_TLS_RECORDS_PER_KEY + 1000; at += sizeof bytes) {
        for (size_t i = 0; i < sizeof bytes; i++)
            CHECK(tt_socket_write(ends[0], &(struct iovec){pattern + at + i, 1}, 1) == 1);
        read_all(ends[1], bytes, sizeof bytes);
        CHECK(memcmp(bytes, pattern + at, sizeof bytes) == 0);
    }
    tt_socket_close(ends[0]);
    tt_socket_close(ends[1]);
}

static void ignore(int signal)
{
    (void)signal;
}

int main(void)
{
    pattern = malloc(FLOOD_BYTES);
    CHECK(pattern);
    uint64_t random = 3;
    for (size_t at = 0; at < FLOOD_BYTES; at += sizeof random)
        memcpy(pattern + at, &(uint64_t){random_next(&random)}, sizeof random);
    for (int tls = 0; tls < 2; tls++) {
        last_bytes_come_before_the_end(tls);
        a_reset_is_told_from_an_end(tls);
        a_child_keeps_nothing_open(tls);
    }
    tls_outlasts_its_first_key();
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    for (int tls = 0; tls < 2; tls++)
        floods_in_both_directions(tls);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0}}, NULL) == 0);
    free(pattern);
    return 0;
}
