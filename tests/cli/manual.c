/* The help, the man page and docs/settings.md cover every command and setting. */
#include <stdbool.h>
#include <stdlib.h>

#include "cli/shell.h"

#define ROWS "grep '^| `TUTTI_' \"$SOURCE/docs/settings.md\" "

static void check_row(const tutti_setting *setting)
{
    char quoted[128];
    const char *names = shell(0,
                              ROWS "| cut -d'|' -f2 | grep -F '`%s`' ||"
                                   "echo 'docs/settings.md has no row for %s'",
                              setting->name, setting->name);
    snprintf(quoted, sizeof quoted, "`%s`", setting->name);
    CHECK_CONTAINS(names, quoted);
    if (!strstr(names, "†") != !setting->shared)
        FAIL("docs/settings.md must mark %s with † if, and only if, ranks share it", setting->name);

    const char *values = shell(0, ROWS "| grep '^|[^|]*%s' | cut -d'|' -f3 | sed 's/^/|/'", quoted);
    snprintf(quoted, sizeof quoted, "| `%s`", setting->initial ? setting->initial : "");
    if (setting->initial)
        CHECK_CONTAINS(values, quoted);
    int count = 0;
    for (; setting->choices && setting->choices[count]; count++) {
        snprintf(quoted, sizeof quoted, "`%s`", setting->choices[count]);
        CHECK_CONTAINS(values, quoted);
    }
    if (count > 0 && occurrences(values, "`") != 2 * count)
        FAIL("docs/settings.md gives %s a value that it lacks: %s", setting->name, values);
}

static void test_settings(void)
{
    int count = 0;
    for (const tutti_setting *setting; (setting = tutti_setting_info(count)); count++) {
        check_row(setting);
        shell(0, "grep -q '^  %s ' help && grep -qF 'fB%s\\fR' roff", setting->name, setting->name);
    }
    CHECK(count > 0 && !tutti_setting_info(-1));
    CHECK(occurrences(shell(0, ROWS "| cut -d'|' -f2"), "`TUTTI_") == count);
}

static void test_commands(void)
{
    char *names = strdup(shell(0, "sed -n '/^Commands:/,/^$/s/^  \\([a-z]*\\) .*/\\1/p' help"));
    CHECK_CONTAINS(names, "run\nbench\n");
    for (char *name = strtok(names, "\n"); name; name = strtok(NULL, "\n")) {
        shell(0, "tutti help %s >usage && tutti %s --help | cmp - usage", name, name);
        shell(0, "head -1 usage | grep '^Usage: tutti %s' && grep '&tutti %s' roff", name, name);
        shell(0, "grep -qF 'tutti %s' \"$SOURCE/docs/tools.md\"", name);
        shell(0, "for option in $(grep -o -e '--[a-z-]*' usage); do "
                 "tr -d '\\\\' <roff | grep -q -e $option || exit; done");
    }
    free(names);
}

int main(void)
{
    shell(0, "tutti --help >help && tutti help --man >roff");
    test_settings();
    test_commands();
    if (!*shell(0, "command -v groff; true"))
        shell_skip("groff is not installed, so the man page was not typeset");
    const char *warnings = shell(0, "groff -man -ww -z roff");
    if (*warnings)
        FAIL("groff objects to the man page: %s", warnings);
    return 0;
}
