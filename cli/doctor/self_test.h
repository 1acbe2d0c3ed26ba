/* The self-test: all-reduces whose results are checked. */
#ifndef CLI_DOCTOR_SELF_TEST_H
#define CLI_DOCTOR_SELF_TEST_H

#include "doctor/machine.h"
#include "tutti.h"

/* Starts a small job for each way in which this machine's ranks can talk. */
void self_test_machine(const machine *here);

/* Collective. Returns whether the communicator still works. */
bool self_test_job(tutti_comm *comm);

#endif
