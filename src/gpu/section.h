/* The GPU layer's section of the segment: a page for each rank of this machine, which the driver
 * pins, and then some bytes for each directed pair of them. */
#ifndef TT_GPU_SECTION_H
#define TT_GPU_SECTION_H

#include <unistd.h>

#include "control/team.h"

#define TT_GPU_PAIR_BYTES 1024

/* The driver pins whole system pages, which may be larger than TT_PAGE. */
static inline size_t tt_gpu_pages_bytes(int ranks)
{
    return TT_ROUND_UP((size_t)ranks * TT_PAGE, (size_t)sysconf(_SC_PAGESIZE));
}

static inline size_t tt_gpu_section_bytes(int ranks)
{
    return tt_gpu_pages_bytes(ranks) + (size_t)ranks * (size_t)ranks * TT_GPU_PAIR_BYTES;
}

/* The pages are adjacent, in the order of local indices. */
static inline void *tt_gpu_page_of(const tt_team *team, int rank)
{
    char *pages = tt_segment_section(team->segment, TT_SECTION_GPU);
    return pages + (size_t)tt_team_local_index(team, rank) * TT_PAGE;
}

static inline void *tt_gpu_pair_of(const tt_team *team, int from, int to)
{
    char *pages = tt_segment_section(team->segment, TT_SECTION_GPU);
    size_t pair = (size_t)tt_team_local_index(team, from) * (size_t)team->local_size +
                  (size_t)tt_team_local_index(team, to);
    return pages + tt_gpu_pages_bytes(team->local_size) + pair * TT_GPU_PAIR_BYTES;
}

#endif
