#include "doctor/links.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "common/fail.h"
#include "common/timing.h"

#define PING_PONGS 31
#define FIRST_BYTES ((uint64_t)128 << 10)
#define MAX_BYTES ((uint64_t)32 << 20)
#define MIN_SECONDS 0.03
#define MIN_ROUND_TRIPS 10
#define TRIES 3

/* A connection to one peer. After an error, further sends and receives do nothing. */
typedef struct {
    tutti_comm *comm;
    int peer;
    void *buffer;
    tutti_status status;
} probe;

static void send_bytes(probe *self, const void *bytes, size_t count)
{
    if (self->status == TUTTI_OK)
        self->status = tutti_send(self->comm, bytes, count, TUTTI_U8, self->peer, TUTTI_HOST);
}

static void recv_bytes(probe *self, void *bytes, size_t count)
{
    if (self->status == TUTTI_OK)
        self->status = tutti_recv(self->comm, bytes, count, TUTTI_U8, self->peer, TUTTI_HOST);
}

/* Sends a length and that many bytes to `serve`, and waits for its one-byte reply. */
static double time_round_trip(probe *self, uint64_t bytes)
{
    int64_t start = clock_now();
    send_bytes(self, &bytes, sizeof bytes);
    if (bytes > 0)
        send_bytes(self, self->buffer, bytes);
    recv_bytes(self, self->buffer, 1);
    return seconds_since(start);
}

/* Answers round trips until it receives a length above MAX_BYTES. */
static void serve(probe *self)
{
    for (uint64_t bytes = 0; self->status == TUTTI_OK; send_bytes(self, self->buffer, 1)) {
        recv_bytes(self, &bytes, sizeof bytes);
        if (bytes > MAX_BYTES)
            return;
        if (bytes > 0)
            recv_bytes(self, self->buffer, bytes);
    }
}

/* Keeps the best result, since other load on a machine can only make a try slower. */
static link_result measure_link(probe *self)
{
    link_result found = {self->peer, INFINITY};
    int64_t start = clock_now();
    for (int i = 0; i < PING_PONGS; i++)
        found.latency = fmin(found.latency, time_round_trip(self, 0) / 2);
    /* A short try would measure the distance, or on a busy machine the wait for a core. */
    double min_seconds = fmax(MIN_SECONDS, MIN_ROUND_TRIPS * seconds_since(start) / PING_PONGS);
    uint64_t bytes = FIRST_BYTES;
    for (int tries = 0; tries < TRIES && self->status == TUTTI_OK; tries++) {
        double seconds = time_round_trip(self, bytes);
        found.rate = fmax(found.rate, 8 * (double)bytes / seconds);
        if (seconds < min_seconds && bytes < MAX_BYTES) {
            bytes *= 2;
            found.rate = 0;
            tries = -1;
        }
    }
    send_bytes(self, &(uint64_t){UINT64_MAX}, sizeof(uint64_t));
    return found;
}

/* The circle method of round-robin pairing, over an odd number of ranks. The one rank that this
 * leaves out pairs with the last rank if the size is even, and otherwise gets -1. */
static int partner_of(int rank, int size, int round)
{
    int odd_size = (size - 1) | 1;
    if (rank == odd_size)
        return round;
    int partner = (2 * round - rank + odd_size) % odd_size;
    return partner != rank ? partner : odd_size < size ? odd_size : -1;
}

tutti_status links_measure(tutti_comm *comm, link_result links[LINK_ROUNDS])
{
    int rank = tutti_rank(comm);
    int size = tutti_size(comm);
    probe self = {comm, .buffer = memset(allocate(MAX_BYTES, 1), 1, MAX_BYTES)};
    for (int round = 0; round < LINK_ROUNDS; round++) {
        links[round] = (link_result){.peer = -1};
        if (round >= ((size - 1) | 1) || self.status != TUTTI_OK)
            continue;
        self.status = tutti_barrier(comm, TUTTI_HOST);
        self.peer = partner_of(rank, size, round);
        if (self.peer < 0)
            continue;
        if (self.peer < rank)
            serve(&self);
        links[round] = measure_link(&self);
        if (self.peer > rank)
            serve(&self);
    }
    free(self.buffer);
    return self.status;
}
