/* Runs a function as the ranks of a job. A rank that fails, or a job that outlasts the watchdog,
 * ends the test. */
#ifndef TESTS_SUPPORT_RANKS_H
#define TESTS_SUPPORT_RANKS_H

#include <stdbool.h>
#include <sys/types.h>

#include "tutti.h"

typedef enum { AS_THREADS, AS_PROCESSES } rank_mode;

typedef struct rank_job rank_job;

typedef struct {
    int rank;
    int size;
    rank_mode mode;
    const tutti_id *id; /* fresh for this job */
    tutti_comm *comm;   /* NULL if the job is `no_comm` */
    const void *argument;
    void *shared; /* RANKS_SHARED_BYTES, zero at first, that all ranks can write */
    rank_job *job;
} rank_context;

#define RANKS_LIMIT 64
#define RANKS_SHARED_BYTES 65536

typedef void rank_body(const rank_context *self);

typedef struct {
    int size;
    rank_mode mode;
    const void *argument;
    const tutti_config *config;
    bool no_comm;          /* the body makes its own communicator from the id */
    uint64_t killed_ranks; /* bit r: process r is to die by SIGKILL, and need not finish */
    int watchdog_seconds;  /* 0: RANKS_WATCHDOG_SECONDS */
} rank_options;

#define RANKS_WATCHDOG_SECONDS 240

/* Threads run in one forked process too, so the caller never has the library's threads, every job
 * starts clean, and a stuck one can be ended. The caller must not have initialised CUDA. */
void ranks_run_with(const rank_options *options, rank_body *body);
void ranks_run(int size, rank_mode mode, rank_body *body, const void *argument);

/* Once as threads and once as processes. */
void ranks_run_both(int size, rank_body *body, const void *argument);

/* A test runs over the network with TUTTI_TRANSPORT=tcp, or with processes dealt to machines by
 * TEST_MACHINES: "aba" puts ranks 0, 2, 3, 5, ... on one, and ranks 1, 4, ... on another. */
bool ranks_use_network(void);
bool ranks_share_memory(const rank_context *self, int a, int b);
void rank_take_machine(int rank);

/* An id has a thread for its bootstrap root, so another process makes the id and stays alive until
 * it is stopped. */
pid_t id_holder_start(tutti_id *id);
void id_holder_stop(pid_t holder);

/* A barrier that does not use the library. */
void ranks_barrier(const rank_context *self);

void sleep_microseconds(long microseconds);

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNDER_SANITIZER true
#elif defined(__has_feature)
#define UNDER_SANITIZER (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define UNDER_SANITIZER false
#endif

#endif
