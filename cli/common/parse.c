#include "common/parse.h"

#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/fail.h"

#define MAX_SECONDS 3600

static bool same_name(const char *a, const char *b)
{
    static const char ignored[] = " \t\r\n-_/";
    for (;; a++, b++) {
        a += strspn(a, ignored);
        b += strspn(b, ignored);
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (!*a)
            return true;
    }
}

/* The number of options that a possibly abbreviated name matches. */
static int find_option(const char *name, const struct option *options, const struct option **found)
{
    int count = 0;
    for (; options->name; options++) {
        if (same_name(name, options->name)) {
            *found = options;
            return 1;
        }
        if (name[1] == '-' && strncasecmp(name + 2, options->name, strlen(name + 2)) == 0) {
            *found = options;
            count++;
        }
    }
    return count;
}

static int take_long_option(int argc, char **argv, const struct option *option)
{
    char *sign = strchr(argv[optind++], '=');
    optarg = sign ? sign + 1 : NULL;
    if (sign && option->has_arg == no_argument)
        FAIL_USAGE("--%s takes no value", option->name);
    if (!sign && option->has_arg == required_argument) {
        if (optind == argc)
            FAIL_USAGE("--%s needs a value", option->name);
        optarg = argv[optind++];
    }
    return option->val;
}

int next_option(int argc, char **argv, const char *letters, const struct option *options)
{
    const char *word = argv[optind];
    if (word && word[0] == '-' && word[1] && word[2]) {
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
        const struct option *found = NULL;
        int count = name[1] ? find_option(name, options, &found) : 0;
        if (count > 1)
            FAIL_USAGE("\"%s\" is the start of several options; --help lists them", word);
        if (count == 1)
            return take_long_option(argc, argv, found);
    }
    char format[64];
    snprintf(format, sizeof format, "+:%s", letters);
    int option = getopt(argc, argv, format);
    if (option == ':')
        FAIL_USAGE("%s needs a value", word);
    if (option == '?')
        FAIL_USAGE("unknown option \"%s\"; --help lists the options", word);
    return option;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

int parse_integer(const char *what, const char *text, int least, int most)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *skip_spaces(end) || number < least || number > most)
        FAIL_USAGE("%s is \"%s\", but must be a whole number from %d to %d", what, text, least,
                   most);
    return (int)number;
}

int parse_ranks(int argc, char **argv)
{
    const char *text = strcmp(optarg, "p") == 0 && optind < argc ? argv[optind++] : optarg;
    text += text[0] == '=' || (text[0] == 'p' && isdigit((unsigned char)text[1]));
    return parse_integer("the number of ranks", text, 1, MAX_RANKS);
}

double parse_seconds(const char *what, const char *text)
{
    char *unit;
    double number = strtod(text, &unit);
    bool micro = same_name(unit, "us") || same_name(unit, "\u00b5s");
    double scale = micro ? 1e6 : same_name(unit, "ms") ? 1e3 : 1;
    double seconds = number / scale;
    if (unit == text || !(scale > 1 || same_name(unit, "s") || same_name(unit, "")) ||
        !(seconds >= 0 && seconds <= MAX_SECONDS))
        FAIL_USAGE("%s is \"%s\", but must be a time such as 0.5, 2s or 200ms, up to %d s", what,
                   text, MAX_SECONDS);
    return seconds;
}

/* Reads one size, and moves *cursor past it. NaN if there is none. */
static double read_size(const char **cursor)
{
    static const char prefixes[] = "kmgt";
    char *end;
    double bytes = strtod(*cursor, &end);
    if (end == *cursor)
        return NAN;
    const char *unit = skip_spaces(end);
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        bytes = ldexp(bytes, 10 * (int)(prefix - prefixes + 1));
        unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
    }
    *cursor = skip_spaces(unit + (tolower((unsigned char)*unit) == 'b'));
    return floor(bytes);
}

size_t parse_size(const char *what, const char *text, size_t most)
{
    const char *cursor = text;
    double bytes = read_size(&cursor);
    if (!(bytes >= 1 && bytes <= (double)most) || *cursor)
        FAIL_USAGE(
            "%s is \"%s\", but must be one size from 1 byte to %zu GiB, such as 8, 4K or 1.5MiB",
            what, text, most >> 30);
    return (size_t)bytes;
}

static bool accept(const char **cursor, char sign)
{
    bool found = **cursor == sign;
    *cursor += found;
    return found;
}

/* "1,024" could be one size or two. */
static bool has_digit_groups(const char *text)
{
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++)
        if (comma > text && isdigit((unsigned char)comma[-1]) && comma[1] == '0')
            return true;
    return false;
}

void parse_sizes(const char *text, size_t most, size_list *sizes)
{
    if (has_digit_groups(text))
        FAIL_USAGE("--sizes is \"%s\", but commas separate sizes; write 1024 or 1K", text);
    const char *cursor = text;
    sizes->count = 0;
    do {
        double first = read_size(&cursor);
        double last = accept(&cursor, ':') || accept(&cursor, '-') ? read_size(&cursor) : first;
        double factor = accept(&cursor, ':') ? read_size(&cursor) : 2;
        if (!(first >= 1 && last >= first && factor >= 2) || (*cursor && *cursor != ','))
            FAIL_USAGE("--sizes is \"%s\", but must be sizes from 1 byte, such as 8,4K,1.5MiB, or "
                       "a rising range FIRST:LAST[:FACTOR], such as 8:128M:4",
                       text);
        if (last > (double)most)
            FAIL_USAGE("--sizes is \"%s\", but the limit is %zu GiB", text, most >> 30);
        for (int step = 0; first * pow(factor, step) <= last; step++) {
            if (sizes->count == MAX_SIZES)
                FAIL_USAGE("--sizes gives more than %d sizes", MAX_SIZES);
            sizes->bytes[sizes->count++] = (size_t)(first * pow(factor, step));
        }
    } while (accept(&cursor, ','));
}

/* What PyTorch, NumPy, NCCL and MPI call the same things. */
static bool is_synonym(const char *text, const char *name)
{
    static const char *const synonyms[][4] = {{"i8", "int8"},
                                              {"u8", "uint8"},
                                              {"i16", "int16"},
                                              {"u16", "uint16"},
                                              {"i32", "int32"},
                                              {"u32", "uint32"},
                                              {"i64", "int64"},
                                              {"u64", "uint64"},
                                              {"f16", "float16", "fp16", "half"},
                                              {"bf16", "bfloat16"},
                                              {"f32", "float32", "fp32", "float"},
                                              {"f64", "float64", "fp64", "double"},
                                              {"f8e4m3", "float8_e4m3fn", "fp8_e4m3"},
                                              {"f8e5m2", "float8_e5m2", "fp8_e5m2"},
                                              {"avg", "mean", "average"},
                                              {"prod", "product"},
                                              {"broadcast", "bcast"},
                                              {"host", "cpu"},
                                              {"gpu", "cuda"}};
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        for (size_t j = 1; j < COUNT_OF(synonyms[i]) && synonyms[i][j]; j++)
            if (same_name(text, synonyms[i][j]))
                return strcmp(name, synonyms[i][0]) == 0;
    return false;
}

int parse_choice(const char *what, const char *text, const char *(*name_of)(int))
{
    char list[512] = "";
    for (int i = 0; name_of(i); i++) {
        if (same_name(text, name_of(i)) || is_synonym(text, name_of(i)))
            return i;
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "", name_of(i));
    }
    FAIL_USAGE("%s is \"%s\", but must be one of: %s", what, text, list);
}

static const char *type_name(int index)
{
    return tutti_dtype_name((tutti_dtype)index);
}

static const char *op_name(int index)
{
    return tutti_op_name((tutti_op)index);
}

tutti_dtype parse_type(const char *text)
{
    return (tutti_dtype)parse_choice("--type", text, type_name);
}

tutti_op parse_op(const char *text)
{
    return (tutti_op)parse_choice("--op", text, op_name);
}
