/* Memory that peers can address. */
#include "api/call.h"
#include "shm/region.h"

tutti_status tutti_alloc(void **buffer, size_t bytes, tutti_memory where)
{
    TT_REQUIRE(buffer);
    *buffer = NULL;
    if ((unsigned)where > TUTTI_MEMORY_GPU)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_alloc: where is %d, not a tutti_memory",
                       (int)where);
    if (bytes > TT_MAX_BUFFER_BYTES)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_alloc: %zu bytes are more than the largest buffer, 2^48 bytes",
                       bytes);
    if (bytes == 0)
        return TUTTI_OK;
    return where == TUTTI_MEMORY_HOST ? tt_region_alloc_buffer(bytes, buffer)
                                      : tt_gpu_alloc(NULL, bytes, buffer);
}

tutti_status tutti_free(void *buffer)
{
    return !buffer || tt_region_free_host(buffer) ? TUTTI_OK : tt_gpu_free(buffer);
}

tutti_status tutti_register(const void *buffer, size_t bytes)
{
    if (!buffer || bytes == 0)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_register: the buffer is %s",
                       buffer ? "empty" : "NULL");
    return tt_gpu_register(buffer, bytes);
}

tutti_status tutti_deregister(const void *buffer)
{
    return buffer ? tt_gpu_deregister(buffer) : TUTTI_OK;
}

tutti_status tutti_gpu_support(void)
{
    return tt_gpu_support();
}
