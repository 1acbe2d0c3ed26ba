#include "net/hca_filter.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define SPACES " \t\r\n"
#define SEPARATORS "," SPACES
#define DIGITS "0123456789"
#define MAX_FIELDS 3 /* a port, and then NCCL's rail and plane, which Tutti has no use for */

static bool parse_item(const char *text, size_t length, bool exact, tt_hca_rule *rule)
{
    const char *at = text;
    while (isalnum((unsigned char)*at) || (*at && strchr("_-.", *at)))
        at++;
    size_t name_length = (size_t)(at - text);
    bool starred = *at == '*';
    if (name_length >= sizeof rule->name || (name_length == 0 && !starred))
        return false;
    *rule = (tt_hca_rule){.exact = exact && !starred, .port = -1};
    memcpy(rule->name, text, name_length);
    at += starred;
    for (int field = 0; field < MAX_FIELDS && *at == ':'; field++) {
        size_t digits = strspn(++at, DIGITS);
        if (digits > 3)
            return false;
        if (field == 0 && digits > 0)
            rule->port = (int)strtol(at, NULL, 10);
        at += digits;
    }
    return at == text + length;
}

tutti_status tt_hca_filter_read(tt_hca_filter *filter)
{
    const char *at = getenv("TUTTI_HCA");
    at = tt_skip_spaces(at ? at : "");
    size_t marks = strspn(at, "^=" SPACES);
    bool exact = memchr(at, '=', marks) != NULL;
    *filter = (tt_hca_filter){.is_set = *at != '\0', .excludes = memchr(at, '^', marks) != NULL};
    for (at += marks; *(at += strspn(at, SEPARATORS));) {
        /* People repeat the marks before each name. */
        if ((*at == '^' && filter->excludes) || (*at == '=' && exact)) {
            at++;
            continue;
        }
        if (filter->count == TT_HCA_RULES)
            return TT_FAIL(TUTTI_ERR_ARGUMENT, "TUTTI_HCA (or NCCL_IB_HCA) has more than %d items",
                           TT_HCA_RULES);
        size_t length = strcspn(at, SEPARATORS);
        if (!parse_item(at, length, exact, &filter->rules[filter->count++]))
            return TT_FAIL(TUTTI_ERR_ARGUMENT,
                           "TUTTI_HCA (or NCCL_IB_HCA) has \"%.*s\", but must list RDMA devices "
                           "such as mlx5_0 or mlx5_0:1 between commas, with ^ and = at its start",
                           (int)TT_MIN(length, 80), at);
        at += length;
    }
    return TUTTI_OK;
}

bool tt_hca_filter_matches(const tt_hca_filter *filter, const char *name, int port)
{
    bool listed = filter->count == 0;
    for (int i = 0; i < filter->count && !listed; i++) {
        const tt_hca_rule *rule = &filter->rules[i];
        listed = strncasecmp(name, rule->name, strlen(rule->name) + rule->exact) == 0 &&
                 (rule->port < 0 || rule->port == port);
    }
    return listed != filter->excludes;
}

bool tt_hca_filter_names_devices(const tt_hca_filter *filter)
{
    return !filter->excludes && filter->count > 0 && filter->rules[0].name[0] != '\0';
}
