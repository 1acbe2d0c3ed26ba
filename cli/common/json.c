#include "common/json.h"

#include <stdio.h>

/* The length of the multi-byte UTF-8 character at `at`, or 0 if there is no valid one. */
static int character_bytes(const unsigned char *at)
{
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    int bytes = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
    unsigned code = *at & 0x7fU >> bytes;
    for (int i = 1; i < bytes; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code >= least[bytes] && code <= 0x10ffff && code >> 11 != 0xd800 >> 11 ? bytes : 0;
}

void json_print_string(const char *text)
{
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        int bytes = character_bytes(at);
        if (bytes > 0) {
            fwrite(at, 1, (size_t)bytes, stdout);
            at += bytes - 1;
        } else if (*at == '"' || *at == '\\') {
            printf("\\%c", *at);
        } else if (*at < ' ' || *at >= 0x7f) {
            printf("\\u%04x", *at > 0x7f ? 0xfffd : *at);
        } else {
            putchar(*at);
        }
    }
    putchar('"');
}
