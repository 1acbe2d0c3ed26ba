/* What a test sees of strict_provider.c, which it loads before the library looks for libfabric. */
#ifndef TESTS_TRANSPORT_STRICT_PROVIDER_H
#define TESTS_TRANSPORT_STRICT_PROVIDER_H

#include <stdbool.h>

typedef struct {
    _Atomic int open_endpoints;
    _Atomic int open_regions;
    _Atomic long refusals;
    _Atomic long forgeries;
    _Atomic long long_messages; /* beyond rxm's eager limit */

    /* The test's switches. */
    _Atomic bool out_of_locked_memory;
    _Atomic bool forbids_sleep; /* it has a descriptor, but fi_trywait always says "again" */
    _Atomic bool without_rxm;   /* as efa and cxi */
    _Atomic unsigned seconds_to_open;
} strict_counts;

extern strict_counts strict_provider_counts;

#endif
