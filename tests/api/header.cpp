// tutti.h is valid C++, macros included, and declares its functions with C linkage.
#include "tutti.h"

extern "C" int tutti_version(void);

static_assert(sizeof(tutti_id) == 128, "an id is 128 plain bytes");

tutti_status sum_alone(float *value)
{
    const tutti_config config = TUTTI_CONFIG_INIT;
    tutti_comm *comm = nullptr;
    if (tutti_status status = tutti_init(&comm, &config))
        return status;
    return tutti_allreduce(comm, value, value, 1, TUTTI_F32, TUTTI_SUM, TUTTI_HOST);
}
