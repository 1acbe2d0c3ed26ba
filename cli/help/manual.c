/* The man page, made of the commands' usage texts and the library's table of settings.
 *
 * In a usage text, the first line is the synopsis, and an empty line starts a paragraph. A line
 * that starts with two spaces holds a term and, after two more, its meaning; one that is indented
 * further goes on with the line before. */
#include <string.h>

#include "commands.h"
#include "help/help.h"

#define USAGE_LABEL "Usage: "

/* Prints one line, escaped so that roff reads all of it as text. */
static void print_text(const char *before, const char *text, size_t length, const char *after)
{
    printf("\\&%s", before);
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '-' || text[i] == '\\')
            fputs(text[i] == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(text[i]);
    }
    printf("%s\n", after);
}

static void print_plain(const char *text, size_t length)
{
    size_t indent = strspn(text, " ");
    if (indent < length)
        print_text("", text + indent, length - indent, "");
}

static void print_bold(const char *text, size_t length)
{
    print_text("\\fB", text, length, "\\fR");
}

static void print_entry(const char *term, size_t term_length, const char *meaning, size_t length)
{
    puts(".TP");
    print_bold(term, term_length);
    print_plain(meaning, length);
}

static void print_line(const char *line, size_t length)
{
    if (length == 0) {
        puts(".PP");
    } else if (strspn(line, " ") == 2) {
        const char *gap = memmem(line + 2, length - 2, "  ", 2);
        size_t end = gap ? (size_t)(gap - line) : length;
        print_entry(line + 2, end - 2, line + end, length - end);
    } else {
        print_plain(line, length);
    }
}

static void print_command(const subcommand *self)
{
    const char *line = self->usage + strlen(USAGE_LABEL);
    size_t length = strcspn(line, "\n");
    puts(".SS");
    print_plain(line, length);
    while (*(line += length + (line[length] == '\n')))
        print_line(line, length = strcspn(line, "\n"));
}

void help_print_manual(void)
{
    printf(".TH TUTTI 1 \"\" \"Tutti %s\" \"User Commands\"\n", help_version());
    puts(".nh\n.ad l\n"
         ".SH NAME\n"
         "tutti \\- start, time and inspect jobs that use the Tutti collective library\n"
         ".SH SYNOPSIS\n"
         "\\fBtutti\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR...]\n"
         ".br\n"
         "\\fBtutti \\-\\-help\\fR | \\fB\\-\\-version\\fR\n"
         ".SH DESCRIPTION\n"
         "Tutti is a library for collective communication over host and GPU memory, between\n"
         "threads, processes and machines.\n"
         "\\fBtutti run\\fR starts a job on one machine; mpirun, srun or torchrun start one on\n"
         "several.\n"
         ".SH COMMANDS");
    for (const subcommand *each = commands; each->name; each++)
        print_command(each);
    puts(".SH ENVIRONMENT\n"
         "Every program that uses Tutti reads these when it makes a communicator.\n"
         "An empty value is the default, and a bad one is an error.");
    char text[SETTING_TEXT_BYTES];
    const tutti_setting *setting;
    for (int i = 0; (setting = tutti_setting_info(i)); i++) {
        help_describe(setting, text);
        print_entry(setting->name, strlen(setting->name), text, strlen(text));
    }
    puts(".SH EXIT STATUS\n"
         "0 for success, 1 for a failure, and 2 for a mistake on the command line, unless the\n"
         "command says otherwise above.\n"
         ".SH SEE ALSO\n"
         ".BR mpirun (1),\n"
         ".BR srun (1),\n"
         "and the manual in Tutti's \\fIdocs\\fR folder.");
}
