/* Start-up over the caller's own all-gather, in two rounds. The first shows rank 0 whether all are
 * on its machine, in which case no port is opened. The second carries the id. */
#include <stdio.h>

#include "api/call.h"
#include "base/system.h"
#include "bootstrap/launch/launch.h"
#include "shm/unix_socket.h"

/* One rank's part of the all-gather. With valid arguments, even a failed rank takes part. */
typedef struct {
    int32_t rank;
    int32_t status;
    union {
        struct {
            tt_bootstrap_id marker; /* names a socket that only this rank's machine can reach */
            int32_t scope; /* the tt_bootstrap_scope that it needs if all ranks are local */
        };
        tutti_id id;      /* from rank 0, in the second round */
        char reason[248]; /* from a rank that failed */
    };
} contribution;

typedef struct {
    tutti_allgather_fn *allgather;
    void *context;
    int rank;
    int size;
    contribution *gathered;
} exchange;

static tutti_status prepare(tutti_comm **comm, const tutti_config *config, tt_descriptor *marker,
                            contribution *own)
{
    if (!comm)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_init_with: comm is NULL");
    tt_options options;
    TT_TRY(tt_options_read(config, &options));
    own->scope = (int32_t)tt_bootstrap_scope_of(&options.settings, true);
    TT_TRY(tt_random_fill(&own->marker, sizeof own->marker));
    TT_TRY(tt_unix_open(marker, SOCK_DGRAM));
    tt_unix_address address = tt_unix_address_of("marker", own->marker.high, own->marker.low);
    return tt_unix_bind(marker, &address)
               ? TUTTI_OK
               : TT_FAIL_SYSTEM("cannot bind a socket to find the other ranks");
}

static tt_bootstrap_scope find_scope(const exchange *ranks, const tt_descriptor *probe)
{
    tt_bootstrap_scope scope = TT_SCOPE_SHM;
    for (int rank = 0; rank < ranks->size && scope != TT_SCOPE_NETWORK; rank++) {
        const contribution *theirs = &ranks->gathered[rank];
        tt_unix_address address =
            tt_unix_address_of("marker", theirs->marker.high, theirs->marker.low);
        bool is_local = tt_unix_connect(probe, &address);
        scope = is_local ? TT_MAX(scope, (tt_bootstrap_scope)theirs->scope) : TT_SCOPE_NETWORK;
    }
    return scope;
}

static tutti_status check_gathered(const contribution *gathered, int size)
{
    for (int rank = 0; rank < size; rank++) {
        const contribution *theirs = &gathered[rank];
        if (theirs->rank != rank || !tutti_status_name((tutti_status)theirs->status))
            return TT_FAIL(TUTTI_ERR_MISMATCH,
                           "tutti_init_with: place %d of the all-gather does not hold what rank %d "
                           "gave; its order must be that of the ranks",
                           rank, rank);
        if (theirs->status != TUTTI_OK)
            return TT_FAIL((tutti_status)theirs->status, "rank %d cannot start: %.*s", rank,
                           (int)sizeof theirs->reason, theirs->reason);
    }
    return TUTTI_OK;
}

/* One round, from which every rank learns the first failure. */
static tutti_status gather_round(const exchange *ranks, tutti_status status, contribution *own)
{
    own->status = status;
    if (status != TUTTI_OK)
        snprintf(own->reason, sizeof own->reason, "%s", tutti_last_error());
    const char *failure = ranks->allgather(ranks->context, own, ranks->gathered, sizeof *own);
    TT_TRY(status);
    return failure ? TT_FAIL(TUTTI_ERR_SYSTEM, "the ranks cannot exchange an id: %s", failure)
                   : check_gathered(ranks->gathered, ranks->size);
}

static tutti_status exchange_id(const exchange *ranks, tutti_comm **comm,
                                const tutti_config *config, tt_descriptor *marker, tutti_id *id)
{
    contribution own = {.rank = ranks->rank, .reason = ""};
    TT_TRY(gather_round(ranks, prepare(comm, config, marker, &own), &own));
    tutti_status status =
        ranks->rank == 0 ? tt_id_create(find_scope(ranks, marker), &own.id) : TUTTI_OK;
    TT_TRY(gather_round(ranks, status, &own));
    *id = ranks->gathered[0].id;
    return TUTTI_OK;
}

tutti_status tutti_init_with(tutti_comm **comm, tutti_allgather_fn *allgather, void *context,
                             int rank, int size, const tutti_config *config)
{
    /* Atomic, as another thread may poll it; relaxed, as NULL publishes nothing. */
    if (comm)
        __atomic_store_n(comm, NULL, __ATOMIC_RELAXED);
    exchange ranks = {allgather, context, rank, size};
    TT_REQUIRE(allgather);
    TT_TRY(tt_check_rank_and_size(__func__, rank, size));
    ranks.gathered = calloc((size_t)size, sizeof *ranks.gathered);
    if (!ranks.gathered)
        return TT_FAIL_SYSTEM("tutti_init_with: cannot allocate room for the all-gather");
    tt_descriptor marker = TT_DESCRIPTOR_CLOSED;
    tutti_id id;
    tutti_status status = exchange_id(&ranks, comm, config, &marker, &id);
    tt_descriptor_close(&marker);
    free(ranks.gathered);
    TT_TRY(status);
    return tutti_init_rank(comm, &id, rank, size, config);
}
