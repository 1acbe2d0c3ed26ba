/* Runs a test's jobs, and lets their ranks kill, stop and wait for each other without the library.
 */
#ifndef TESTS_SUPPORT_SCENARIO_H
#define TESTS_SUPPORT_SCENARIO_H

#include <sys/types.h>

#include "support/data.h"
#include "support/expect.h"
#include "support/ranks.h"

/* Far above any delay that a busy machine causes, so that only a stopped rank misses it. */
#define PEER_TIMEOUT_TEXT "1.5"
#define PEER_TIMEOUT_MS 1500

/* Starts a job of processes. Jobs mostly sleep, so several run at once. `argument` is an integer
 * for job_argument; the job has a copy of this process's environment and memory. */
#define START_JOB(body, ranks, ...)                                                                \
    job_start(#body, body, (job_options){.size = (ranks), __VA_ARGS__})

typedef struct {
    int size;
    long argument;
    uint64_t killed; /* the ranks that are to die by SIGKILL */
    bool no_comm;    /* the body makes its own communicator */
    bool as_threads;
    int watchdog_seconds; /* 0: a default that suits a short job */
} job_options;

void job_start(const char *name, rank_body *body, job_options options);

#define MAX_JOBS_AT_ONCE 16
void jobs_set_limit(int count);

/* Waits for all jobs, and ends the test if one failed. */
void jobs_wait(void);

long job_argument(const rank_context *self);

/* A few pages that the job's ranks share. Zero at first. */
void *job_shared(const rank_context *self);

/* One of a few counters that the job's ranks share. Zero at first. */
void job_raise_flag(const rank_context *self, int flag);
int job_flag(const rank_context *self, int flag);
void job_wait_flag(const rank_context *self, int flag, int count);

pid_t job_pid(const rank_context *self, int rank);

/* Returns once the signal has stopped the rank. */
void job_stop_rank(const rank_context *self, int rank);
void job_wait_stopped(const rank_context *self, int rank);
void job_signal_rank(const rank_context *self, int rank, int signal);

/* Sends this process the signal after a while, whatever it is doing by then. */
void signal_self_after(int signal, long microseconds);

void sleep_ms(long milliseconds);
double seconds_now(void);

/* NULL unsets. */
void set_setting(const char *name, const char *value);

/* Collects what this process writes to stderr. The text is valid until the next release. */
void log_capture(void);
const char *log_release(void);

#endif
