/* Stands between one client and a port on loopback, records what passes, and may damage it. */
#ifndef TESTS_NET_TAP_H
#define TESTS_NET_TAP_H

#include "net/blocking.h"

#define TAP_BYTES 8192

enum { TO_SERVICE, TO_CLIENT };

typedef struct {
    tt_contact contact; /* to dial in place of the service's */
    long damage_at[2];  /* flips a bit of this byte, counting from 1, in each direction */
    size_t lengths[2];
    unsigned char bytes[2][TAP_BYTES];
    int target;
    int listener;
    pthread_t thread;
} tap;

/* Set `damage_at` first, and the rest to zeros. */
void tap_start(tap *self, const tt_contact *service);

/* Waits until one end has closed. */
void tap_finish(tap *self);

bool tap_saw(const tap *self, const void *bytes, size_t count);

#endif
