/* The registry of descriptors that a forked child closes. A child that kept its parent's sockets
 * would make a dead parent look alive to its peers. */
#ifndef TT_BASE_DESCRIPTOR_H
#define TT_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/queue.h>
#include <sys/socket.h>

/* Constructor priorities of the fork handlers whose order matters. A fork takes the locks from the
 * highest priority down, after those of all other handlers; the child's run from the lowest up. */
#define TT_FORK_DESCRIPTORS 900
#define TT_FORK_REGIONS 910
#define TT_FORK_LOOP 920

/* Must not move while it is open. */
typedef struct tt_descriptor {
    int number; /* -1 when closed */
    LIST_ENTRY(tt_descriptor) link;
} tt_descriptor;

#define TT_DESCRIPTOR_CLOSED ((tt_descriptor){.number = -1})

/* These open a descriptor that never blocks and is closed on exec. If the system refuses, they
 * return false with errno set, and leave it closed. */
bool tt_descriptor_socket(tt_descriptor *descriptor, int family, int type);
bool tt_descriptor_accept(tt_descriptor *descriptor, int listener, struct sockaddr *peer,
                          socklen_t peer_bytes);
bool tt_descriptor_epoll(tt_descriptor *descriptor);
bool tt_descriptor_event(tt_descriptor *descriptor);

/* Registers one that came some other way, or -1. */
void tt_descriptor_adopt(tt_descriptor *descriptor, int number);

/* `to` is closed, and `from` is afterwards. */
void tt_descriptor_move(tt_descriptor *from, tt_descriptor *to);

/* Sets a socket option, and ignores a failure. */
void tt_descriptor_set(const tt_descriptor *descriptor, int level, int option, int value);

/* Does nothing if it is closed. Keeps errno. */
void tt_descriptor_close(tt_descriptor *descriptor);

#endif
