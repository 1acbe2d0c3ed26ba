/* The language of TUTTI_IFACE: a list of name prefixes, addresses and subnets. From a `^` on, items
 * exclude. From a `=` on, until the next `^`, names are exact unless they end in `*`. */
#ifndef TT_NET_FILTER_H
#define TT_NET_FILTER_H

#include <net/if.h>

#include "net/contact.h"

#define TT_FILTER_RULES 64

typedef struct {
    bool excludes;
    bool exact;
    char name[IF_NAMESIZE]; /* empty for a subnet */
    tt_ip subnet;
    int prefix;
} tt_filter_rule;

typedef struct {
    int count;
    tt_filter_rule rules[TT_FILTER_RULES];
} tt_filter;

tutti_status tt_filter_parse(const char *text, tt_filter *filter);
bool tt_filter_matches(const tt_filter *filter, const char *name, const tt_ip *address);

/* Whether it is just "lo". */
bool tt_filter_is_loopback(const tt_filter *filter);

#endif
