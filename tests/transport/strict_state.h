/* What the strict provider's files share. */
#ifndef TESTS_TRANSPORT_STRICT_STATE_H
#define TESTS_TRANSPORT_STRICT_STATE_H

#include <pthread.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "support/check.h"
#include "transport/fabric/abi.h"
#include "transport/strict_provider.h"

#define QUEUE_ENTRIES 8

/* A key holds its region's address above the real provider's key, which takes offsets. */
#define REAL_KEY_BITS 28
#define KEY_PAGE 4096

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
    struct fid_mr *real;
    bool has_protection_key;
} strict_region;

/* What a read has brought for GPU memory, but no kernel sees yet. */
typedef struct strict_write {
    struct strict_write *next;
    char *to;
    size_t bytes;
    long completion; /* its number among such reads; 0 while it is under way */
    char data[];
} strict_write;

/* A domain has one endpoint, and is the context of all its objects. One thread uses it at a time.
 */
struct strict_domain {
    struct fid_domain *handle;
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
    uint64_t real_keys;

    int sends, receives;
    unsigned calls;
    bool wants_progress;
    strict_write *writes;
    long completed_writes;
};

extern struct fi_info *strict_real_info;

/* ---- strict_memory.c ---- */

void strict_memory_attach(struct fid_domain *domain);
void strict_memory_free(strict_domain *domain);

/* ---- strict_transfers.c ---- */

void strict_transfers_attach(struct fid_ep *endpoint);
void strict_completions_attach(struct fid_cq *completions);
void strict_transfers_free(strict_domain *domain);

#endif
