/* The names under which a job and its newcomers find each other. */
#ifndef TT_BOOTSTRAP_GROW_JOB_H
#define TT_BOOTSTRAP_GROW_JOB_H

#include "bootstrap/handle.h"
#include "shm/unix_socket.h"

/* Where a newcomer looks for a job, apart from its own machine. */
typedef struct {
    tt_job job;
    tt_contact contact;       /* its addresses, if an id gave them */
    char host[TT_HOST_BYTES]; /* or "" */
} tt_job_location;

/* For a communicator that no id or launcher has named. */
tutti_status tt_job_create(tt_job *job);

/* Takes an id from tutti_id_create or from tutti_job_id. */
tutti_status tt_job_from_id(const tutti_id *id, tt_job_location *location);

/* With this machine's addresses, if it has any. */
void tt_job_to_id(const tt_job *job, tutti_id *id);

/* Of it only the secret is set: what a newcomer proves to be admitted. */
tt_bootstrap_handle tt_job_secret(const tt_job *job);

/* The port and the name of the service that each of the job's machines offers to the others'
 * newcomers. It has TT_MAX_SPARE_PORTS spare ports, and no addresses. */
tt_contact tt_job_contact(const tt_job *job);

/* A datagram socket that is bound while a newcomer of this machine waits. */
tt_unix_address tt_job_marker(const tt_job *job);

/* Each such newcomer listens on a stream socket of its own. Any more wait for a free one. */
#define TT_NEWCOMER_SOCKETS 64
tt_unix_address tt_job_newcomer_socket(const tt_job *job, int index);

#endif
