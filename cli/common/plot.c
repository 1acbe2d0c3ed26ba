#include "common/plot.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "common/fail.h"
#include "common/size.h"

/* A row holds a title and two charts. In a chart, the frame lies inside these margins. */
#define CHART_WIDTH 460
#define ROW_HEIGHT 340
#define FRAME_LEFT 62
#define FRAME_RIGHT (CHART_WIDTH - 30)
#define FRAME_TOP 68
#define FRAME_BOTTOM (ROW_HEIGHT - 48)
#define TEXT_LEFT 20
#define CAPTION_LINE (FRAME_TOP - 14)

#define MOST_TICKS 7
#define FEW_DECADES 3 /* at most this many get extra ticks at 2 and 5 */
#define GRID_COLOUR "#e4e4e4"
#define TITLE_SIZE 16
#define CAPTION_SIZE 13
#define LETTER_WIDTH 0.62 /* of a font's size, at most */

/* Colour-blind readers can tell these apart, and the second curve is dashed as well. */
static const char *const colours[PLOT_SERIES] = {"#0072b2", "#d55e00"};
static const char *const dashes[PLOT_SERIES] = {"none", "6 3"};

void plot_add(plot_series *series, size_t bytes, double value)
{
    if (bytes == 0 || !(value > 1e-12 && value < 1e12))
        return;
    if (series->count == MAX_SIZES)
        FAIL_RUN("a plot takes at most %d sizes", MAX_SIZES);
    int place = series->count++;
    for (; place > 0 && series->points[place - 1].bytes > bytes; place--)
        series->points[place] = series->points[place - 1];
    series->points[place] = (plot_point){bytes, value};
}

/* ---- Axes ---- */

/* On a logarithmic axis, all three are exponents. */
typedef struct {
    double low, high, step;
} axis;

/* Wide enough for both values, with a tick at each end. */
static axis axis_covering(double least, double most, double step)
{
    axis result = {floor(least / step) * step, ceil(most / step) * step, step};
    result.high = fmax(result.high, result.low + step);
    return result;
}

static axis size_axis(double least, double most)
{
    axis result = axis_covering(log2(least), log2(most), 1);
    result.step = ceil((result.high - result.low) / (MOST_TICKS - 1));
    return result;
}

static axis value_axis(bool logarithmic, double least, double most)
{
    if (logarithmic)
        return axis_covering(log10(least), log10(most),
                             fmax(1, ceil(log10(most / least) / MOST_TICKS)));
    double rough = most / (MOST_TICKS - 1);
    double decade = pow(10, floor(log10(rough)));
    double digit = rough / decade;
    return axis_covering(0, most, decade * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10));
}

typedef struct {
    FILE *file;
    const plot_chart *chart;
    axis x, y;
} canvas;

static canvas fit(FILE *file, const plot_chart *chart)
{
    double sizes[2] = {NAN, NAN};
    double values[2] = {NAN, chart->baseline};
    for (const plot_series *one = chart->series; one < chart->series + PLOT_SERIES; one++) {
        for (const plot_point *point = one->points; point < one->points + one->count; point++) {
            sizes[0] = fmin(sizes[0], (double)point->bytes);
            sizes[1] = fmax(sizes[1], (double)point->bytes);
            values[0] = fmin(values[0], point->value);
            values[1] = fmax(values[1], point->value);
        }
    }
    if (isnan(sizes[0]))
        sizes[0] = sizes[1] = values[0] = values[1] = 1;
    return (canvas){file, chart, size_axis(sizes[0], sizes[1]),
                    value_axis(chart->logarithmic, values[0], values[1])};
}

static double place_on(axis scale, double position, double start, double end)
{
    return start + (position - scale.low) / (scale.high - scale.low) * (end - start);
}

static double x_of(const canvas *self, size_t bytes)
{
    return place_on(self->x, log2((double)bytes), FRAME_LEFT, FRAME_RIGHT);
}

static double y_of(const canvas *self, double value)
{
    return place_on(self->y, self->chart->logarithmic ? log10(value) : value, FRAME_BOTTOM,
                    FRAME_TOP);
}

static int tick_count(axis scale)
{
    return 1 + (int)((scale.high - scale.low) / scale.step + 1e-6);
}

/* ---- Drawing ---- */

/* Escapes the text, so that the file is well-formed XML for any bytes. */
static void print_text(FILE *file, const char *text)
{
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t previous = uselocale(unicode);
    while (*text) {
        wchar_t letter;
        size_t length = mbrtowc(&letter, text, strlen(text), &(mbstate_t){0});
        bool whole = length <= strlen(text);
        if (!whole || !iswprint((wint_t)letter))
            fputc(' ', file);
        else if (letter > '~' || strchr("<>&", letter))
            fprintf(file, "&#%d;", (int)letter);
        else
            fputc(letter, file);
        text += whole ? length : 1;
    }
    uselocale(previous);
    if (unicode)
        freelocale(unicode);
}

static void draw_line(FILE *file, double x1, double y1, double x2, double y2, const char *colour)
{
    fprintf(file, "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s'/>\n", x1, y1, x2, y2, colour);
}

static void draw_level(const canvas *self, double value, const char *colour)
{
    double y = y_of(self, value);
    draw_line(self->file, FRAME_LEFT, y, FRAME_RIGHT, y, colour);
    fprintf(self->file, "<text x='%d' y='%.1f' text-anchor='end'>%.7g</text>\n", FRAME_LEFT - 7,
            y + 4, value);
}

static void draw_grid(const canvas *self)
{
    for (int i = 0; i < tick_count(self->x); i++) {
        size_t bytes = (size_t)exp2(self->x.low + i * self->x.step);
        double x = x_of(self, bytes);
        exact_size size = size_in_units(bytes);
        draw_line(self->file, x, FRAME_TOP, x, FRAME_BOTTOM, GRID_COLOUR);
        fprintf(self->file, "<text x='%.1f' y='%d' text-anchor='middle'>%zu %s</text>\n", x,
                FRAME_BOTTOM + 17, size.number, size.unit);
    }
    fprintf(self->file, "<text x='%d' y='%d' text-anchor='middle'>Message size</text>\n",
            (FRAME_LEFT + FRAME_RIGHT) / 2, FRAME_BOTTOM + 36);
    const plot_chart *chart = self->chart;
    int levels = tick_count(self->y);
    for (int i = 0; i < levels; i++) {
        double position = self->y.low + i * self->y.step;
        double value = chart->logarithmic ? pow(10, position) : position;
        if (chart->baseline == 0 ||
            fabs(y_of(self, value) - y_of(self, chart->baseline)) > CAPTION_SIZE)
            draw_level(self, value, i ? GRID_COLOUR : "#888");
        if (chart->logarithmic && levels <= FEW_DECADES + 1 && i + 1 < levels) {
            draw_level(self, 2 * value, GRID_COLOUR);
            draw_level(self, 5 * value, GRID_COLOUR);
        }
    }
    if (chart->baseline > 0)
        draw_level(self, chart->baseline, colours[PLOT_SERIES - 1]);
}

static void begin_curve(FILE *file, int index)
{
    fprintf(file, "<path fill='none' stroke='%s' stroke-width='2' stroke-dasharray='%s' d='",
            colours[index], dashes[index]);
}

static void draw_series(const canvas *self, int index)
{
    const plot_series *series = &self->chart->series[index];
    const plot_point *end = series->points + series->count;
    begin_curve(self->file, index);
    for (const plot_point *point = series->points; point < end; point++)
        fprintf(self->file, "%c%.1f %.1f", point == series->points ? 'M' : 'L',
                x_of(self, point->bytes), y_of(self, point->value));
    fputs("'/>\n", self->file);
    for (const plot_point *point = series->points; point < end; point++) {
        exact_size size = size_in_units(point->bytes);
        fprintf(
            self->file,
            "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'><title>%zu %s: %.6g</title></circle>\n",
            x_of(self, point->bytes), y_of(self, point->value), colours[index], size.number,
            size.unit, point->value);
    }
}

static void draw_caption(FILE *file, double x, const char *text)
{
    fprintf(file, "<text x='%.1f' y='%d' font-size='%d'>", x, CAPTION_LINE, CAPTION_SIZE);
    print_text(file, text);
    fputs("</text>\n", file);
}

/* Above the frame, where it can hide no curve. */
static void draw_legend(FILE *file, const plot_chart *chart)
{
    double x = FRAME_RIGHT;
    for (int i = PLOT_SERIES - 1; i >= 0; i--) {
        const char *name = chart->series[i].name;
        if (!name)
            continue;
        x -= LETTER_WIDTH * CAPTION_SIZE * (double)strlen(name);
        draw_caption(file, x, name);
        begin_curve(file, i);
        fprintf(file, "M%.1f %dh24'/>\n", x - 29, CAPTION_LINE - 4);
        x -= 40;
    }
}

static void draw_chart(FILE *file, const plot_chart *chart, int left)
{
    canvas self = fit(file, chart);
    fprintf(file, "<g transform='translate(%d)'>\n", left);
    draw_caption(file, TEXT_LEFT, chart->quantity);
    draw_legend(file, chart);
    draw_grid(&self);
    for (int i = PLOT_SERIES - 1; i >= 0; i--)
        if (chart->series[i].count > 0)
            draw_series(&self, i);
    fputs("</g>\n", file);
}

static void draw_row(FILE *file, const plot_row *row, int top)
{
    double room = 2 * (CHART_WIDTH - TEXT_LEFT);
    double size = fmin(TITLE_SIZE, room / (LETTER_WIDTH * (double)(strlen(row->title) + 1)));
    fprintf(file,
            "<g transform='translate(0 %d)'>\n"
            "<text x='%d' y='28' font-size='%.1f' font-weight='bold'>",
            top, TEXT_LEFT, size);
    print_text(file, row->title);
    fputs("</text>\n", file);
    draw_chart(file, &row->left, 0);
    draw_chart(file, &row->right, CHART_WIDTH);
    fputs("</g>\n", file);
}

/* ---- The file ---- */

_Noreturn static void fail_to_write(const char *path)
{
    FAIL_RUN("cannot write the plot to \"%s\": %s", path, strerror(errno));
}

/* This also keeps a mistake such as `--plot results.json` from overwriting a file. */
void plot_check_name(const char *path)
{
    const char *ending = strrchr(path, '.');
    if (!ending || strcasecmp(ending, ".svg") != 0)
        FAIL_USAGE("the plot is an SVG file, so its name must end in .svg, unlike \"%s\"", path);
}

void plot_check_writable(const char *path)
{
    int created = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int file = created >= 0 ? created : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0)
        fail_to_write(path);
    close(file);
    if (created >= 0)
        unlink(path);
}

void plot_write(const char *path, const plot_row *rows, int count)
{
    FILE *file = fopen(path, "we");
    if (!file)
        fail_to_write(path);
    int width = 2 * CHART_WIDTH;
    int height = count * ROW_HEIGHT;
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='#fff'/>\n",
            width, height, width, height);
    for (int i = 0; i < count; i++)
        draw_row(file, &rows[i], i * ROW_HEIGHT);
    fputs("</svg>\n", file);
    bool failed = ferror(file);
    if (fclose(file) != 0 || failed)
        fail_to_write(path);
}
