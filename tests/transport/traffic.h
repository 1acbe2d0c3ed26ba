/* Calls that any network transport must carry. */
#ifndef TESTS_TRANSPORT_TRAFFIC_H
#define TESTS_TRANSPORT_TRAFFIC_H

#include "support/messages.h"

/* Groups of random collectives, and sends between them. */
void traffic_random(tutti_comm *comm, int cases, size_t max_bytes);

/* As the first calls: only one rank of each pair dials, so the pair has no second socket. */
void traffic_connect_once(tutti_comm *comm);

/* Lanes, delivery and waiting, in jobs of their own under the present settings. */
void traffic_check_lanes(void);

void traffic_run_unjoined(int size, rank_body *body, const void *argument);

#endif
