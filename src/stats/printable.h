#ifndef TT_STATS_PRINTABLE_H
#define TT_STATS_PRINTABLE_H

/* Puts '?' in place of each control character, and of each byte that is not part of valid UTF-8. */
void tt_make_printable(char *text);

#endif
