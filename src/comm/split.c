#include "comm/split.h"

#include "base/system.h"

tutti_status tt_split_begin(tt_split *split, tutti_comm *parent, int color, int key,
                            const tutti_config *config, tt_call *gather)
{
    *split = (tt_split){.parent = parent, .options = parent->options};
    if (config)
        TT_TRY(tt_options_read(config, &split->options));
    if (!split->options.device.context)
        split->options.device = parent->options.device;
    tt_split_info own = {color, key};
    TT_TRY(tt_random_fill(&own.id, sizeof own.id));
    split->infos = calloc((size_t)parent->size, sizeof own);
    if (!split->infos)
        return tt_team_raise_own(&parent->team, TT_FAIL_SYSTEM("cannot allocate a split"));
    split->infos[parent->rank] = own;
    *gather = (tt_call){.signature = {.count = sizeof own,
                                      .detail = TT_DETAIL_SPLIT,
                                      .kind = TT_ALLGATHER,
                                      .type = TUTTI_U8},
                        .in = &split->infos[parent->rank],
                        .out = split->infos,
                        .stream = TUTTI_HOST,
                        .count = sizeof own,
                        .in_place = true,
                        .unit = 1};
    return TUTTI_OK;
}

bool tt_split_has_gathered(const tt_split *split)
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
    const tt_split_info *infos = context;
    int a = *(const int *)left;
    int b = *(const int *)right;
    if (infos[a].key != infos[b].key)
        return infos[a].key < infos[b].key ? -1 : 1;
    return a - b;
}

tutti_status tt_split_create(const tt_split *split, tutti_comm **part)
{
    tutti_comm *parent = split->parent;
    int color = split->infos[parent->rank].color;
    *part = NULL;
    if (color == TUTTI_NO_COLOR)
        return TUTTI_OK;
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
    return tt_comm_create(&split->options, &entry, parent, members, part);
}

void tt_split_end(tt_split *split)
{
    free(split->infos);
}
