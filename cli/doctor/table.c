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
    sheet_style style;
    int tables;
    const char *name;
    size_t columns;
    size_t count;
    size_t capacity;
    cell *cells; /* the first row has the columns' names */
} sheet;

void sheet_open(sheet_style style)
{
    sheet.style = style;
}

void sheet_close(void)
{
    if (sheet.style == SHEET_JSON)
        puts("\n}");
    free(sheet.cells);
}

static void add(cell item)
{
    if (sheet.count == sheet.capacity) {
        sheet.capacity = 2 * sheet.capacity + MAX_COLUMNS;
        sheet.cells = reallocarray(sheet.cells, sheet.capacity, sizeof item);
        if (!sheet.cells)
            FAIL_RUN("out of memory");
    }
    sheet.cells[sheet.count++] = item;
}

void sheet_text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        FAIL_RUN("out of memory");
    for (char *at = text; *at && sheet.style == SHEET_COLUMNS; at++)
        if (iscntrl((unsigned char)*at))
            *at = ' ';
    add((cell){text, false});
}

void sheet_number(double number, int decimals)
{
    if (number < 0) {
        add((cell){NULL, true});
        return;
    }
    sheet_text("%.*f", decimals, number);
    sheet.cells[sheet.count - 1].is_number = true;
}

void sheet_begin(const char *name, const char *columns)
{
    sheet.name = name;
    for (size_t length; *columns; columns += length + (columns[length] == ' ')) {
        length = strcspn(columns, " ");
        sheet_text("%.*s", (int)length, columns);
    }
    sheet.columns = sheet.count;
}

static void print_json(void)
{
    printf("%s\n  \"%s\": [", sheet.tables ? "," : "{", sheet.name);
    for (size_t at = sheet.columns; at < sheet.count; at++) {
        const cell *item = &sheet.cells[at];
        size_t column = at % sheet.columns;
        fputs(column ? ", " : at > sheet.columns ? ",\n    {" : "\n    {", stdout);
        printf("\"%s\": ", sheet.cells[column].text);
        if (item->is_number)
            fputs(item->text ? item->text : "null", stdout);
        else
            json_print_string(item->text);
        if (column + 1 == sheet.columns)
            putchar('}');
    }
    putchar(']');
}

static const char *shown(size_t at)
{
    const char *text = sheet.cells[at].text;
    return text && *text ? text : "-";
}

static void print_columns(void)
{
    bool empty = sheet.count == sheet.columns;
    printf("%s%s:%s\n", sheet.tables ? "\n" : "", sheet.name, empty ? " none" : "");
    int widths[MAX_COLUMNS] = {0};
    for (size_t at = 0; at < sheet.count; at++)
        if ((int)strlen(shown(at)) > widths[at % sheet.columns])
            widths[at % sheet.columns] = (int)strlen(shown(at));
    for (size_t at = 0; at < sheet.count && !empty; at++) {
        size_t column = at % sheet.columns;
        bool last = column + 1 == sheet.columns;
        bool to_right = sheet.cells[sheet.columns + column].is_number;
        int width = to_right ? widths[column] : last ? 0 : -widths[column];
        printf("  %*s%s", width, shown(at), last ? "\n" : "");
    }
}

void sheet_end(void)
{
    if (sheet.style != SHEET_SILENT)
        (sheet.style == SHEET_JSON ? print_json : print_columns)();
    fflush(stdout);
    sheet.tables++;
    while (sheet.count > 0)
        free(sheet.cells[--sheet.count].text);
}
