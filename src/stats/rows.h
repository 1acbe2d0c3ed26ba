/* A rank's totals as the rows of tutti_stats. */
#ifndef TT_STATS_ROWS_H
#define TT_STATS_ROWS_H

#include "stats/counters.h"

/* `kernels` is what the GPU has counted. */
void tt_stats_visit(const tt_stats *stats, const tt_totals *kernels, tutti_stat_fn *visit,
                    void *context);
void tt_stats_visit_reconnects(tt_via via, tt_total total, tutti_stat_fn *visit, void *context);

/* A tutti_stat_fn that writes a line to stderr. Its context points at the rank, an int. */
void tt_stats_log(void *context, const tutti_stat *stat);

#endif
