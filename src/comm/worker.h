/* Runs a communicator's host calls in the background, in order, on a thread made on first use. */
#ifndef TT_COMM_WORKER_H
#define TT_COMM_WORKER_H

#include "comm/comm.h"

tutti_status tt_request_create(tutti_request **result);

/* TUTTI_IN_PROGRESS, or the first failure among its calls, or TUTTI_OK. */
tutti_status tt_request_test(tutti_request *base);

/* Also frees it. */
tutti_status tt_request_wait(tutti_request *base);

/* Takes over the communicator's queue of host calls, unless it fails. */
tutti_status tt_worker_submit(tutti_comm *comm, tutti_request *request);

/* For a worker that has earlier calls. Nobody waits for it. */
tutti_status tt_worker_submit_skip(tutti_comm *comm, const tt_call *skip);

/* Any thread. */
bool tt_worker_idle(tutti_comm *comm);

/* Any thread: whether `thread` is blocked until the worker's current job has ended. */
bool tt_worker_blocks(tutti_comm *comm, uint64_t thread);

/* Waits until the worker is idle, and shows the thread to tt_worker_blocks. */
void tt_worker_drain(tutti_comm *comm);

/* Once it is idle, and the monitor cannot ask about it. */
void tt_worker_destroy(tutti_comm *comm);

/* issue.c: numbers the calls that have no number, just before they run. */
void tt_comm_number(tutti_comm *comm, tt_call *calls, size_t count);

#endif
