#include "stats/nvtx.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdlib.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static nvtxDomainHandle_t domain;

static void create_domain(void)
{
    domain = nvtxDomainCreateA("Tutti");
}

bool tt_nvtx_wanted(void)
{
    /* This is how a profiler hands NVTX its library. */
    const char *profiler = getenv("NVTX_INJECTION64_PATH");
    return profiler && *profiler && pthread_once(&once, create_domain) == 0;
}

void tt_nvtx_push(const char *name, uint64_t bytes)
{
    nvtxEventAttributes_t range = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
                                   .payload.ullValue = bytes,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = name};
    nvtxDomainRangePushEx(domain, &range);
}

void tt_nvtx_pop(void)
{
    nvtxDomainRangePop(domain);
}
