#include "doctor/links.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "common/fail.h"
#include "common/timing.h"

#define ECHOES 31
#define FIRST_BYTES ((uint64_t)128 << 10)
#define MOST_BYTES ((uint64_t)32 << 20)
#define LEAST_SECONDS 0.03
#define TRIES 3

/* After a failure, which lasts, the rest does nothing. */
typedef struct {
    tutti_comm *comm;
    int peer;
    void *buffer;
    tutti_status status;
} probe;

static void put(probe *self, const void *bytes, size_t count)
{
    if (self->status == TUTTI_OK)
        self->status = tutti_send(self->comm, bytes, count, TUTTI_U8, self->peer, TUTTI_HOST);
}

static void get(probe *self, void *bytes, size_t count)
{
    if (self->status == TUTTI_OK)
        self->status = tutti_recv(self->comm, bytes, count, TUTTI_U8, self->peer, TUTTI_HOST);
}

/* The bytes go to `serve`, which answers with one. */
static double time_delivery(probe *self, uint64_t bytes)
{
    int64_t start = clock_now();
    put(self, &bytes, sizeof bytes);
    if (bytes > 0)
        put(self, self->buffer, bytes);
    get(self, self->buffer, 1);
    return seconds_since(start);
}

/* Until a length that is too great. */
static void serve(probe *self)
{
    for (uint64_t bytes = 0; self->status == TUTTI_OK; put(self, self->buffer, 1)) {
        get(self, &bytes, sizeof bytes);
        if (bytes > MOST_BYTES)
            return;
        if (bytes > 0)
            get(self, self->buffer, bytes);
    }
}

/* Other work on a machine can only slow a try down, so the best one tells most about the link. */
static link_figures drive(probe *self)
{
    link_figures found = {self->peer, INFINITY};
    for (int i = 0; i < ECHOES; i++)
        found.latency = fmin(found.latency, time_delivery(self, 0) / 2);
    uint64_t bytes = FIRST_BYTES;
    for (int tries = 0; tries < TRIES && self->status == TUTTI_OK; tries++) {
        double seconds = time_delivery(self, bytes);
        found.rate = fmax(found.rate, 8 * (double)bytes / seconds);
        if (seconds < LEAST_SECONDS && bytes < MOST_BYTES) {
            bytes *= 2;
            found.rate = 0;
            tries = -1;
        }
    }
    put(self, &(uint64_t){UINT64_MAX}, sizeof(uint64_t));
    return found;
}

/* A round-robin tournament: an odd number of seats pair off by their sum, and the one that is left
 * over meets the extra seat, if there is one. */
static int partner_of(int rank, int size, int round)
{
    int seats = (size - 1) | 1;
    if (rank == seats)
        return round;
    int partner = (2 * round - rank + seats) % seats;
    return partner != rank ? partner : seats < size ? seats : -1;
}

tutti_status links_measure(tutti_comm *comm, link_figures links[LINK_ROUNDS])
{
    int rank = tutti_rank(comm);
    int size = tutti_size(comm);
    probe self = {comm, .buffer = memset(allocate(MOST_BYTES, 1), 1, MOST_BYTES)};
    for (int round = 0; round < LINK_ROUNDS; round++) {
        links[round] = (link_figures){.peer = -1};
        if (round >= ((size - 1) | 1) || self.status != TUTTI_OK)
            continue;
        self.status = tutti_barrier(comm, TUTTI_HOST);
        self.peer = partner_of(rank, size, round);
        if (self.peer < 0)
            continue;
        if (self.peer < rank)
            serve(&self);
        links[round] = drive(&self);
        if (self.peer > rank)
            serve(&self);
    }
    free(self.buffer);
    return self.status;
}
