/* Records the TCP traffic over IPv4 on one host's link, as an eavesdropper at the switch would. */
#ifndef TESTS_SUPPORT_CAPTURE_H
#define TESTS_SUPPORT_CAPTURE_H

#include <netinet/in.h>
#include <stdbool.h>

#define CAPTURE_FLOWS 64
#define FLOW_BYTES 65536

/* One direction of one connection. */
typedef struct {
    struct sockaddr_in from;
    struct sockaddr_in to;
    uint32_t first; /* the sequence number of bytes[0] */
    bool from_caller;
    size_t length;
    unsigned char bytes[FLOW_BYTES];
} flow;

typedef struct {
    int socket;
    int count;
    flow flows[CAPTURE_FLOWS];
} capture;

/* Moves the calling thread to the switch. */
void capture_start(capture *self, int host);

/* Takes in what has passed so far, waiting a moment for it. Fails if any packet was missed. */
void capture_collect(capture *self);

bool capture_saw(const capture *self, const void *bytes, size_t count);

#endif
