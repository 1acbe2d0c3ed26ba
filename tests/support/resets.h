/* Resets this process's own TCP connections, as a firewall or a load balancer might. */
#ifndef TESTS_SUPPORT_RESETS_H
#define TESTS_SUPPORT_RESETS_H

#include <stdbool.h>
#include <stdint.h>

/* The peer gets an RST, this end gets ECONNRESET, and what either kernel held is lost. False if the
 * descriptor is not an established TCP connection, or is one that the program inherited. */
bool resets_one(int descriptor);

/* Both return how many they have reset. Any thread may call them at any time. */
int resets_all(void);
int resets_some(uint64_t *random, int percent);

/* A thread that calls resets_some at random moments, `mean_microseconds` apart. One at a time. */
void resets_start(uint64_t seed, long mean_microseconds, int percent);

/* The same, but each pause is a little longer than the last. So handshakes get through in the end,
 * however busy the machine is. */
void resets_start_easing(uint64_t seed, long first_microseconds, int percent);

/* Returns how many connections the thread has reset. */
long resets_stop(void);

#endif
