/* Ranges for NVIDIA's profilers, in the domain "Tutti". */
#ifndef TT_STATS_NVTX_H
#define TT_STATS_NVTX_H

#include "base/signature.h"

/* Whether a profiler has asked for them, and this build has them. The rest is for that case. */
bool tt_nvtx_wanted(void);

/* Ranges nest within a thread. */
void tt_nvtx_push(const char *name, uint64_t bytes);
void tt_nvtx_pop(void);

#endif
