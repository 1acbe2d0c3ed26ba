/* Building and parsing strings. */
#ifndef TT_BASE_TEXT_H
#define TT_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"

/* A string in a fixed buffer. As with snprintf, `length` also counts what was truncated. */
typedef struct {
    char *buffer;
    size_t capacity;
    size_t length;
} tt_text;

tt_text tt_text_start(char *buffer, size_t capacity);
TT_PRINTF(2) void tt_text_add(tt_text *text, const char *format, ...);

const char *tt_skip_spaces(const char *text);

/* False unless `text` is a decimal integer from `least` to `most`. Spaces around it are allowed. */
bool tt_parse_int(const char *text, int least, int most, int *value);

#endif
