/* Compares the machines of a job and their links. */
#ifndef CLI_DOCTOR_CLUSTER_H
#define CLI_DOCTOR_CLUSTER_H

#include "doctor/machine.h"
#include "tutti.h"

/* Collective. `here` counts only on a machine's first rank, and rank 0 reports. */
void cluster_examine(tutti_comm *comm, const machine *here, bool every_link);

#endif
