#include "bootstrap/launch/store.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/outcome.h"

#define NO_HANDLE "none"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t broadcast_ended = PTHREAD_COND_INITIALIZER;
static uint64_t broadcasts_started;
static uint64_t broadcasts_ended;

typedef struct {
    const char *name;
    tt_store_broadcast *broadcast;
    uint64_t sequence;
    int rank;
    char value[TT_STORE_VALUE_BYTES];
    tt_outcome outcome;
} exchange;

static tutti_status broadcast_in_order(exchange *own)
{
    char key[32];
    snprintf(key, sizeof key, "tutti-%llu", (unsigned long long)own->sequence);
    pthread_mutex_lock(&lock);
    while (broadcasts_ended != own->sequence)
        pthread_cond_wait(&broadcast_ended, &lock);
    pthread_mutex_unlock(&lock);
    tutti_status status = own->broadcast(own->rank, key, own->value);
    pthread_mutex_lock(&lock);
    broadcasts_ended++;
    pthread_cond_broadcast(&broadcast_ended);
    pthread_mutex_unlock(&lock);
    return status;
}

static tutti_status broadcast_id(const tt_handle_thread *self, void *context,
                                 tt_bootstrap_handle *handle)
{
    (void)self;
    exchange *own = context;
    tt_outcome_add(&own->outcome, broadcast_in_order(own));
    TT_TRY(tt_outcome_end(&own->outcome));
    if (strcmp(own->value, NO_HANDLE) == 0)
        return TT_FAIL(TUTTI_ERR_PEER_LOST, "rank 0 cannot start; its own error says why");
    tutti_id id;
    if (!tt_id_parse(own->value, &id))
        return TT_FAIL(TUTTI_ERR_SYSTEM, "%s returned a damaged id", own->name);
    return tt_handle_from_id(&id, handle);
}

tutti_status tt_store_fetch(const char *name, tt_store_broadcast *broadcast,
                            tt_bootstrap_scope scope, tt_bootstrap_args *args)
{
    exchange own = {name, broadcast, .rank = args->rank, .value = NO_HANDLE};
    tutti_id id;
    if (args->rank == 0 && tt_outcome_add(&own.outcome, tt_id_create(scope, &id)))
        tt_id_format(&id, own.value);
    char timeout_reason[128];
    snprintf(timeout_reason, sizeof timeout_reason,
             "not all %d ranks have called tutti_init; %s does not tell which", args->size, name);
    pthread_mutex_lock(&lock);
    own.sequence = broadcasts_started;
    tutti_status status =
        tt_handle_thread_start(broadcast_id, &own, sizeof own, timeout_reason, &args->source);
    broadcasts_started += status == TUTTI_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

static void (*pending_finalize)(void);
static pid_t owner_pid; /* a forked child must not finalize */
static bool exited_ok;

static void record_exit(int status, void *unused)
{
    (void)unused;
    exited_ok = status == 0;
}

void tt_store_at_exit(void (*finalize)(void))
{
    pthread_mutex_lock(&lock);
    if (!pending_finalize)
        on_exit(record_exit, NULL);
    pending_finalize = finalize;
    owner_pid = getpid();
    pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void finalize_at_exit(void)
{
    if (!exited_ok || owner_pid != getpid())
        return;
    pthread_mutex_lock(&lock);
    bool idle = broadcasts_ended == broadcasts_started;
    pthread_mutex_unlock(&lock);
    if (idle)
        pending_finalize();
}
