#include "base/descriptor.h"

#include <errno.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/compiler.h"

/* Held from before a descriptor exists until it is listed, so that no fork comes between. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tt_descriptor) open_descriptors;

static void lock_list(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_listed(tt_descriptor *descriptor)
{
    LIST_REMOVE(descriptor, link);
    close(descriptor->number);
    descriptor->number = -1;
}

static void close_in_child(void)
{
    while (!LIST_EMPTY(&open_descriptors))
        close_listed(LIST_FIRST(&open_descriptors));
    unlock_list();
}

TT_AT_FORK(lock_list, unlock_list, close_in_child, TT_FORK_DESCRIPTORS)

static bool enlist_and_unlock(tt_descriptor *descriptor, int number)
{
    descriptor->number = number;
    if (number >= 0)
        LIST_INSERT_HEAD(&open_descriptors, descriptor, link);
    unlock_list();
    return number >= 0;
}

bool tt_descriptor_socket(tt_descriptor *descriptor, int family, int type)
{
    lock_list();
    return enlist_and_unlock(descriptor, socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

bool tt_descriptor_accept(tt_descriptor *descriptor, int listener, struct sockaddr *peer,
                          socklen_t peer_bytes)
{
    lock_list();
    return enlist_and_unlock(descriptor,
                             accept4(listener, peer, &peer_bytes, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

void tt_descriptor_adopt(tt_descriptor *descriptor, int number)
{
    lock_list();
    enlist_and_unlock(descriptor, number);
}

void tt_descriptor_move(tt_descriptor *from, tt_descriptor *to)
{
    lock_list();
    int number = from->number;
    if (number >= 0)
        LIST_REMOVE(from, link);
    from->number = -1;
    enlist_and_unlock(to, number);
}

bool tt_descriptor_epoll(tt_descriptor *descriptor)
{
    lock_list();
    return enlist_and_unlock(descriptor, epoll_create1(EPOLL_CLOEXEC));
}

bool tt_descriptor_event(tt_descriptor *descriptor)
{
    lock_list();
    return enlist_and_unlock(descriptor, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

void tt_descriptor_set(const tt_descriptor *descriptor, int level, int option, int value)
{
    setsockopt(descriptor->number, level, option, &value, sizeof value);
}

void tt_descriptor_close(tt_descriptor *descriptor)
{
    if (descriptor->number < 0)
        return;
    int cause = errno;
    lock_list();
    close_listed(descriptor);
    unlock_list();
    errno = cause;
}
