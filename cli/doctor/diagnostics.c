#include "doctor/diagnostics.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "doctor/table.h"

#define MAX_SHOWN 40 /* of each level */

typedef struct {
    finding found;
    char host[HOST_BYTES]; /* the first that had it */
    int hosts;
} entry;

static struct {
    entry entries[MAX_SHOWN];
    int count;
    int left_out;
} levels[FINDING_PROBLEM + 1];

void findings_adopt(const finding *found, const char *host)
{
    entry *entries = levels[found->level].entries;
    int *count = &levels[found->level].count;
    for (int i = 0; i < *count; i++)
        if (strcmp(entries[i].found.text, found->text) == 0) {
            entries[i].hosts += host != NULL;
            return;
        }
    if (*count == MAX_SHOWN) {
        levels[found->level].left_out++;
        return;
    }
    entry *item = &entries[(*count)++];
    *item = (entry){*found, .hosts = host != NULL};
    snprintf(item->host, sizeof item->host, "%s", host ? host : "");
}

void findings_add(finding_level level, const char *format, ...)
{
    finding found = {level};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(found.text, sizeof found.text, format, arguments);
    va_end(arguments);
    findings_adopt(&found, NULL);
}

int findings_hand_over(finding *findings, int capacity)
{
    int count = 0;
    for (int level = FINDING_PROBLEM; level > FINDING_NOTE; level--)
        while (levels[level].count > 0 && count < capacity)
            findings[count++] = levels[level].entries[--levels[level].count].found;
    return count;
}

bool findings_print(void)
{
    static const char *const names[] = {"note", "warning", "problem"};
    sheet_begin("findings", "level message");
    for (int level = 0; level <= FINDING_PROBLEM; level++) {
        for (int i = 0; i < levels[level].count; i++) {
            const entry *item = &levels[level].entries[i];
            sheet_text("%s", names[level]);
            if (item->hosts > 1)
                sheet_text("%s and %d more: %s", item->host, item->hosts - 1, item->found.text);
            else
                sheet_text("%s%s%s", item->host, item->hosts ? ": " : "", item->found.text);
        }
        if (levels[level].left_out > 0) {
            sheet_text("%s", names[level]);
            sheet_text("%d more are not shown", levels[level].left_out);
        }
    }
    sheet_end();
    return levels[FINDING_PROBLEM].count > 0;
}
