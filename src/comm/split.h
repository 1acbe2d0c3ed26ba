/* A split all-gathers colours and keys on the parent; then each colour bootstraps on its own. */
#ifndef TT_COMM_SPLIT_H
#define TT_COMM_SPLIT_H

#include "comm/comm.h"

typedef struct {
    int32_t color;
    int32_t key;
    tt_bootstrap_id id; /* used if this is its colour's lowest rank */
} tt_split_info;

typedef struct {
    tutti_comm *parent;
    tt_options options;
    tt_split_info *infos;
} tt_split;

/* Gives the all-gather to issue. A split that has begun needs tt_split_end. */
tutti_status tt_split_begin(tt_split *split, tutti_comm *parent, int color, int key,
                            const tutti_config *config, tt_call *gather);

/* After a group that failed: whether the all-gather ran all the same. */
bool tt_split_has_gathered(const tt_split *split);

/* After the all-gather: a handle that has yet to join, or NULL for TUTTI_NO_COLOR. */
tutti_status tt_split_create(const tt_split *split, tutti_comm **part);
void tt_split_end(tt_split *split);

#endif
