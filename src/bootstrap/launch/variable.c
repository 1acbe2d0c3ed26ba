/* Reads what launchers put in the environment. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/launch/launcher.h"

const char *tt_variable(const char *name)
{
    const char *text = getenv(name);
    return text && *tt_skip_spaces(text) ? tt_skip_spaces(text) : NULL;
}

tutti_status tt_variable_number(const char *name, int least, int most, int *value)
{
    const char *text = tt_variable(name);
    if (!text)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s is not set, though the launcher's others are", name);
    if (!tt_parse_int(text, least, most, value))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "%s is \"%.100s\", but must be a whole number from %d to %d", name, text,
                       least, most);
    return TUTTI_OK;
}

int tt_variable_hint(const char *name)
{
    const char *text = name ? tt_variable(name) : NULL;
    int number;
    return text && tt_parse_int(text, 0, INT_MAX, &number) ? number : -1;
}

tutti_status tt_variable_rank_and_size(const char *rank_name, const char *size_name,
                                       tt_bootstrap_args *args)
{
    TT_TRY(tt_variable_number(size_name, 1, INT_MAX, &args->size));
    return tt_variable_number(rank_name, 0, args->size - 1, &args->rank);
}

bool tt_id_parse(const char *text, tutti_id *id)
{
    if (strspn(text, "0123456789abcdefABCDEF") != TT_ID_DIGITS ||
        *tt_skip_spaces(text + TT_ID_DIGITS))
        return false;
    for (size_t i = 0; i < sizeof id->bytes; i++)
        id->bytes[i] =
            (unsigned char)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

void tt_id_format(const tutti_id *id, char text[TT_ID_DIGITS + 1])
{
    for (size_t i = 0; i < sizeof id->bytes; i++)
        snprintf(text + 2 * i, 3, "%02x", id->bytes[i]);
}
