/* Stands in for NVIDIA's profilers: NVTX loads it, and it prints each range as it ends. */
#define NVTX_NO_IMPL
#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

#define MOST_DEPTH 4

static _Thread_local char open_ranges[MOST_DEPTH][64];
static _Thread_local int depth;

static nvtxDomainHandle_t create_domain(const char *name)
{
    return (nvtxDomainHandle_t)name;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
    snprintf(open_ranges[depth], sizeof open_ranges[depth], "%s %s %" PRIu64, (const char *)domain,
             range->message.ascii, range->payload.ullValue);
    return depth++;
}

static int pop(nvtxDomainHandle_t domain)
{
    (void)domain;
    depth--;
    printf("range %d %s\n", depth, open_ranges[depth]);
    return depth;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size))
        return 0;
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
