#include "net/filter.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/ip.h"

#define SEPARATORS ", \t\r\n"

static bool parse_subnet(char *item, tt_filter_rule *rule)
{
    char *slash = strchr(item, '/');
    if (slash)
        *slash = '\0';
    rule->prefix = TT_IP_BITS;
    if (!tt_ip_parse(item, &rule->subnet))
        return false;
    if (!slash)
        return true;
    char *end;
    long bits = strtol(slash + 1, &end, 10);
    int limit = strchr(item, ':') ? TT_IP_BITS : 32;
    if (!isdigit((unsigned char)slash[1]) || *end != '\0' || bits > limit)
        return false;
    rule->prefix = TT_IP_BITS - limit + (int)bits;
    return true;
}

static bool parse_item(const char *text, size_t length, tt_filter_rule *rule)
{
    char item[INET6_ADDRSTRLEN + 8];
    if (length >= sizeof item)
        return false;
    snprintf(item, sizeof item, "%.*s", (int)length, text);
    if (parse_subnet(item, rule))
        return true;
    bool starred = length > 1 && text[length - 1] == '*';
    length -= starred;
    if (length >= sizeof rule->name || strcspn(text, "/*^=") < length)
        return false;
    memcpy(rule->name, text, length);
    /* "lo" means loopback, and not every name with that prefix. */
    rule->exact = !starred && (rule->exact || strcasecmp(rule->name, "lo") == 0);
    return true;
}

tutti_status tt_filter_parse(const char *text, tt_filter *filter)
{
    filter->count = 0;
    tt_filter_rule mode = {0};
    for (const char *at = text; *(at += strspn(at, SEPARATORS));) {
        if (*at == '^' || *at == '=') {
            mode.excludes |= *at == '^';
            mode.exact = *at++ == '=';
            continue;
        }
        if (filter->count == TT_FILTER_RULES)
            return TT_FAIL(TUTTI_ERR_ARGUMENT, "TUTTI_IFACE has more than %d items",
                           TT_FILTER_RULES);
        size_t length = strcspn(at, SEPARATORS);
        filter->rules[filter->count] = mode;
        if (!parse_item(at, length, &filter->rules[filter->count++]))
            return TT_FAIL(TUTTI_ERR_ARGUMENT,
                           "TUTTI_IFACE has \"%.*s\", which is neither an interface's name nor a "
                           "subnet such as 10.0.0.0/8",
                           (int)TT_MIN(length, 80), at);
        at += length;
    }
    return TUTTI_OK;
}

static bool matches(const tt_filter_rule *rule, const char *name, const tt_ip *address)
{
    if (rule->name[0] == '\0')
        return tt_ip_is_v4(address) == tt_ip_is_v4(&rule->subnet) &&
               tt_ip_share_prefix(address, &rule->subnet, rule->prefix);
    return strncasecmp(name, rule->name, strlen(rule->name) + rule->exact) == 0;
}

bool tt_filter_matches(const tt_filter *filter, const char *name, const tt_ip *address)
{
    bool admitted = filter->count == 0 || filter->rules[0].excludes;
    for (int i = 0; i < filter->count; i++)
        if (matches(&filter->rules[i], name, address))
            admitted = !filter->rules[i].excludes;
    return admitted;
}

bool tt_filter_is_loopback(const tt_filter *filter)
{
    return filter->count == 1 && !filter->rules[0].excludes &&
           strcasecmp(filter->rules[0].name, "lo") == 0;
}
