/* Jobs whose ranks are on the hosts of hosts.h. Only one runs at a time. */
#ifndef TESTS_SUPPORT_HOST_JOBS_H
#define TESTS_SUPPORT_HOST_JOBS_H

#include "support/hosts.h"
#include "support/jobs.h"

/* Runs `body` in `processes` processes, which have joined nothing, and waits for them. */
#define RUN_JOB(body, processes, ...)                                                              \
    (START_JOB(body, processes, .no_comm = true, __VA_ARGS__), jobs_wait())

/* The flags below this one are a test's own. */
#define JOBS_FLAG 7

/* Rank 0 makes an id on its host, and every process that calls this gets it. Once for each job. */
const tutti_id *job_id(const rank_context *self);

/* Both move this process to the host, and must succeed. */
tutti_comm *job_join_by_id(const rank_context *self, int host, int size);
tutti_comm *job_join_by_name(int host, int rank, int size, const char *master);

/* Prepares tutti_init as torchrun would. */
void job_set_place(int rank, int size, const char *master);

/* Every pair of ranks exchanges checked data, and then all sum. */
tutti_status job_exchange(tutti_comm *comm);

/* Checks the above, and destroys the communicator. */
void job_finish(tutti_comm *comm);

uint64_t job_bytes_sent(tutti_comm *comm, const char *transport);

/* The TCP ports that are open on this thread's host, beyond loopback. Returns how many. */
int job_open_ports(int *ports, int capacity);

#endif
