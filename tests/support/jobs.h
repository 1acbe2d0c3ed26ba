/* Runs a test's jobs, and lets their ranks kill, stop and wait for each other without the library.
 */
#ifndef TESTS_SUPPORT_SCENARIO_H
#define TESTS_SUPPORT_SCENARIO_H

#include <sys/types.h>

#include "support/data.h"
#include "support/expect.h"
#include "support/ranks.h"

/* Far above any delay that a busy machine causes, so that only a stopped rank falls silent. */
#define PEER_TIMEOUT_TEXT "1.5"
#define PEER_TIMEOUT_MS 1500

/* Starts a job of processes. Jobs mostly sleep, so several run at once. `argument` is an integer
 * for scene_argument; the job has a copy of this process's environment and memory. */
#define SCENE(body, ranks, ...)                                                                    \
    scene_start(#body, body, (scene_options){.size = (ranks), __VA_ARGS__})

typedef struct {
    int size;
    long argument;
    uint64_t doomed; /* the ranks that are to die by SIGKILL */
    bool unjoined;   /* the body makes its own communicator */
    bool as_threads;
} scene_options;

void scene_start(const char *name, rank_body *body, scene_options options);

#define MAX_SCENES_AT_ONCE 16
void scenes_at_once(int count);

/* Waits for all jobs, and ends the test if one failed. */
void scenes_finish(void);

long scene_argument(const rank_context *self);

/* A few pages that the job's ranks share. Zero at first. */
void *scene_shared(const rank_context *self);

/* One of a few counters that the job's ranks share. Zero at first. */
void scene_raise(const rank_context *self, int flag);
int scene_flag(const rank_context *self, int flag);
void scene_await(const rank_context *self, int flag, int count);

pid_t scene_pid(const rank_context *self, int rank);

/* Returns once the signal has stopped the rank. */
void scene_stop(const rank_context *self, int rank);
void scene_await_stopped(const rank_context *self, int rank);
void scene_signal(const rank_context *self, int rank, int signal);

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
