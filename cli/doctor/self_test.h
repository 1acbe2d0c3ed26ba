/* The self-test: all-reduces whose results are checked. */
#ifndef CLI_DOCTOR_SELF_TEST_H
#define CLI_DOCTOR_SELF_TEST_H

#include "doctor/machine.h"
#include "tutti.h"

/* Starts a small job for each way in which this machine's ranks can talk. */
void trials_run_alone(const machine *here);

/* Collective. Returns whether the communicator still works. */
bool trials_run_together(tutti_comm *comm);

#endif
