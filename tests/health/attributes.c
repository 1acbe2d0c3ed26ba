/* A communicator's name and timeout, which each rank sets for itself. */
#include <math.h>
#include <pthread.h>

#include "support/common.h"
#include "support/jobs.h"

enum { CHANGED, FAILED };

static const char *name_of(const tutti_comm *comm)
{
    static char name[TUTTI_MAX_NAME + 1];
    CHECK(tutti_name(comm, name, sizeof name) == strlen(name));
    return name;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void values_are_checked(const rank_context *self)
{
    tutti_comm *comm = self->comm;
    CHECK_OK(tutti_set_timeout(comm, 2.5));
    CHECK_REFUSED(tutti_set_timeout(comm, -1), TUTTI_ERR_ARGUMENT, "the timeout is -1");
    CHECK_REFUSED(tutti_set_timeout(comm, NAN), TUTTI_ERR_ARGUMENT, "nan");
    CHECK_REFUSED(tutti_set_timeout(NULL, 1), TUTTI_ERR_ARGUMENT, "comm is NULL");
    CHECK(tutti_timeout(comm) == 2.5 && tutti_timeout(NULL) == -1);
    CHECK_OK(tutti_set_timeout(comm, INFINITY));
    CHECK(tutti_timeout(comm) == 0);

    char longest[TUTTI_MAX_NAME + 2] = "";
    memset(longest, 'x', TUTTI_MAX_NAME);
    CHECK_OK(tutti_set_name(comm, longest));
    longest[TUTTI_MAX_NAME] = 'x';
    CHECK_REFUSED(tutti_set_name(comm, longest), TUTTI_ERR_UNSUPPORTED, "the most is 255");
    CHECK(tutti_name(comm, NULL, 0) == TUTTI_MAX_NAME && tutti_name(NULL, NULL, 0) == 0);
    CHECK_OK(tutti_set_name(comm, "%s \"é\"\n\x1b[2J\xff\xc2\x9b"));
    CHECK(strcmp(name_of(comm), "%s \"é\"??[2J???") == 0);
    CHECK_OK(tutti_set_name(comm, NULL));
    CHECK(strcmp(name_of(comm), "") == 0);
}

static void children_inherit(const rank_context *self)
{
    CHECK_OK(tutti_set_timeout(self->comm, 100 + self->rank));
    CHECK_OK(tutti_set_name(self->comm, "all"));
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 77;
    config.name = "part";
    tutti_comm *plain, *configured, *shrunk;
    CHECK_OK(tutti_split(self->comm, 0, 0, &plain, NULL));
    CHECK_OK(tutti_split(self->comm, 0, 0, &configured, &config));
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &shrunk));
    CHECK(tutti_timeout(plain) == 100 + self->rank && strcmp(name_of(plain), "") == 0);
    CHECK(tutti_timeout(configured) == 77 && strcmp(name_of(configured), "part") == 0);
    CHECK(tutti_timeout(shrunk) == 100 + self->rank && strcmp(name_of(shrunk), "all") == 0);
    CHECK_OK(tutti_destroy(plain));
    CHECK_OK(tutti_destroy(configured));
    CHECK_OK(tutti_destroy(shrunk));
}

static void *shorten_timeout(void *comm)
{
    sleep_ms(600);
    CHECK_OK(tutti_set_timeout(comm, 0.5));
    return NULL;
}

/* Each rank sees the one error under its own name, or under none. */
static void call_in_progress_times_out(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, 2, NULL));
    const char *text = "call 1: barrier() has waited ";
    if (self->rank == 1) {
        job_wait_flag(self, FAILED, 1);
        CHECK_FAULT(comm, poll_until_failure(comm), TUTTI_ERR_TIMEOUT, RANK(1), text);
        CHECK(starts_with(tutti_last_error(), text));
        CHECK_OK(tutti_destroy(comm));
        return;
    }
    CHECK_OK(tutti_set_name(comm, "tp"));
    log_capture();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, shorten_timeout, comm) == 0);
    tutti_status status = tutti_barrier(comm, TUTTI_HOST);
    pthread_join(thread, NULL);
    CHECK(starts_with(tutti_last_error(), "communicator \"tp\": call 1: barrier() has waited "));
    CHECK_FAULT(comm, status, TUTTI_ERR_TIMEOUT, RANK(1), text);
    job_raise_flag(self, FAILED);
    /* The control thread may be the one that logs the error, and destroying waits for it. */
    CHECK_OK(tutti_destroy(comm));
    const char *log = log_release();
    CHECK_CONTAINS(log, "warning: communicator \"tp\": call 1: barrier() has waited ");
    CHECK_CONTAINS(log, "error: communicator \"tp\": call 1: barrier() has waited ");
}

/* The late rank's short timeout does not count, and nor does the one that returns after a call. */
static void one_call_may_wait_longer(const rank_context *self)
{
    CHECK_OK(tutti_set_timeout(self->comm, 0.1));
    for (int round = 0; round < 2; round++) {
        if (self->rank == 0) {
            CHECK_OK(tutti_set_timeout(self->comm, round ? 0 : 100));
            CHECK_OK(tutti_recv(self->comm, &(char){0}, 1, TUTTI_U8, 1, TUTTI_HOST));
            CHECK_OK(tutti_set_timeout(self->comm, 0.1));
            sleep_ms(100);
            job_raise_flag(self, CHANGED);
        } else {
            sleep_ms(800);
            CHECK_OK(tutti_send(self->comm, "", 1, TUTTI_U8, 0, TUTTI_HOST));
            job_wait_flag(self, CHANGED, round + 1);
        }
    }
    CHECK_OK(tutti_poll(self->comm));
}

static void init_in_progress_times_out(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.nonblocking = 1;
    config.name = "lonely";
    tutti_comm *comm;
    CHECK_STATUS(tutti_init_rank(&comm, self->id, 0, 2, &config), TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_set_timeout(comm, 0.2));
    CHECK_STATUS(tutti_sync(comm), TUTTI_ERR_TIMEOUT);
    CHECK(starts_with(tutti_last_error(), "communicator \"lonely\": init has waited "));
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    START_JOB(values_are_checked, 1);
    START_JOB(children_inherit, 2);
    START_JOB(one_call_may_wait_longer, 2);
    START_JOB(init_in_progress_times_out, 1, .no_comm = true);
    set_setting("TUTTI_LOG", "warn");
    set_setting("TUTTI_WARN_AFTER", "0.1");
    START_JOB(call_in_progress_times_out, 2, .no_comm = true);
    jobs_wait();
    return 0;
}
