/* Descriptors that never block, and are closed on exec and in a forked child. */
#ifndef TT_BASE_DESCRIPTOR_H
#define TT_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/queue.h>

#include "net/ip.h"

/* Constructor priorities. Low ones lock last before a fork, and run first in the child. */
#define TT_FORK_DESCRIPTORS 900
#define TT_FORK_LOOP 901

/* Must stay where it is while it is open. */
typedef struct tt_descriptor {
    int number; /* -1 when closed */
    LIST_ENTRY(tt_descriptor) link;
} tt_descriptor;

/* Each is false, with errno set and the descriptor closed, if the system refuses. */
bool tt_descriptor_socket(tt_descriptor *descriptor, int family);
bool tt_descriptor_accept(tt_descriptor *descriptor, int listener, tt_endpoint *peer);
bool tt_descriptor_epoll(tt_descriptor *descriptor);
bool tt_descriptor_event(tt_descriptor *descriptor);

void tt_descriptor_set(const tt_descriptor *descriptor, int level, int option, int value);

/* Keeps errno. */
void tt_descriptor_close(tt_descriptor *descriptor);

#endif
