/* A newcomer's dials to the job's other machines: to each of their ports, until it is claimed. */
#ifndef TT_BOOTSTRAP_GROW_DIALS_H
#define TT_BOOTSTRAP_GROW_DIALS_H

#include "bootstrap/grow/job.h"
#include "net/socket.h"

/* The most that TUTTI_JOIN_HOSTS may list. */
#define TT_MAX_JOIN_HOSTS 16
#define TT_MAX_JOB_DIALS (TT_MAX_JOIN_HOSTS * (1 + TT_MAX_SPARE_PORTS))

typedef struct tt_job_dials tt_job_dials;

/* To TUTTI_JOIN_HOSTS if that is set, and else to the location. Sends nothing yet. */
tutti_status tt_job_dials_create(const tt_job_location *location, bool tls, tt_job_dials **dials);
void tt_job_dials_destroy(tt_job_dials *dials);

int tt_job_dials_count(const tt_job_dials *dials);

/* Starts that dial if it is not running. Once it has connected, it ends, and gives the caller its
 * socket. An error means that the job will never admit this process. */
tutti_status tt_job_dials_poll(tt_job_dials *dials, int index, tt_socket **socket);

/* Appends what has come of each host. */
void tt_job_dials_describe(tt_job_dials *dials, tt_text *text);

#endif
