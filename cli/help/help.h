/* What `tutti --help` and the man page share. */
#ifndef CLI_HELP_HELP_H
#define CLI_HELP_HELP_H

#include <stdio.h>

#include "tutti.h"

#define SETTING_TEXT_BYTES 1024

/* The library's, such as "0.1.0". */
const char *help_version(void);

void help_list_commands(FILE *to);

/* Its meaning, its values and its default, on one line. Returns `text`. */
const char *help_describe(const tutti_setting *setting, char text[SETTING_TEXT_BYTES]);

void help_print_manual(void);

#endif
