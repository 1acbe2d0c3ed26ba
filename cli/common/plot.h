/* Curves over message sizes, as an SVG file. Any failure ends the program. */
#ifndef COMMON_PLOT_H
#define COMMON_PLOT_H

#include <stdbool.h>

#include "common/parse.h"

#define PLOT_SERIES 2

typedef struct {
    size_t bytes;
    double value;
} plot_point;

typedef struct {
    const char *name; /* for the legend, or NULL */
    int count;
    plot_point points[MAX_SIZES]; /* by size */
} plot_series;

typedef struct {
    const char *quantity;
    bool logarithmic; /* otherwise the axis starts at 0 */
    double baseline;  /* a value to mark with a line, or 0 */
    plot_series series[PLOT_SERIES];
} plot_chart;

typedef struct {
    char title[256];
    plot_chart left, right;
} plot_row;

/* Leaves out what no axis could show: an empty size, or a value beyond 1e-12 to 1e12. */
void plot_add(plot_series *series, size_t bytes, double value);

/* Two checks to make before the measuring. Neither changes the file. */
void plot_check_name(const char *path);
void plot_check_writable(const char *path);

/* The rows go one below the other. Their texts may hold any bytes. */
void plot_write(const char *path, const plot_row *rows, int count);

#endif
