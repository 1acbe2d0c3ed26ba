/* The host section of the segment: a tt_host_flags for each rank of this machine, and then the
 * offers of host/offers.h. */
#ifndef TT_HOST_SECTION_H
#define TT_HOST_SECTION_H

#include "control/team.h"

typedef struct {
    alignas(TT_CACHE_LINE) _Atomic uint32_t readers; /* see host/zcopy.h */
    _Atomic uint32_t has_withdrawn;                  /* see host/offers.h */
} tt_host_flags;

static inline tt_host_flags *tt_host_flags_of(const tt_team *team, int local_index)
{
    return (tt_host_flags *)tt_segment_section(team->segment, TT_SECTION_HOST) + local_index;
}

#endif
