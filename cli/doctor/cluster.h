/* Compares the machines of a job and their links. */
#ifndef CLI_DOCTOR_CLUSTER_H
#define CLI_DOCTOR_CLUSTER_H

#include "doctor/machine.h"
#include "tutti.h"

/* Collective. `here` is read only on each machine's first rank. Rank 0 prints the report. */
void cluster_examine(tutti_comm *comm, const machine *here, bool every_link);

#endif
