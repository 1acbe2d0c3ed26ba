#include "shm/inbox.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/system.h"

typedef struct tt_inbox_item {
    struct tt_inbox_item *next;
    uint32_t key;
    tt_descriptor file; /* registered, or a forked child would keep the memory behind it alive */
} item;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tt_inbox) inboxes;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&inboxes);
}

TT_AT_FORK(NULL, NULL, forget_in_child)

void tt_inbox_open(tt_inbox *inbox, tt_inbox_name name)
{
    if (inbox->is_open)
        return;
    *inbox = (tt_inbox){.name = name, .is_open = true};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&inboxes, inbox, link);
    pthread_mutex_unlock(&lock);
}

void tt_inbox_close(tt_inbox *inbox)
{
    if (!inbox->is_open)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(inbox, link);
    pthread_mutex_unlock(&lock);
    inbox->is_open = false;
    for (item *left; (left = inbox->items); free(left)) {
        inbox->items = left->next;
        tt_descriptor_close(&left->file);
    }
}

tt_send_result tt_inbox_send(uint64_t process, tt_inbox_name name, uint32_t key, int file)
{
    tt_ipc_message message = {TT_IPC_FILE, .region = name.segment,
                              .address = (uint64_t)name.rank << 32 | key};
    return tt_ipc_send(process, message, file);
}

void tt_inbox_deliver(const tt_ipc_message *message, int file)
{
    pthread_mutex_lock(&lock);
    tt_inbox *inbox = LIST_FIRST(&inboxes);
    while (inbox &&
           (inbox->name.segment != message->region || inbox->name.rank != message->address >> 32))
        inbox = LIST_NEXT(inbox, link);
    item *added = inbox ? malloc(sizeof *added) : NULL;
    if (added) {
        *added = (item){inbox->items, (uint32_t)message->address};
        tt_descriptor_adopt(&added->file, file);
        inbox->items = added;
    } else if (inbox) {
        inbox->has_dropped = true;
    }
    pthread_mutex_unlock(&lock);
    if (!added && file >= 0)
        close(file);
}

static item **link_to(tt_inbox *inbox, uint32_t key)
{
    item **link = &inbox->items;
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

bool tt_inbox_find(tt_inbox *inbox, uint32_t key, int *file)
{
    pthread_mutex_lock(&lock);
    const item *found = *link_to(inbox, key);
    *file = found ? found->file.number : -1;
    bool has_arrived = found || inbox->has_dropped;
    pthread_mutex_unlock(&lock);
    return has_arrived;
}

void tt_inbox_discard(tt_inbox *inbox, uint32_t key)
{
    pthread_mutex_lock(&lock);
    item **link = link_to(inbox, key);
    item *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&lock);
    if (found)
        tt_descriptor_close(&found->file);
    free(found);
}
