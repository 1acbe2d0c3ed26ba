#include "doctor/table.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "common/json.h"

#define MAX_COLUMNS 12

typedef struct {
    char *text; /* NULL for an unknown number */
    bool is_number;
} cell;

static struct {
    table_style style;
    int tables;
    const char *name;
    size_t columns;
    size_t count;
    size_t capacity;
    cell *cells; /* the first row has the columns' names */
} table;

void tables_open(table_style style)
{
    table.style = style;
}

void tables_close(void)
{
    if (table.style == TABLE_JSON)
        puts("\n}");
    free(table.cells);
}

static void add(cell item)
{
    if (table.count == table.capacity) {
        table.capacity = 2 * table.capacity + MAX_COLUMNS;
        table.cells = reallocarray(table.cells, table.capacity, sizeof item);
        if (!table.cells)
            FAIL_RUN("out of memory");
    }
    table.cells[table.count++] = item;
}

void table_text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        FAIL_RUN("out of memory");
    for (char *at = text; *at && table.style == TABLE_COLUMNS; at++)
        if (iscntrl((unsigned char)*at))
            *at = ' ';
    add((cell){text, false});
}

void table_number(double number, int decimals)
{
    if (number < 0) {
        add((cell){NULL, true});
        return;
    }
    table_text("%.*f", decimals, number);
    table.cells[table.count - 1].is_number = true;
}

void table_begin(const char *name, const char *columns)
{
    table.name = name;
    for (size_t length; *columns; columns += length + (columns[length] == ' ')) {
        length = strcspn(columns, " ");
        table_text("%.*s", (int)length, columns);
    }
    table.columns = table.count;
}

static void print_json(void)
{
    printf("%s\n  \"%s\": [", table.tables ? "," : "{", table.name);
    for (size_t at = table.columns; at < table.count; at++) {
        const cell *item = &table.cells[at];
        size_t column = at % table.columns;
        fputs(column ? ", " : at > table.columns ? ",\n    {" : "\n    {", stdout);
        printf("\"%s\": ", table.cells[column].text);
        if (item->is_number)
            fputs(item->text ? item->text : "null", stdout);
        else
            json_print_string(item->text);
        if (column + 1 == table.columns)
            putchar('}');
    }
    putchar(']');
}

static const char *shown(size_t at)
{
    const char *text = table.cells[at].text;
    return text && *text ? text : "-";
}

static void print_columns(void)
{
    bool empty = table.count == table.columns;
    printf("%s%s:%s\n", table.tables ? "\n" : "", table.name, empty ? " none" : "");
    int widths[MAX_COLUMNS] = {0};
    for (size_t at = 0; at < table.count; at++)
        if ((int)strlen(shown(at)) > widths[at % table.columns])
            widths[at % table.columns] = (int)strlen(shown(at));
    for (size_t at = 0; at < table.count && !empty; at++) {
        size_t column = at % table.columns;
        bool last = column + 1 == table.columns;
        bool to_right = table.cells[table.columns + column].is_number;
        int width = to_right ? widths[column] : last ? 0 : -widths[column];
        printf("  %*s%s", width, shown(at), last ? "\n" : "");
    }
}

void table_end(void)
{
    if (table.style != TABLE_SILENT)
        (table.style == TABLE_JSON ? print_json : print_columns)();
    fflush(stdout);
    table.tables++;
    while (table.count > 0)
        free(table.cells[--table.count].text);
}
