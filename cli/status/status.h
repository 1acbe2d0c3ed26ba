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

bool same_communicator(const tutti_sighting *a, const tutti_sighting *b);

/* The name that the first rank with one has given it, or "". */
const char *name_of(const communicator *comm);

/* NULL if it is not on this machine. */
const tutti_sighting *rank_in(const communicator *comm, int rank);

bool is_in_state(const tutti_sighting *rank, const char *state);

/* Sets blockers[r] for each rank that is waited for and does not wait itself; a stopped one counts
 * as not waiting. Returns how many there are. */
int find_blockers(const communicator *comm, bool *blockers);

/* Whether ranks wait, and only for ranks that wait too. */
bool has_wait_cycle(const communicator *comm);

/* Describes a wait cycle that includes one of the ranks, as the library has found it; or "". */
const char *described_cycle(const communicator *comm);

/* The rank that was last in most of the delayed calls, or -1. */
int usually_last(const communicator *comm);

/* What a job must have. 0 and NULL ask for nothing. */
typedef struct {
    int pid;          /* of a rank, or of an ancestor of one */
    const char *name; /* of a communicator, on any rank */
} job_filter;

/* Sets selected[i] for each of tutti_survey's sightings that is part of such a job. */
void select_jobs(const tutti_sighting *ranks, size_t count, job_filter filter, bool *selected);

void print_table(const communicator *comm);
void print_json(const communicator *comm);

#endif
