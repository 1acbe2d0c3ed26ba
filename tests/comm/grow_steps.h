/* What the tests of tutti_grow share. Their jobs start without a communicator: the first processes
 * are the members, and the rest join them. */
#ifndef TESTS_COMM_GROW_STEPS_H
#define TESTS_COMM_GROW_STEPS_H

#include "support/jobs.h"

tutti_comm *start_as_member(const rank_context *self, int members);

/* Returns once it has been admitted, and has made the calls of check_grown. */
tutti_comm *start_as_newcomer(const tutti_id *id);

/* Asks until somebody is admitted, and destroys `comm`. */
tutti_comm *grow_once(tutti_comm *comm, int max_size);

/* Asks until the flag is raised, and admits nobody. */
void ask_in_vain_until(const rank_context *self, tutti_comm *comm, int flag);

/* Collective: the members come first, and all agree on how many they were. */
void check_grown(tutti_comm *grown);

/* Until a newcomer of this machine waits for the communicator's job. */
void await_newcomer(const tutti_comm *comm);

/* Connects to that newcomer, and says nothing for as long as this process lives. */
void call_newcomer(const tutti_comm *comm);

#endif
