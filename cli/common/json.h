#ifndef COMMON_JSON_H
#define COMMON_JSON_H

/* Prints any text to stdout, in quotes. A byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_print_string(const char *text);

#endif
