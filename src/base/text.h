/* Builds a string in a fixed buffer. As with snprintf, `length` also counts what was truncated. */
#ifndef TT_BASE_TEXT_H
#define TT_BASE_TEXT_H

#include <stddef.h>

#include "base/compiler.h"

typedef struct {
    char *buffer;
    size_t capacity;
    size_t length;
} tt_text;

tt_text tt_text_start(char *buffer, size_t capacity);
TT_PRINTF(2) void tt_text_add(tt_text *text, const char *format, ...);

#endif
