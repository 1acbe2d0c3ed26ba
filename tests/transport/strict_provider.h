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
    _Atomic long registrations; /* all that succeeded */
    _Atomic long dmabuf_registrations;
    _Atomic long cuda_registrations; /* of GPU memory by its address */
    _Atomic long reads_from_gpu;     /* that this process posted, flushes aside */
    _Atomic long reads_into_gpu;     /* those of them whose buffer was GPU memory too */
    _Atomic long flushes;
    _Atomic int protected_ranges; /* that have a protection key now */

    /* The test's switches. */
    _Atomic bool out_of_locked_memory;
    _Atomic bool forbids_sleep; /* it has a descriptor, but fi_trywait always says "again" */
    _Atomic bool allows_sleep;  /* it has one, and fi_trywait agrees unless a read is under way */
    _Atomic bool without_rxm;   /* as efa and cxi */
    _Atomic unsigned seconds_to_open;
    _Atomic bool declines_hmem;
    _Atomic bool declines_p2p; /* only without rxm, which does not know that option */
    _Atomic bool declines_dmabuf;
    _Atomic bool predates_dmabuf; /* it says that it is 1.17, not at least 1.20 */
    _Atomic bool fails_gpu_registration;
    _Atomic bool garbles_keys;   /* of reads, so that their targets refuse them */
    _Atomic bool needs_flush;    /* what is read into GPU memory stays invisible until a flush */
    _Atomic bool stalls_sends;   /* it says "again" to them */
    _Atomic bool stalls_flushes; /* likewise */
} strict_counts;

extern strict_counts strict_provider_counts;

#endif
