/* Command-line values as people type them. A bad one ends the program with a usage error. */
#ifndef COMMON_PARSE_H
#define COMMON_PARSE_H

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>

#include "tutti.h"

#define MAX_RANKS 1024 /* the most that a command starts on this machine */
#define MAX_SIZES 256

typedef struct {
    size_t bytes[MAX_SIZES];
    int count;
} size_list;

/* Like getopt_long without its flags, but a long option's case, dashes and underscores do not
 * matter. Options end at the first other word. */
int next_option(int argc, char **argv, const char *letters, const struct option *options);

int parse_integer(const char *what, const char *text, int least, int most);

/* The value of the -n that next_option has just given. It takes mpirun's -np N too. */
int parse_ranks(int argc, char **argv);

/* "0.5", "2s", "200ms" or "5us". */
double parse_seconds(const char *what, const char *text);

size_t parse_size(const char *what, const char *text, size_t most);

/* Sizes ("1.5M", "8 KiB") and ranges ("8:128M", or "8:128M:4" with a factor), between commas. */
void parse_sizes(const char *text, size_t most, size_list *sizes);

/* The i for which name_of(i) matches `text` or a common synonym of it, ignoring case, spaces,
 * dashes and underscores. The names end with NULL. */
int parse_choice(const char *what, const char *text, const char *(*name_of)(int));

/* The values of --type and --op. */
tutti_dtype parse_type(const char *text);
tutti_op parse_op(const char *text);

#endif
