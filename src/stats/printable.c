#include "stats/printable.h"

#include <stddef.h>
#include <stdint.h>

/* 0 unless a printable character starts here. */
static size_t character_bytes(const unsigned char *text)
{
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    size_t bytes = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t code = text[0] & (0x7fU >> bytes);
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    return code >= least[bytes] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? bytes : 0;
}

void tt_make_printable(char *text)
{
    while (*text) {
        size_t bytes = character_bytes((const unsigned char *)text);
        if (bytes == 0)
            *text++ = '?';
        text += bytes;
    }
}
