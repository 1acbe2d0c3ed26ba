#include <stdbool.h>
#include <string.h>

#include "commands.h"
#include "common/fail.h"
#include "common/parse.h"
#include "help/help.h"

#define COLUMNS 100
#define MEANING_COLUMN 23

const char help_usage[] = "Usage: tutti help [COMMAND]\n"
                          "Lists the commands and the settings, or shows one command's options.\n"
                          "\n"
                          "  --man       print the man page, as roff\n"
                          "  -h, --help  show this text\n";

const char *help_version(void)
{
    static char text[32];
    int version = tutti_version();
    snprintf(text, sizeof text, "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    return text;
}

void help_list_commands(FILE *to)
{
    fputs("Usage: tutti COMMAND [OPTION...]\n\nCommands:\n", to);
    for (const subcommand *each = commands; each->name; each++)
        fprintf(to, "  %-8s %s\n", each->name, each->summary);
    fputs("\n"
          "  -h, --help     show this text and the settings; after a command, show its options\n"
          "  -V, --version  show the library's version\n",
          to);
}

const char *help_describe(const tutti_setting *setting, char text[SETTING_TEXT_BYTES])
{
    FILE *line = fmemopen(text, SETTING_TEXT_BYTES, "w");
    if (!line)
        FAIL_RUN("out of memory");
    fputs(setting->meaning, line);
    for (int i = 0; setting->choices && setting->choices[i]; i++) {
        bool is_default = setting->initial && strcmp(setting->choices[i], setting->initial) == 0;
        fprintf(line, "%s%s%s", i ? ", " : ": ", setting->choices[i],
                is_default ? " (the default)" : "");
    }
    if (setting->initial && !setting->choices)
        fprintf(line, " (default %s)", setting->initial);
    fputs(setting->shared ? "; the same on all ranks" : "", line);
    fclose(line);
    return text;
}

static void print_wrapped(const char *text, int column)
{
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column + 1 + length > COLUMNS)
            column = printf("\n%*s", MEANING_COLUMN - 1, "") - 1;
        column += printf(" %.*s", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

static void list_settings(void)
{
    puts("\nSettings, which every program that uses Tutti reads from its environment:");
    char text[SETTING_TEXT_BYTES];
    const tutti_setting *setting;
    for (int i = 0; (setting = tutti_setting_info(i)); i++)
        print_wrapped(help_describe(setting, text),
                      printf("  %-*s", MEANING_COLUMN - 3, setting->name));
}

int help_command(int argc, char **argv)
{
    static const struct option known[] = {
        {"man", no_argument, NULL, 'm'}, {"help", no_argument, NULL, 'h'}, {0}};
    int option = next_option(argc, argv, "h", known);
    if (option == 'm') {
        help_print_manual();
    } else if (option == 'h') {
        fputs(help_usage, stdout);
    } else if (optind < argc) {
        fputs(command_named(argv[optind])->usage, stdout);
    } else {
        help_list_commands(stdout);
        list_settings();
    }
    return 0;
}
