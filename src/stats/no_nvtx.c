/* For a build without the CUDA toolkit's headers. */
#include "stats/nvtx.h"

bool tt_nvtx_wanted(void)
{
    return false;
}

void tt_nvtx_push(const char *name, uint64_t bytes)
{
    (void)name, (void)bytes;
}

void tt_nvtx_pop(void)
{
}
