/* plot_race FILE.svg < TABLES
 * Draws the tables that the races print: for each, both sides' times and Tutti's speed-up.
 *
 * A table's header names the size, the peer and then Tutti; the line above it is its title; and a
 * row has a size, the peer's time, Tutti's time and their ratio. All other lines are passed over.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "common/plot.h"

#define MAX_TABLES 64
#define SPACES " \t\r\n"

static plot_row tables[MAX_TABLES];
static char peers[MAX_TABLES][64];
static int table_count;

static bool is_header(const char *line)
{
    return strncmp(line, "size ", 5) == 0 || strncmp(line, "bytes ", 6) == 0;
}

/* What lies between a header's first word and "Tutti", without its unit. */
static bool read_peer(const char *line, char *peer, size_t capacity)
{
    const char *end = strstr(line, " Tutti");
    if (!end)
        return false;
    line += strcspn(line, SPACES);
    line += strspn(line, SPACES);
    const char *unit = strpbrk(line, "(,");
    end = unit && unit < end ? unit : end;
    while (end > line && end[-1] == ' ')
        end--;
    return end > line && snprintf(peer, capacity, "%.*s", (int)(end - line), line) > 0;
}

static plot_row *start_table(const char *title, const char *peer)
{
    if (table_count == MAX_TABLES)
        FAIL_RUN("the input has more than %d tables", MAX_TABLES);
    char *name = peers[table_count];
    snprintf(name, sizeof peers[0], "%s", peer);
    plot_row *table = &tables[table_count++];
    *table = (plot_row){
        .left = {"Time (µs), lower is better", .logarithmic = true, .series = {{"Tutti"}, {name}}},
        .right = {"Tutti's speed-up, higher is better", .baseline = 1}};
    snprintf(table->title, sizeof table->title, "%s", title);
    return table;
}

static void read_row(const char *line, plot_row *table)
{
    static const char *const units[] = {" B ", " KiB ", " MiB ", " GiB "};
    char *at;
    double bytes = strtod(line, &at);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strncmp(at, units[i], strlen(units[i])) == 0) {
            bytes = ldexp(bytes, 10 * (int)i);
            at += strlen(units[i]);
        }
    }
    double peer = strtod(at, &at);
    double tutti = strtod(at, &at);
    double speedup = strtod(at, &at);
    if (!(bytes >= 1 && bytes <= 0x1p50 && speedup > 0))
        return;
    plot_add(&table->left.series[0], (size_t)bytes, tutti);
    plot_add(&table->left.series[1], (size_t)bytes, peer);
    plot_add(&table->right.series[0], (size_t)bytes, speedup);
}

int main(int argc, char **argv)
{
    if (argc != 2 || argv[1][0] == '-')
        FAIL_USAGE("usage: plot_race FILE.svg < OUTPUT_OF_RACES");
    plot_check_name(argv[1]);
    plot_check_writable(argv[1]);
    char previous[sizeof tables[0].title] = "";
    plot_row *table = NULL;
    char *buffer = NULL;
    for (size_t capacity = 0; getline(&buffer, &capacity, stdin) > 0;) {
        const char *line = buffer + strspn(buffer, SPACES);
        char peer[sizeof peers[0]];
        if (is_header(line))
            table = read_peer(line, peer, sizeof peer) ? start_table(previous, peer) : NULL;
        else if (table)
            read_row(line, table);
        snprintf(previous, sizeof previous, "%.*s", (int)strcspn(line, "\r\n"), line);
    }
    free(buffer);
    for (int i = 0; i < table_count; i++)
        if (tables[i].right.series[0].count == 0)
            FAIL_RUN("the table \"%s\" has no rows", tables[i].title);
    if (table_count == 0)
        FAIL_RUN("the input holds no race's table, with a header such as: size  MPI  Tutti");
    plot_write(argv[1], tables, table_count);
    return 0;
}
