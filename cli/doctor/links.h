/* Measures the links between a communicator's ranks, in rounds of separate pairs. */
#ifndef CLI_DOCTOR_LINKS_H
#define CLI_DOCTOR_LINKS_H

#include "tutti.h"

/* Enough for all pairs of 8 ranks. With more, each rank measures this many peers. */
#define LINK_ROUNDS 7

/* From one rank to its partner of a round. */
typedef struct {
    int peer;       /* -1 if it had none */
    double latency; /* seconds, one way */
    double rate;    /* bits a second */
} link_result;

/* Collective. */
tutti_status links_measure(tutti_comm *comm, link_result links[LINK_ROUNDS]);

#endif
