#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

tt_text tt_text_start(char *buffer, size_t capacity)
{
    if (capacity > 0)
        buffer[0] = '\0';
    return (tt_text){buffer, capacity, 0};
}

void tt_text_add(tt_text *text, const char *format, ...)
{
    size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(room ? text->buffer + text->length : NULL, room, format, arguments);
    va_end(arguments);
    if (added > 0)
        text->length += (size_t)added;
}

const char *tt_skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

bool tt_parse_int(const char *text, int least, int most, int *value)
{
    char *end;
    long long number = strtoll(text, &end, 10);
    *value = (int)number;
    return end != text && !*tt_skip_spaces(end) && number >= least && number <= most;
}
