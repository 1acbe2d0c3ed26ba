/* What `tutti status` has found, and how it prints it. */
#ifndef STATUS_STATUS_H
#define STATUS_STATUS_H

#include <stdbool.h>

#include "tutti.h"

/* The ranks of one communicator that are on this machine, in order. */
typedef struct {
    const tutti_sighting *ranks;
    size_t count;
} communicator;

/* NULL if it is not on this machine. */
const tutti_sighting *rank_in(const communicator *comm, int rank);

bool is_in_state(const tutti_sighting *rank, const char *state);

/* Sets blockers[r] for each rank that is waited for and does not wait itself; a stopped one counts
 * as not waiting. Returns how many there are. */
int find_blockers(const communicator *comm, bool *blockers);

/* Whether ranks wait, and only for ranks that wait too. */
bool has_wait_cycle(const communicator *comm);

/* Describes a wait cycle that includes one of the ranks and spans several communicators; or "". */
const char *cross_communicator_cycle(const communicator *comm);

/* The rank that was last in most of the delayed calls, or -1. */
int usually_last(const communicator *comm);

void print_table(const communicator *comm);
void print_json(const communicator *comm);

#endif
