/* Inits and splits, which the end of a group waits for. A split all-gathers colours and keys on the
 * parent; then each colour bootstraps on its own. */
#include "api/call.h"
#include "base/outcome.h"
#include "base/system.h"

typedef struct {
    int32_t color;
    int32_t key;
    tt_bootstrap_id id; /* used if this is its colour's lowest rank */
} split_info;

struct tt_pending_init {
    tt_pending_init *next;
    tutti_comm *comm;  /* NULL until a split has all ranks' colors and keys */
    tutti_comm **part; /* NULL for an init, which uses none of the rest */
    tutti_comm *parent;
    tt_options options;
    split_info infos[];
};

bool tt_group_holds(const tutti_comm *comm)
{
    for (const tt_pending_init *pending = *tt_group_pending_inits(); pending;
         pending = pending->next)
        if (pending->comm == comm)
            return true;
    return comm->group != NULL;
}

static void add_pending(tt_pending_init *pending)
{
    pending->next = *tt_group_pending_inits();
    *tt_group_pending_inits() = pending;
}

tutti_status tt_group_join(tutti_comm *comm)
{
    if (!tt_group_is_open() && !comm->options.nonblocking)
        return tt_comm_join(comm);
    TT_TRY(tt_comm_join_in_background(comm));
    if (!tt_group_is_open())
        return TUTTI_IN_PROGRESS;
    tt_pending_init *pending = calloc(1, sizeof *pending);
    if (!pending) {
        tt_comm_abort(comm);
        return TT_FAIL_SYSTEM("cannot allocate a group");
    }
    pending->comm = comm;
    add_pending(pending);
    return TUTTI_OK;
}

static tutti_status queue_gather(tt_pending_init *split, split_info own, const tutti_config *config)
{
    tutti_comm *parent = split->parent;
    if (config)
        TT_TRY(tt_options_read(config, &split->options));
    if (!split->options.device.context)
        split->options.device = parent->options.device;
    TT_TRY(tt_random_fill(&own.id, sizeof own.id));
    split->infos[parent->rank] = own;
    tt_call gather = {.signature = {.count = sizeof own,
                                    .detail = TT_DETAIL_SPLIT,
                                    .kind = TT_ALLGATHER,
                                    .type = TUTTI_U8},
                      .in = &split->infos[parent->rank],
                      .out = split->infos,
                      .stream = TUTTI_HOST,
                      .count = sizeof own,
                      .in_place = true,
                      .unit = 1};
    return tt_group_submit(parent, &gather);
}

static tutti_status queue_split(tutti_comm *parent, split_info own, const tutti_config *config,
                                tutti_comm **part)
{
    tt_pending_init *split = calloc(1, sizeof *split + (size_t)parent->size * sizeof own);
    if (!split)
        return tt_team_raise_own(&parent->team, TT_FAIL_SYSTEM("cannot allocate a split"));
    *split = (tt_pending_init){.part = part, .parent = parent, .options = tt_options_of(parent)};
    split->options.name = (tt_name){""};
    tutti_status status = queue_gather(split, own, config);
    if (status == TUTTI_OK)
        add_pending(split);
    else
        free(split);
    return status;
}

static tutti_status begin_split(tutti_comm *comm, int color, tutti_comm **part)
{
    /* Atomic, since an aborting thread may read it; relaxed, as NULL publishes nothing. */
    if (part)
        __atomic_store_n(part, NULL, __ATOMIC_RELAXED);
    if (!part || !comm)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_split: %s is NULL", part ? "comm" : "part");
    if (color < TUTTI_NO_COLOR)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_split: color is %d, but must be 0 or more, or TUTTI_NO_COLOR", color);
    TT_TRY(tt_group_check_comm(comm));
    return tutti_group_begin();
}

tutti_status tutti_split(tutti_comm *comm, int color, int key, tutti_comm **part,
                         const tutti_config *config)
{
    TT_TRY(tt_call_end(comm, TT_ALLGATHER, begin_split(comm, color, part)));
    tutti_status status =
        tt_call_end(comm, TT_ALLGATHER, queue_split(comm, (split_info){color, key}, config, part));
    tutti_status ended = tutti_group_end();
    return status == TUTTI_OK ? ended : status;
}

/* After a group that failed: whether the all-gather ran all the same. */
static bool has_gathered(const tt_pending_init *split)
{
    const tutti_comm *parent = split->parent;
    if (tt_comm_phase(parent) != TT_READY || tt_team_failed(&parent->team))
        return false;
    /* Ids are random, and the array starts as zeros. */
    tt_bootstrap_id id = split->infos[(parent->rank + 1) % parent->size].id;
    return (id.high | id.low) != 0;
}

static int by_key_then_rank(const void *left, const void *right, void *context)
{
    const split_info *infos = context;
    int a = *(const int *)left;
    int b = *(const int *)right;
    if (infos[a].key != infos[b].key)
        return infos[a].key < infos[b].key ? -1 : 1;
    return a - b;
}

static tutti_status create_part(tt_pending_init *split)
{
    tutti_comm *parent = split->parent;
    int color = split->infos[parent->rank].color;
    int *members = calloc((size_t)parent->size, sizeof *members);
    if (!members)
        return TT_FAIL_SYSTEM("cannot allocate a split");
    int size = 0;
    for (int rank = 0; rank < parent->size; rank++)
        if (split->infos[rank].color == color)
            members[size++] = rank;
    tt_bootstrap_id id = split->infos[members[0]].id;
    qsort_r(members, (size_t)size, sizeof *members, by_key_then_rank, split->infos);
    int rank = 0;
    while (members[rank] != parent->rank)
        rank++;
    tt_bootstrap_args entry = {.rank = rank, .size = size, .handle.id = id};
    return tt_comm_create(TT_FROM_SPLIT, &split->options, &entry, parent, members, &split->comm);
}

static tutti_status start_part(tt_pending_init *split, bool is_only)
{
    if (split->infos[split->parent->rank].color == TUTTI_NO_COLOR)
        return TUTTI_OK;
    tutti_status status = create_part(split);
    if (status != TUTTI_OK)
        return tt_team_raise_own(&split->parent->team, status);
    /* Release: as in init, another thread may read the handle to abort it. */
    __atomic_store_n(split->part, split->comm, __ATOMIC_RELEASE);
    return is_only && !split->options.nonblocking ? tt_comm_join(split->comm)
                                                  : tt_comm_join_in_background(split->comm);
}

tutti_status tt_pending_inits_finish(tt_pending_init *first, tutti_status flushed)
{
    tt_outcome outcome = {TUTTI_OK};
    tt_outcome_add(&outcome, flushed);
    /* Even if another call of the group failed, ranks that got this one's color and key wait for
     * it. */
    for (tt_pending_init *pending = first; pending; pending = pending->next)
        if (pending->part && (outcome.status == TUTTI_OK || has_gathered(pending)))
            tt_outcome_add(&outcome, start_part(pending, !first->next));
    bool in_progress = false;
    for (tt_pending_init *next, *pending = first; pending; pending = next) {
        next = pending->next;
        if (pending->comm && pending->comm->options.nonblocking)
            in_progress = true;
        else if (pending->comm)
            tt_outcome_add(&outcome, tt_comm_await_join(pending->comm));
        free(pending);
    }
    TT_TRY(tt_outcome_end(&outcome));
    return in_progress ? TUTTI_IN_PROGRESS : TUTTI_OK;
}
