/* Reads what launchers put in the environment. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/launch/launcher.h"

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

const char *tt_variable(const char *name)
{
    const char *text = getenv(name);
    return text && *skip_spaces(text) ? skip_spaces(text) : NULL;
}

static bool parse_number(const char *text, long long *number)
{
    char *end;
    *number = strtoll(text, &end, 10);
    return end != text && !*skip_spaces(end);
}

tutti_status tt_variable_number(const char *name, int least, int most, int *value)
{
    const char *text = tt_variable(name);
    long long number;
    if (!text)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s is not set, though the launcher's others are", name);
    if (!parse_number(text, &number) || number < least || number > most)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "%s is \"%.100s\", but must be a whole number from %d to %d", name, text,
                       least, most);
    *value = (int)number;
    return TUTTI_OK;
}

int tt_variable_hint(const char *name)
{
    const char *text = name ? tt_variable(name) : NULL;
    long long number;
    return text && parse_number(text, &number) && number >= 0 && number <= INT_MAX ? (int)number
                                                                                   : -1;
}

tutti_status tt_variable_rank_and_size(const char *rank_name, const char *size_name,
                                       tt_bootstrap_args *args)
{
    TT_TRY(tt_variable_number(size_name, 1, INT_MAX, &args->size));
    return tt_variable_number(rank_name, 0, args->size - 1, &args->rank);
}

bool tt_id_parse(const char *text, tutti_id *id)
{
    if (strspn(text, "0123456789abcdefABCDEF") != TT_ID_DIGITS || *skip_spaces(text + TT_ID_DIGITS))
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
