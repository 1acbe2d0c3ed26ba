/* Compares what the library declares of PMIx with PMIx's own header. */
#include "bootstrap/launch/pmix_api.h"
#include "base/compiler.h"

#include "support/check.h"

#ifdef HAVE_PMIX
#include <pmix.h>

int main(void)
{
    CHECK(sizeof(tt_pmix_process) == sizeof(pmix_proc_t));
    CHECK(offsetof(tt_pmix_process, rank) == offsetof(pmix_proc_t, rank));
    CHECK(sizeof(tt_pmix_value) == sizeof(pmix_value_t));
    CHECK(offsetof(tt_pmix_value, string) == offsetof(pmix_value_t, data));
    CHECK(sizeof(tt_pmix_info) == sizeof(pmix_info_t));
    CHECK(offsetof(tt_pmix_info, flags) == offsetof(pmix_info_t, flags));
    CHECK(offsetof(tt_pmix_info, value) == offsetof(pmix_info_t, value));
    CHECK(sizeof(pmix_scope_t) == sizeof(uint8_t) && sizeof(pmix_data_type_t) == sizeof(uint16_t));
    const uint32_t numbers[][2] = {{TT_PMIX_ALL_RANKS, PMIX_RANK_WILDCARD},
                                   {TT_PMIX_GLOBAL, PMIX_GLOBAL},
                                   {TT_PMIX_BOOL, PMIX_BOOL},
                                   {TT_PMIX_STRING, PMIX_STRING},
                                   {TT_PMIX_UINT16, PMIX_UINT16},
                                   {TT_PMIX_UINT32, PMIX_UINT32}};
    for (size_t i = 0; i < TT_COUNT_OF(numbers); i++)
        CHECK(numbers[i][0] == numbers[i][1]);
    CHECK(strcmp(TT_PMIX_JOB_SIZE, PMIX_JOB_SIZE) == 0);
    CHECK(strcmp(TT_PMIX_LOCAL_SIZE, PMIX_LOCAL_SIZE) == 0);
    CHECK(strcmp(TT_PMIX_LOCAL_RANK, PMIX_LOCAL_RANK) == 0);
    CHECK(strcmp(TT_PMIX_COLLECT, PMIX_COLLECT_DATA) == 0);
    return 0;
}
#else
int main(void)
{
    SKIP("PMIx's header is not installed");
}
#endif
