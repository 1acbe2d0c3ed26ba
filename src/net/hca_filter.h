/* The language of TUTTI_HCA, which is NCCL_IB_HCA's: a list of prefixes of RDMA devices' names,
 * each perhaps with ":port". A leading `^` inverts it, and a leading `=` makes the names exact. */
#ifndef TT_NET_HCA_FILTER_H
#define TT_NET_HCA_FILTER_H

#include <stdbool.h>

#include "base/error.h"

#define TT_HCA_RULES 64
#define TT_HCA_NAME_BYTES 64

typedef struct {
    char name[TT_HCA_NAME_BYTES];
    bool exact;
    int port; /* -1 for all */
} tt_hca_rule;

typedef struct {
    bool is_set;
    bool excludes;
    int count;
    tt_hca_rule rules[TT_HCA_RULES];
} tt_hca_filter;

/* From the environment. */
tutti_status tt_hca_filter_read(tt_hca_filter *filter);

bool tt_hca_filter_matches(const tt_hca_filter *filter, const char *name, int port);

/* Whether it lists the devices to use, unlike "*" or a list of those to avoid. */
bool tt_hca_filter_names_devices(const tt_hca_filter *filter);

#endif
