/* What the strict provider's files share. */
#ifndef TESTS_TRANSPORT_STRICT_STATE_H
#define TESTS_TRANSPORT_STRICT_STATE_H

#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "support/check.h"
#include "transport/fabric/abi.h"
#include "transport/strict_provider.h"

#define QUEUE_ENTRIES 8

/* Keeps the table that all such objects share in `real_<table>`, and gives this one a copy, which
 * the statements change once. */
#define OVERRIDE(pointer, table, ...)                                                              \
    do {                                                                                           \
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;                                   \
        static __typeof__(real_##table) copy;                                                      \
        pthread_mutex_lock(&lock);                                                                 \
        if (copy.size == 0) {                                                                      \
            copy = real_##table = *(pointer);                                                      \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        pthread_mutex_unlock(&lock);                                                               \
        (pointer) = &copy;                                                                         \
    } while (0)

typedef struct strict_domain strict_domain;

typedef struct strict_region {
    struct fid_mr handle; /* first */
    struct strict_region *next;
    struct strict_region *next_lasting;
    strict_domain *domain;
    char *start;
    size_t bytes;
    uint64_t access;
    uint64_t key;
    bool bound, enabled, closed;
    bool is_lasting; /* it came through fi_mr_regattr, for many messages */

    /* For GPU memory: */
    char *nic_view; /* the provider's own mapping; NULL for host memory */
    pthread_t nic;
    int listener;
    bool has_protection_key;
} strict_region;

typedef struct strict_read {
    struct strict_read *next;
    void *context;
    struct sockaddr_in target;
    uint64_t address;
    uint64_t key;
    char *to;
    size_t bytes;
    bool needs_flush;
    long number;        /* in the order of completion */
    long flushes_up_to; /* for a flush: the last that was complete when it was posted */
    char data[];        /* until it is flushed */
} strict_read;

/* A domain has one endpoint, and is the context of all its objects. One thread uses it at a time.
 */
struct strict_domain {
    struct sockaddr_in name; /* its endpoint's, once memory is bound to that */
    struct fid_av *addresses;
    uint32_t api_version;
    uint64_t caps;
    int mr_mode;
    bool requires_p2p;
    bool forbids_cuda;

    strict_region *regions;
    strict_region *lasting;
    int open_regions;
    uint64_t least_key; /* that may be requested */

    int sends, receives;
    unsigned calls;
    bool wants_progress;
    strict_read *reads[QUEUE_ENTRIES]; /* under way */
    int read_count;
    void *failed_read;      /* its context, until the error is read */
    strict_read *invisible; /* complete, but no kernel sees their data yet */
    long completed_reads;
};

extern struct fi_info *strict_real_info;

/* ---- strict_memory.c ---- */

void strict_memory_attach(struct fid_domain *domain);
void strict_memory_free(strict_domain *domain);

/* ---- strict_nic.c ---- */

void strict_nic_start(strict_region *memory);
void strict_nic_stop(strict_region *memory);

/* False if the target has no such key, or no longer. A range beyond its region ends the target. */
bool strict_nic_read(const strict_read *read, char *to);

/* ---- strict_transfers.c ---- */

void strict_transfers_attach(struct fid_ep *endpoint);
void strict_completions_attach(struct fid_cq *completions);
void strict_transfers_free(strict_domain *domain);

#endif
