#include "bootstrap/launch/store.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/outcome.h"
#include "bootstrap/launch/handle_thread.h"

#define NO_TICKET "none"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
static uint64_t turns_given;
static uint64_t turns_ended;

typedef struct {
    const tt_store *store;
    uint64_t turn;
    int rank;
    char value[TT_STORE_VALUE_BYTES];
    tt_outcome outcome;
} exchange;

static tutti_status broadcast_in_turn(exchange *own)
{
    char key[32];
    snprintf(key, sizeof key, "tutti-%llu", (unsigned long long)own->turn);
    pthread_mutex_lock(&lock);
    while (turns_ended != own->turn)
        pthread_cond_wait(&turn_ended, &lock);
    pthread_mutex_unlock(&lock);
    tutti_status status = own->store->broadcast(own->rank, key, own->value);
    pthread_mutex_lock(&lock);
    turns_ended++;
    pthread_cond_broadcast(&turn_ended);
    pthread_mutex_unlock(&lock);
    return status;
}

static tutti_status take_part(const tt_errand *errand, void *context, tt_bootstrap_handle *ticket)
{
    (void)errand;
    exchange *own = context;
    tt_outcome_add(&own->outcome, broadcast_in_turn(own));
    TT_TRY(tt_outcome_end(&own->outcome));
    if (strcmp(own->value, NO_TICKET) == 0)
        return TT_FAIL(TUTTI_ERR_PEER_LOST, "rank 0 cannot start; its own error says why");
    tutti_id id;
    if (!tt_id_parse(own->value, &id))
        return TT_FAIL(TUTTI_ERR_SYSTEM, "%s returned a damaged id", own->store->name);
    return tt_handle_from_id(&id, ticket);
}

tutti_status tt_store_fetch(const tt_store *store, tt_reach reach, tt_bootstrap_args *entry)
{
    exchange own = {.store = store, .rank = entry->rank, .value = NO_TICKET};
    tutti_id id;
    if (entry->rank == 0 && tt_outcome_add(&own.outcome, tt_reach_create_id(reach, &id)))
        tt_id_format(&id, own.value);
    char awaited[128];
    snprintf(awaited, sizeof awaited,
             "not all %d ranks have called tutti_init; %s does not tell which", entry->size,
             store->name);
    pthread_mutex_lock(&lock);
    own.turn = turns_given;
    tutti_status status = tt_errand_start(take_part, &own, sizeof own, awaited, &entry->source);
    turns_given += status == TUTTI_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

static void (*pending_farewell)(void);
static pid_t speaker; /* a forked child must not speak for it */
static bool exits_well;

static void note_exit(int status, void *unused)
{
    (void)unused;
    exits_well = status == 0;
}

void tt_store_at_exit(void (*farewell)(void))
{
    pthread_mutex_lock(&lock);
    if (!pending_farewell)
        on_exit(note_exit, NULL);
    pending_farewell = farewell;
    speaker = getpid();
    pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void say_farewell(void)
{
    if (!exits_well || speaker != getpid())
        return;
    pthread_mutex_lock(&lock);
    bool idle = turns_ended == turns_given;
    pthread_mutex_unlock(&lock);
    if (idle)
        pending_farewell();
}
