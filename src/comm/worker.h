/* Runs a communicator's host calls in the background, in order, on a thread made on first use. */
#ifndef TT_COMM_WORKER_H
#define TT_COMM_WORKER_H

#include "comm/comm.h"

tutti_status tt_request_create(tutti_request **request);

/* TUTTI_IN_PROGRESS, or the first failure among its calls, or TUTTI_OK. */
tutti_status tt_request_test(tutti_request *request);

/* Also frees it. */
tutti_status tt_request_wait(tutti_request *request);

/* Takes over the communicator's queue of host calls, unless it fails. */
tutti_status tt_worker_submit(tutti_comm *comm, tutti_request *request);

/* For a worker that has earlier calls. Nobody waits for it. */
tutti_status tt_worker_submit_skip(tutti_comm *comm, const tt_call *skip);

/* Any thread. The second is safe even while another thread stops the worker. */
bool tt_worker_idle(tutti_comm *comm);
bool tt_worker_idle_or_stopped(tutti_comm *comm);

/* Any thread, while another may stop the worker: whether `thread` is blocked until the worker's
 * present job has ended. */
bool tt_worker_blocks(tutti_comm *comm, uint64_t thread);

void tt_worker_drain(tutti_comm *comm);
void tt_worker_stop(tutti_comm *comm);

/* As tt_worker_drain, while another thread may stop the worker. */
void tt_worker_await_from_proxy(tutti_comm *comm);

/* issue.c: numbers the calls that have no number, just before they run. */
void tt_comm_number(tutti_comm *comm, tt_call *calls, size_t count);

#endif
