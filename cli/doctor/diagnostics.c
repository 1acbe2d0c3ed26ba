#include "doctor/diagnostics.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "doctor/table.h"

#define MAX_SHOWN 40 /* of each level */

typedef struct {
    diagnostic value;
    char host[HOST_BYTES]; /* the first that reported it */
    int hosts;
} entry;

static struct {
    entry entries[MAX_SHOWN];
    int count;
    int left_out;
} levels[DIAGNOSTIC_PROBLEM + 1];

void diagnostics_merge(const diagnostic *value, const char *host)
{
    entry *entries = levels[value->level].entries;
    int *count = &levels[value->level].count;
    for (int i = 0; i < *count; i++)
        if (strcmp(entries[i].value.text, value->text) == 0) {
            entries[i].hosts += host != NULL;
            return;
        }
    if (*count == MAX_SHOWN) {
        levels[value->level].left_out++;
        return;
    }
    entry *item = &entries[(*count)++];
    *item = (entry){*value, .hosts = host != NULL};
    snprintf(item->host, sizeof item->host, "%s", host ? host : "");
}

void diagnostics_add(diagnostic_level level, const char *format, ...)
{
    diagnostic value = {level};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value.text, sizeof value.text, format, arguments);
    va_end(arguments);
    diagnostics_merge(&value, NULL);
}

int diagnostics_export(diagnostic *diagnostics, int capacity)
{
    int count = 0;
    for (int level = DIAGNOSTIC_PROBLEM; level > DIAGNOSTIC_NOTE; level--)
        while (levels[level].count > 0 && count < capacity)
            diagnostics[count++] = levels[level].entries[--levels[level].count].value;
    return count;
}

bool diagnostics_print(void)
{
    static const char *const names[] = {"note", "warning", "problem"};
    table_begin("findings", "level message");
    for (int level = 0; level <= DIAGNOSTIC_PROBLEM; level++) {
        for (int i = 0; i < levels[level].count; i++) {
            const entry *item = &levels[level].entries[i];
            table_text("%s", names[level]);
            if (item->hosts > 1)
                table_text("%s and %d more: %s", item->host, item->hosts - 1, item->value.text);
            else
                table_text("%s%s%s", item->host, item->hosts ? ": " : "", item->value.text);
        }
        if (levels[level].left_out > 0) {
            table_text("%s", names[level]);
            table_text("%d more are not shown", levels[level].left_out);
        }
    }
    table_end();
    return levels[DIAGNOSTIC_PROBLEM].count > 0;
}
