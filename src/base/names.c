/* The public names of enum values. */
#include "base/types.h"

#define NAME_OF(names, value) ((unsigned)(value) < TT_COUNT_OF(names) ? (names)[value] : NULL)
#define DTYPE_NAME(unused, type, name, bytes, family) [type] = (name),

const char *tutti_status_name(tutti_status status)
{
    static const char *const names[] = {"OK",        "IN_PROGRESS", "ARGUMENT", "MISMATCH",
                                        "PEER_LOST", "TIMEOUT",     "ABORTED",  "SYSTEM",
                                        "DEVICE",    "UNSUPPORTED"};
    return NAME_OF(names, status);
}

const char *tutti_dtype_name(tutti_dtype type)
{
    static const char *const names[] = {TT_DTYPES(DTYPE_NAME, )};
    return NAME_OF(names, type);
}

const char *tutti_op_name(tutti_op op)
{
    static const char *const names[] = {"sum",  "prod", "min",  "max",         "avg",
                                        "band", "bor",  "bxor", "wrapping_avg"};
    return NAME_OF(names, op);
}

size_t tutti_dtype_size(tutti_dtype type)
{
    return (unsigned)type < TT_DTYPE_COUNT ? tt_dtype_size(type) : 0;
}

int tutti_version(void)
{
    return TUTTI_VERSION;
}
