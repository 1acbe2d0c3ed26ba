/* Ranks that wait for each other's tagged messages, and ranks that only seem to. */
#include <pthread.h>

#include "support/jobs.h"
#include "tagged/messages.h"

#define CYCLE "ranks wait for each other, in a circle: "
#define LONGER_THAN_THE_TIMEOUT_MS (PEER_TIMEOUT_MS + 1500)

enum { FAILED };
enum { RECEIVES, SENDS, FROM_ANY, BESIDE_A_BARRIER, BESIDE_A_REQUEST, IN_TWO_COMMUNICATORS };

/* The thread sanitizer has a thread of its own, so the library cannot tell that it is alone. */
#ifdef __SANITIZE_THREAD__
#define HAS_HIDDEN_THREAD true
#else
#define HAS_HIDDEN_THREAD false
#endif

static tutti_wait_advice say_alone(void *unused)
{
    (void)unused;
    return TUTTI_WAIT_ALONE;
}

static tutti_status wait_alone(message *one, bool says_so)
{
    if (says_so)
        tutti_wait_with(one->request,
                        &(tutti_wait_options){sizeof(tutti_wait_options), .check = say_alone});
    return message_end(one);
}

static void fail_together(const rank_context *self)
{
    job_raise_flag(self, FAILED);
    job_wait_flag(self, FAILED, self->size);
}

/* libfabric's providers may have threads too. */
static bool has_only_this_thread(void)
{
    const char *transport = getenv("TUTTI_TRANSPORT");
    return !HAS_HIDDEN_THREAD && !(transport && strcmp(transport, "fabric") == 0);
}

static void a_circle(const rank_context *self)
{
    long how = job_argument(self);
    tutti_comm *comm = self->comm;
    tutti_comm *other = NULL;
    if (how == IN_TWO_COMMUNICATORS)
        CHECK_OK(tutti_split(comm, 0, 0, &other, NULL));
    comm = other && self->rank == 1 ? other : comm;
    int next = (self->rank + 1) % self->size;
    tutti_request *barrier = NULL;
    if (how == BESIDE_A_REQUEST && self->rank == 0) {
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
        CHECK_OK(tutti_group_end_async(&barrier));
    }
    message one;
    tutti_status status;
    if (how == BESIDE_A_BARRIER && self->rank == 1) {
        status = tutti_barrier(comm, TUTTI_HOST);
    } else {
        if (how == SENDS)
            send_begin(&one, comm, LONG_BYTES, next, 7, 0);
        else
            receive_begin(&one, comm, 1, how == FROM_ANY ? TUTTI_ANY_SOURCE : next, 7);
        status = wait_alone(&one, !has_only_this_thread());
    }
    CHECK_STATUS(status, TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), other ? "in different communicators, in a circle" : CYCLE);
    CHECK_CONTAINS(tutti_last_error(), how == SENDS ? "isend(count=" : "irecv(count=1, u8, from=");
    CHECK(tutti_faulty_ranks(comm, NULL, 0) >= (how == FROM_ANY ? 2 : self->size));
    fail_together(self);
    CHECK(!barrier || tutti_wait(barrier) == TUTTI_ERR_MISMATCH);
    CHECK_OK(tutti_destroy(other));
}

static void *listen_twice(void *context)
{
    const rank_context *self = context;
    for (unsigned i = 0; i < 2; i++)
        receive_now(self->comm, 1, 1 - self->rank, 0, i);
    return NULL;
}

/* The main thread has made no call when the circle appears. */
static void a_listener_on_every_rank(const rank_context *self)
{
    log_capture();
    pthread_t listener;
    CHECK(pthread_create(&listener, NULL, listen_twice, (void *)self) == 0);
    for (unsigned i = 0; i < 2; i++) {
        sleep_ms(i == 0 ? LONGER_THAN_THE_TIMEOUT_MS : 1000);
        ranks_barrier(self);
        CHECK_OK(send_now(self->comm, 1, 1 - self->rank, 0, i));
    }
    CHECK(pthread_join(listener, NULL) == 0);
    const char *warning = strstr(log_release(), CYCLE);
    CHECK(warning && !strstr(warning + 1, CYCLE));
    CHECK_CONTAINS(warning, "no error, since another thread may yet");
}

static void *sleep_until_failed(void *self)
{
    job_wait_flag(self, FAILED, 1);
    return NULL;
}

static void the_timeout_names_the_circle(const rank_context *self)
{
    pthread_t other;
    CHECK(pthread_create(&other, NULL, sleep_until_failed, (void *)self) == 0);
    CHECK_OK(tutti_set_timeout(self->comm, LONGER_THAN_THE_TIMEOUT_MS / 1000.0));
    message one;
    receive_begin(&one, self->comm, 1, 1 - self->rank, 0);
    CHECK_STATUS(message_end(&one), TUTTI_ERR_TIMEOUT);
    CHECK_CONTAINS(tutti_last_error(), CYCLE);
    fail_together(self);
    CHECK(pthread_join(other, NULL) == 0);
}

static void a_third_rank_could_send(const rank_context *self)
{
    message one;
    if (self->rank == 2) {
        sleep_ms(LONGER_THAN_THE_TIMEOUT_MS);
        CHECK_OK(send_now(self->comm, 1, 0, 0, 0));
        return;
    }
    log_capture();
    receive_begin(&one, self->comm, 1, self->rank == 0 ? TUTTI_ANY_SOURCE : 0, 0);
    CHECK_OK(wait_alone(&one, true));
    if (self->rank == 0)
        CHECK_OK(send_now(self->comm, 1, 1, 0, 0));
    CHECK(!strstr(log_release(), "each other"));
}

/* Pending requests block no thread, and a wait with a limit ends by itself. */
static void waits_that_end(const rank_context *self)
{
    bool has_limit = job_argument(self);
    log_capture();
    message one;
    receive_begin(&one, self->comm, 1, 1 - self->rank, 0);
    tutti_wait_options options = {sizeof options, LONGER_THAN_THE_TIMEOUT_MS / 1000.0,
                                  .check = say_alone};
    if (self->rank == 1)
        options.limit = 0;
    if (has_limit || self->rank == 1)
        CHECK_STATUS(tutti_wait_with(one.request, &options),
                     self->rank == 0 ? TUTTI_IN_PROGRESS : TUTTI_OK);
    else
        sleep_ms(LONGER_THAN_THE_TIMEOUT_MS);
    CHECK_OK(send_now(self->comm, 1, 1 - self->rank, 0, 0));
    CHECK_OK(message_end(&one));
    CHECK(!strstr(log_release(), "one of the waits has a time limit") == !has_limit);
}

static tutti_wait_advice stop_late(void *end)
{
    return seconds_now() < *(double *)end ? TUTTI_WAIT_ON : TUTTI_WAIT_STOP;
}

static void a_callback_stops_the_wait(const rank_context *self)
{
    message one;
    receive_begin(&one, self->comm, 1, 1 - self->rank, 0);
    double end = seconds_now() + LONGER_THAN_THE_TIMEOUT_MS / 1000.0;
    tutti_wait_options options = {sizeof options, .check = stop_late, .context = &end};
    CHECK(tutti_wait_with(one.request, &options) <= TUTTI_IN_PROGRESS);
    CHECK_OK(send_now(self->comm, 1, 1 - self->rank, 0, 0));
    CHECK_OK(message_end(&one));
}

int main(void)
{
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    set_setting("TUTTI_LOG", "off");
    jobs_set_limit(8);
    START_JOB(a_circle, 2, .argument = RECEIVES);
    START_JOB(a_circle, 5, .argument = RECEIVES);
    START_JOB(a_circle, 3, .argument = SENDS);
    START_JOB(a_circle, 3, .argument = FROM_ANY);
    START_JOB(a_circle, 2, .argument = IN_TWO_COMMUNICATORS);
    if (has_only_this_thread())
        START_JOB(a_circle, 2, .argument = BESIDE_A_BARRIER);
    START_JOB(a_circle, 2, .argument = BESIDE_A_REQUEST);
    START_JOB(a_callback_stops_the_wait, 2);
    START_JOB(the_timeout_names_the_circle, 2);
    set_setting("TUTTI_LOG", "warn");
    START_JOB(a_listener_on_every_rank, 2);
    START_JOB(a_third_rank_could_send, 3);
    START_JOB(waits_that_end, 2, .argument = false);
    START_JOB(waits_that_end, 2, .argument = true);
    jobs_wait();
    return 0;
}
